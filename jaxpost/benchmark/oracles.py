"""How far a workload's answers are from the right ones, by NumPy and SciPy alone.

Each function looks at datasets that are spread over the whole batch. A NaN counts as infinite.
"""

import numpy as np
from scipy import special

LEVELS = np.array([0.025, 0.5, 0.975])

_CHECKED = 64


def some(count: int) -> np.ndarray:
    """The positions to check, the first and the last among them."""
    return np.unique(np.linspace(0, count - 1, _CHECKED).astype(int))


def worst(gaps: np.ndarray | list[np.ndarray]) -> float:
    """The largest size."""
    return float(np.nan_to_num(np.abs(gaps), nan=np.inf, posinf=np.inf).max())


def _normal_statistics(y: list[np.ndarray]) -> np.ndarray:
    return np.array([[len(v), v.mean(), ((v - v.mean()) ** 2).sum()] for v in y]).T[..., None]


def of_normal_draws(y: list[np.ndarray], mu: np.ndarray, sigma: np.ndarray) -> float:
    """Kolmogorov's statistic for sigma, and for mu given sigma. Chance gives 2.7 once in 1e6."""
    n, mean, squares = _normal_statistics(y)
    areas = special.chdtr(n - 1, squares / sigma**2), special.ndtr((mu - mean) * n**0.5 / sigma)
    even = (np.arange(mu.size) + 0.5) / mu.size
    return worst([np.sort(each, axis=None) - even for each in areas]) * mu.size**0.5


def normal_quantiles(
    df: np.ndarray, centre: np.ndarray, scale: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """(datasets, levels, parameters) under the prior 1/sigma, with sigma last."""
    t = special.stdtrit(df, LEVELS[2]) * np.array([-1, 0, 1])
    sigma = np.sqrt(squares / 2 / special.gammainccinv(df / 2, LEVELS))
    return np.dstack([centre[:, None] + t[..., None] * scale[:, None], sigma])


def of_normal_limits(y: list[np.ndarray], limits: np.ndarray) -> float:
    """As a share of the interval's width, for limits shaped (datasets, levels, parameters)."""
    n, mean, squares = _normal_statistics(y)
    right = normal_quantiles(n - 1, mean, np.sqrt(squares / n / (n - 1)), squares)
    return worst((limits - right) / (right[:, 2:] - right[:, :1]))


def of_student_information(scale: np.ndarray, nu: np.ndarray, matrices: np.ndarray) -> float:
    """Relative to sqrt(J_ii J_jj), against the closed form of Lange, Little and Taylor (1989)."""
    right = np.zeros((len(nu), 3, 3))
    right[:, 0, 0], right[:, 1, 1] = np.array([nu + 1, 2 * nu]) / (nu + 3) / scale**2
    right[:, 1, 2] = right[:, 2, 1] = -2 / ((nu + 1) * (nu + 3) * scale)
    trigammas = special.polygamma(1, nu / 2) - special.polygamma(1, (nu + 1) / 2)
    right[:, 2, 2] = trigammas / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    root = np.sqrt(np.diagonal(right, axis1=1, axis2=2))
    return worst((matrices - right) / root[:, None] / root[:, :, None])


def of_weibull_limits(y: list[np.ndarray], shape: np.ndarray, scale: np.ndarray) -> float:
    """In normal scores, so about in sds, under Jeffreys' prior 1/scale.

    Given the shape k, the sum of (y / scale)^k is Gamma(n), which leaves one integral over k.
    """
    scores = []
    for values, shapes, scales in zip(y, shape, scale, strict=True):
        n, logs = len(values), np.log(values)
        log_k = np.linspace(-9, 7, 801) / n**0.5 - np.log(logs.std() / 1.28)
        k = np.exp(log_k)
        log_sums = np.array([special.logsumexp(each * logs) for each in k])
        weights = special.softmax(n * log_k + k * logs.sum() - n * log_sums)
        of_shape = np.interp(np.log(shapes), log_k, np.cumsum(weights) - weights / 2)
        of_scale = special.gammaincc(n, np.exp(log_sums - k * np.log(scales)[:, None])) @ weights
        scores.append(special.ndtri([of_shape, of_scale]) - special.ndtri(LEVELS))
    return worst(scores)


def of_firth_modes(x: np.ndarray, y: np.ndarray, beta: np.ndarray) -> float:
    """The length, in sds, of one more scoring step on Firth's (1993) equations."""
    design = np.dstack([np.ones_like(y), x])
    p = special.expit(np.einsum("dij,dj->di", design, beta))
    inverse = np.linalg.inv((design * (p * (1 - p))[..., None]).mT @ design)
    leverage = p * (1 - p) * ((design @ inverse) * design).sum(axis=-1)
    score = np.einsum("dij,di->dj", design, y - p + leverage * (0.5 - p))
    return worst(np.sqrt(np.einsum("di,dij,dj->d", score, inverse, score)))
