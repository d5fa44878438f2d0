"""An exponential function that LLVM can vectorize."""

from nearkin.kernels.jit import inline

MAX_EXPONENT = 40.0  # exp(-40) is lost when added to 1.


@inline
def compute_negative_exp(x: float) -> float:
    """Return `exp(-x)` for `x` in [0, MAX_EXPONENT], accurate to 1e-12 in float64."""
    y = x * (-1 / 1024)
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120)))))
    for _ in range(10):
        power = power * power
    return power
