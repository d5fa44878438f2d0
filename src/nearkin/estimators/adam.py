"""The Adam optimizer (Kingma and Ba, 2015), which ProtoNN and metric learning share."""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import DTypeLike

from nearkin.core.array_types import FloatArray


@dataclass(frozen=True, kw_only=True)
class AdamConfig:
    """The constants of Adam."""

    first_moment_rate: float  # 1 - β₁
    second_moment_rate: float  # 1 - β₂
    epsilon: float
    # Whether each second moment is averaged with the mean of all, so that a parameter with a
    # small gradient takes small steps.
    pool_second_moments: bool = False
    # Whether the moments are updated by interpolation, and both bias corrections are folded into
    # the step size. That rounds differently, and adds `epsilon` before the correction instead of
    # after it, so switching it changes a fit's results.
    fused: bool = False


class Adam:
    """The moment estimates of one array of parameters, whose steps the caller applies."""

    def __init__(
        self,
        config: AdamConfig,
        learning_rate: float | FloatArray,
        shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        self._config = config
        self._learning_rate = learning_rate
        self._first_moment = np.zeros(shape, dtype)
        self._second_moment = np.zeros(shape, dtype)
        self._step_count = 0

    def compute_step(self, gradient: FloatArray, schedule_factor: float) -> FloatArray:
        """Update the moments, and return the step to subtract from the parameters.

        `schedule_factor` multiplies the learning rate in this step.
        """
        config = self._config
        self._step_count += 1
        self._update_average(self._first_moment, gradient, config.first_moment_rate)
        self._update_average(self._second_moment, gradient**2, config.second_moment_rate)
        first_correction = 1 - (1 - config.first_moment_rate) ** self._step_count
        second_correction = 1 - (1 - config.second_moment_rate) ** self._step_count
        second_moment = self._second_moment
        if config.pool_second_moments:
            second_moment = (second_moment + second_moment.sum() / second_moment.size) / 2
        if config.fused:
            corrected_factor = schedule_factor * sqrt(second_correction) / first_correction
            step_size = corrected_factor * self._learning_rate
        else:
            step_size = self._learning_rate * schedule_factor / first_correction
            second_moment = second_moment / second_correction
        return step_size * self._first_moment / (np.sqrt(second_moment) + config.epsilon)

    def _update_average(self, average: FloatArray, value: FloatArray, rate: float) -> None:
        """Move an exponential moving average toward `value`, in place."""
        if self._config.fused:
            average += rate * (value - average)
        else:
            average *= 1 - rate
            average += rate * value
