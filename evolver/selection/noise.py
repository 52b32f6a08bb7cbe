"""Tells regressions and progress from noise. Free of numpy, since every `status` imports it."""

from evolver.types.history import Delta

_ROUNDING = 1e-12


def is_regression(delta: Delta | None, *, split: bool) -> bool:
    """Whether a version is worse than its parent: surely so, or without a split, on the mean."""
    if delta is None:
        return False
    return (delta.high if split else delta.mean) < -_ROUNDING * (delta.high - delta.low)


def is_progress(gain: Delta | None, threshold: float, *, split: bool) -> bool:
    """Whether a promoted version's gain is above `threshold` and, with a split, above its noise."""
    if gain is None:
        return False
    standard_error = (gain.high - gain.low) / 4 if split else 0.0
    return gain.mean > max(threshold + _ROUNDING * abs(threshold), standard_error)
