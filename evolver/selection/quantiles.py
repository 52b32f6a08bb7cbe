"""Quantiles of the normal and Student's t distributions."""

import math
from functools import lru_cache
from statistics import NormalDist


def normal_quantile(probability: float) -> float:
    return NormalDist().inv_cdf(probability)


@lru_cache(maxsize=1024)
def t_quantile(probability: float, degrees: int) -> float:
    """For a probability above one half."""
    if degrees > 200:
        # Fisher's expansion, which is within a millionth from here on.
        z = normal_quantile(probability)
        terms = (
            (z**3 + z) / 4,
            (5 * z**5 + 16 * z**3 + 3 * z) / 96,
            (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        )
        return z + sum(term / degrees**power for power, term in enumerate(terms, 1))
    low, high = 0.0, math.pi / 2
    for _ in range(52):
        angle = (low + high) / 2
        if _central_mass(angle, degrees) < 2 * probability - 1:
            low = angle
        else:
            high = angle
    return math.sqrt(degrees) * math.tan(high)


def _central_mass(angle: float, degrees: int) -> float:
    """P(|T| < √degrees · tan(angle)), which is a finite series for whole degrees of freedom."""
    odd = degrees % 2
    cosine = math.cos(angle)
    term, series = cosine**odd, 0.0
    for power in range(odd, degrees - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    mass = math.sin(angle) * series
    return (angle + mass) * 2 / math.pi if odd else mass
