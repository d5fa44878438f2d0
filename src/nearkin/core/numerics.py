"""Constants of floating-point arithmetic."""

import numpy as np

ROUNDING_TOLERANCE = 4 * np.finfo(float).eps  # A smaller relative difference is rounding error.
