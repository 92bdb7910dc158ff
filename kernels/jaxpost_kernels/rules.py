"""Nodes and weights of fixed quadrature rules."""

import numpy as np
from numpy.polynomial import chebyshev


def tanh_sinh(count: int, reach: float = 3.0) -> tuple[np.ndarray, np.ndarray]:
    """Takahasi and Mori's rule on (0, 1), whose nodes crowd towards both ends."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    inner = np.pi * np.sinh(t)
    return 1 / (1 + np.exp(-inner)), step * np.pi * np.cosh(t) / (2 + 2 * np.cosh(inner))


PANEL_NODES = 17


def clenshaw_curtis() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, weights and null rules on [0, 1].

    The null rules give the last Chebyshev coefficients, which bound the error. Unlike a Gauss
    rule's, the nodes include both ends, so that no jump can hide between two panels.
    """
    nodes = chebyshev.chebpts2(PANEL_NODES)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, PANEL_NODES - 1))
    integrals = [0 if k % 2 else 1 / (1 - k * k) for k in range(PANEL_NODES)]
    return (nodes + 1) / 2, integrals @ to_coefficients, to_coefficients[-4:] / 4


def romberg_sums() -> tuple[np.ndarray, np.ndarray]:
    """Weights and null rules that sum over the integers of a panel from 17 evenly spaced ones.

    Row k of the weights is for a spacing of 2**k. It extrapolates the trapezoid sums at that and
    coarser spacings to a spacing of 1, as Romberg's method does to 0. The two ends count half.
    """
    steps, position = 2.0 ** np.arange(5), np.arange(PANEL_NODES)
    ends = np.where((position == 0) | (position == PANEL_NODES - 1), 0.5, 1.0)
    trapezoids = np.array([step * ends * (position % step == 0) for step in steps])
    spacings = 2.0 ** np.arange(54)
    lagrange = [
        np.prod([(spacings**-2 - b * b) / (a * a - b * b) for b in steps if b != a], axis=0)
        for a in steps
    ]
    orthogonal, _ = np.linalg.qr(chebyshev.chebvander(np.linspace(-1, 1, PANEL_NODES), 16))
    return spacings[:, None] * (np.transpose(lagrange) @ trapezoids), orthogonal.T[10:14] / 4
