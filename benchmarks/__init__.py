"""Time and memory benchmarks.

`python -m benchmarks` compares nearkin with other libraries (its peers), and
`python -m benchmarks.compare` with another version of nearkin.
"""

import os

# One warm-up call must compile the kernels that the timed calls use.
os.environ["NEARKIN_DEFER_COMPILATION"] = "0"
