"""Quantiles of the normal and Student's t distributions."""

import math
from functools import cache
from statistics import NormalDist


def normal_quantile(probability: float) -> float:
    return NormalDist().inv_cdf(probability)


@cache
def t_quantile(probability: float, degrees: int) -> float:
    """Returns the quantile of Student's t distribution, for a probability above one half."""
    # Loading takes a tenth of a second, which right-or-wrong scores of unrelated tasks never pay.
    import mpmath  # type: ignore[import-untyped]

    precise = mpmath.MPContext()  # the shared one is not safe in threads
    precise.dps = 25

    def miss(log_t: float) -> object:
        """Compares the two tails with the wanted ones, on log scales, where the curve is nearly straight."""
        limit = degrees / (degrees + precise.exp(2 * log_t))
        tails = precise.betainc(degrees / 2, 0.5, 0, limit, regularized=True)
        return precise.log(tails / (2 * (1 - probability)))

    start = math.log(normal_quantile(probability))
    return float(precise.exp(precise.findroot(miss, (start, start + 0.01), tol=1e-22)))
