"""Nodes and weights of fixed quadrature rules."""

import functools

import numpy as np
from numpy.polynomial import chebyshev


def tanh_sinh(count: int, reach: float = 3.0) -> tuple[np.ndarray, np.ndarray]:
    """Takahasi and Mori's rule on (0, 1), whose nodes crowd towards both ends."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    inner = np.pi * np.sinh(t)
    return 1 / (1 + np.exp(-inner)), step * np.pi * np.cosh(t) / (2 + 2 * np.cosh(inner))


PANEL_NODES = 17


@functools.cache
def clenshaw_curtis() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, weights and null rules on [0, 1].

    The null rules give the last Chebyshev coefficients, which bound the error. Unlike a Gauss
    rule's, the nodes include both ends, so that no jump can hide between two panels.
    """
    nodes = chebyshev.chebpts2(PANEL_NODES)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, PANEL_NODES - 1))
    integrals = [0 if k % 2 else 1 / (1 - k * k) for k in range(PANEL_NODES)]
    return (nodes + 1) / 2, integrals @ to_coefficients, to_coefficients[-4:] / 4


@functools.cache
def romberg_weights() -> tuple[np.ndarray, np.ndarray]:
    """Weights that sum over the integers of a panel from 17 evenly spaced ones, and from 9 of them.

    Row k is for a spacing of 2**k. It extrapolates the trapezoid sums at that and coarser spacings
    to a spacing of 1, as Romberg's method does to 0. The two ends count half. At a spacing of 1 the
    sum is exact, so there both rules take all the nodes.
    """
    position, spacings = np.arange(PANEL_NODES), 2.0 ** np.arange(54)
    ends = np.where((position == 0) | (position == PANEL_NODES - 1), 0.5, 1.0)

    def extrapolated(steps: np.ndarray) -> np.ndarray:
        trapezoids = np.array([step * ends * (position % step == 0) for step in steps])
        lagrange = [
            np.prod([(spacings**-2 - b * b) / (a * a - b * b) for b in steps if b != a], axis=0)
            for a in steps
        ]
        return spacings[:, None] * (np.transpose(lagrange) @ trapezoids)

    fine, coarse = extrapolated(2.0 ** np.arange(5)), extrapolated(2.0 ** np.arange(1, 5))
    return fine, np.vstack([fine[:1], coarse[1:]])


@functools.cache
def romberg_sums() -> tuple[np.ndarray, np.ndarray]:
    """The finer of `romberg_weights`, and null rules that bound their error."""
    orthogonal, _ = np.linalg.qr(chebyshev.chebvander(np.linspace(-1, 1, PANEL_NODES), 16))
    return romberg_weights()[0], orthogonal.T[10:14] / 4
