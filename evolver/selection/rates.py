"""The interval of a pass rate. Free of numpy, which a suite's run has no other use for."""

import math

from evolver.selection.quantiles import normal_quantile
from evolver.types.history import Delta


def rate_interval(successes: int, n: int, alpha: float = 0.05) -> Delta:
    """Wilson's interval. With no trials the rate could be anything."""
    if not n:
        return Delta(mean=0.0, low=0.0, high=1.0)
    z = normal_quantile(1 - alpha / 2)
    rate = successes / n
    centre = (successes + z**2 / 2) / (n + z**2)
    margin = z * math.sqrt(n * rate * (1 - rate) + z**2 / 4) / (n + z**2)
    low = 0.0 if successes == 0 else centre - margin
    return Delta(mean=rate, low=low, high=1.0 if successes == n else centre + margin)
