"""Integrals over two independent marginals A and B, by adaptive quadrature.

P(B > A) is the integral of P(B > x) with respect to P(A <= x), and the expected excess of B over A
is the integral of their product with respect to x. The first cells lie between the quantiles of
both arms, so both CDFs are smooth within each, however unlike their widths or heavy their tails.
The cells with the largest errors are then divided until the tolerance is met.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.polynomial import polynomial

from jaxpost.core.status import JaxpostWarning
from jaxpost.results.posterior import Posterior

EXACT_TOLERANCE, NUMERICAL_TOLERANCE = 1e-6, 4e-3
"""Of a probability. The second is what a shift of 0.01 sd does to a normal's."""

_SCORES = np.linspace(-7, 7, 21)
_MARGIN = 0.25  # of the tolerance
_ROUNDS, _CELLS_A_ROUND, _PARTS = 40, 8, 3
_JUMP = 0.5  # of the product of both arms' masses in a cell
_GEOMETRIC_FROM = 8.0  # a cell whose ends differ by this factor is divided on a log scale
_ATOM_WIDTH, _MOST_ATOMS, _LARGEST = 1e-15, 512, 1e300


class _Rule(NamedTuple):
    """Interpolation at nodes on [0, 1]. For values f and g there, ∫ f dg = f · stieltjes · g."""

    weights: np.ndarray
    stieltjes: np.ndarray

    @staticmethod
    def at(nodes: np.ndarray) -> "_Rule":
        basis = np.linalg.inv(np.vander(nodes, increasing=True)).T

        def integral(coefficients: np.ndarray) -> float:
            return polynomial.polyint(coefficients).sum()

        slopes = polynomial.polyder(basis, axis=1)
        pairs = [[integral(polynomial.polymul(f, g)) for g in slopes] for f in basis]
        return _Rule(np.array(list(map(integral, basis))), np.array(pairs))


_LOBATTO = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
_FINE, _COARSE = _Rule.at(_LOBATTO), _Rule.at(_LOBATTO[::2])


class Comparison(NamedTuple):
    """By experiment."""

    values: np.ndarray
    """(integrals, experiments): P(B > A); then, if asked for, E max(B - A, 0) and its mirror."""
    accurate: np.ndarray


class Pair(NamedTuple):
    """Two batches of posteriors with one axis, of which B enters as (B - shift) / scale."""

    a: Posterior
    b: Posterior
    name: str
    scale: float = 1.0
    shift: float = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether both have closed forms."""
        return self.a.method == self.b.method == "exact"

    def take(self, index: np.ndarray) -> "Pair":
        """Some of the experiments."""
        return self._replace(a=self.a.take(index), b=self.b.take(index))

    def quantiles(self) -> np.ndarray:
        """(arms, experiments, scores)."""
        with warnings.catch_warnings():  # they only place the cells, so their errors do not matter
            warnings.simplefilter("ignore", JaxpostWarning)
            levels = scipy.special.ndtr(_SCORES)
            a, b = (arm.element(arm.quantile(levels), self.name) for arm in (self.a, self.b))
        return np.clip([a, (b - self.shift) / self.scale], -_LARGEST, _LARGEST)

    def areas(self, x: np.ndarray) -> np.ndarray:
        """(arms, below or above, *x.shape), for x that leads with the experiments."""
        points = x.reshape(len(x), -1).T
        a = self.a.tails(self.name, points)
        b = self.b.tails(self.name, points * self.scale + self.shift)
        return np.array([a, b]).swapaxes(-1, -2).reshape(2, 2, *x.shape)


@np.errstate(all="ignore")
def compare(pair: Pair, quantiles: np.ndarray, finite_losses: np.ndarray | None) -> Comparison:
    """The integrals. `finite_losses` (2, experiments) asks for the losses, and says which exist."""
    tolerance = EXACT_TOLERANCE if pair.is_exact else NUMERICAL_TOLERANCE
    edges = _first_edges(pair, quantiles)
    scales = np.ones((1, len(edges)))
    if finite_losses is not None:  # in units of the wider arm's spread
        spread = (quantiles[..., 13] - quantiles[..., 7]).max(axis=0) / 4
        scales = np.vstack([scales, np.where(finite_losses & (spread > 0), 1 / spread, 0.0)])
    cells = _Cells.between(pair, edges[:, None], scales)
    values, errors = np.zeros(scales.shape), np.zeros(len(edges))
    active, some = np.arange(len(edges)), pair
    for remaining in reversed(range(_ROUNDS)):
        values[:, active], errors[active] = cells.values.sum(axis=-1), cells.errors.sum(axis=-1)
        unsettled = np.flatnonzero(errors[active] > _MARGIN * tolerance)
        if not (len(unsettled) and remaining):
            break
        if len(unsettled) < len(active):
            active, cells = active[unsettled], cells.take(unsettled)
            some = pair.take(active)
        cells = cells.divided(some, scales[:, active])
    if finite_losses is not None:
        values[1:] += _beyond(pair, quantiles, edges) if pair.is_exact else 0.0
        values[1:] = np.where(finite_losses, values[1:], np.inf)
    values[0] = values[0].clip(0, 1)
    return Comparison(values, errors <= tolerance)


class _Cells(NamedTuple):
    """Arrays are (experiments, cells), and `values` has an axis of integrals before those."""

    low: np.ndarray
    high: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    @staticmethod
    def between(pair: Pair, edges: np.ndarray, scales: np.ndarray) -> "_Cells":
        """The cells between the `edges` (experiments, runs, edges) of each run."""
        low, high = edges[..., :-1], edges[..., 1:]
        inner = low[..., None] + (high - low)[..., None] * _LOBATTO[:-1]
        areas = pair.areas(np.concatenate([inner.reshape(*edges.shape[:2], -1), high[..., -1:]], 2))
        windows = np.lib.stride_tricks.sliding_window_view(areas, len(_LOBATTO), axis=-1)
        (a_below, a_above), (b_below, b_above) = windows[..., :: len(_LOBATTO) - 1, :]
        integrals = [_stieltjes(b_above, a_below, _is_atom(low, high), exact=pair.is_exact)]
        if len(scales) > 1:
            integrals += [_plain(f, high - low) for f in (a_below * b_above, b_below * a_above)]
        values, errors = np.array(integrals).swapaxes(0, 1).reshape(2, *scales.shape, -1)
        errors = np.where(scales[..., None] > 0, errors * scales[..., None], 0.0).max(axis=0)
        return _Cells(low.reshape(errors.shape), high.reshape(errors.shape), values, errors)

    def take(self, index: np.ndarray) -> "_Cells":
        """Those of some experiments."""
        return _Cells(self.low[index], self.high[index], self.values[:, index], self.errors[index])

    def divided(self, pair: Pair, scales: np.ndarray) -> "_Cells":
        """With each experiment's worst cells replaced by their parts."""
        order, rows = np.argsort(-self.errors, axis=1), np.arange(len(self.errors))[:, None]
        worst, rest = np.split(order, [_CELLS_A_ROUND], axis=1)
        parts = _Cells.between(
            pair, _division(self.low[rows, worst], self.high[rows, worst]), scales
        )
        joined = zip(self, parts, strict=True)
        return _Cells(*(np.concatenate([old[..., rows, rest], new], -1) for old, new in joined))


def _stieltjes(f: np.ndarray, g: np.ndarray, atom: np.ndarray, *, exact: bool) -> Any:
    """∫ f dg over each cell and its error, for a falling f and a rising g."""
    # Measured from the cell's corner, the integral lies between 0 and `box`.
    u, v = f - f[..., -1:], g - g[..., :1]
    box = u[..., 0] * v[..., -1]
    fine = np.vecdot(u @ _FINE.stieltjes, v)
    coarse = np.vecdot(u[..., ::2] @ _COARSE.stieltjes, v[..., ::2])
    # Within an atom the arms tie. In a closed form that is float64 failing to tell them apart.
    inside = np.where(atom, box / 2 * exact, fine.clip(0, box))
    # Where both jump between the same two nodes, the rules agree whatever happens there.
    jumps = -(np.diff(u) * np.diff(v)).min(axis=-1) > _JUMP * box
    error = np.where(jumps, box / 2, np.minimum(_error(fine, coarse, box), box))
    error = np.where(atom, box / 2 * exact, error)
    return f[..., -1] * v[..., -1] + inside, error


def _plain(f: np.ndarray, width: np.ndarray) -> Any:
    fine, coarse = width * (f @ _FINE.weights), width * (f[..., ::2] @ _COARSE.weights)
    return fine, _error(fine, coarse, fine)


def _error(fine: np.ndarray, coarse: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The finer rule has twice the order, so its relative error is about the square."""
    gap = np.abs(fine - coarse)
    return np.where(size > 0, gap * np.minimum(30 * gap / size, 2), 0.0)


def _is_atom(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return high - low <= 3 * _half_width(high)


def _half_width(x: np.ndarray) -> np.ndarray:
    return _ATOM_WIDTH * np.abs(x) + 1 / _LARGEST


def _first_edges(pair: Pair, quantiles: np.ndarray) -> np.ndarray:
    """(experiments, edges). Where a value may have a mass of its own, it gets a narrow cell."""
    points, domain = np.hstack(quantiles), pair.a.domain_of(pair.name)
    if domain is not None and not domain.discrete:
        return np.sort(points, axis=1)
    if domain is not None and (listed := domain.scalar.listed(_MOST_ATOMS)) is not None:
        points = np.tile(np.append(listed, (listed - pair.shift) / pair.scale), (len(points), 1))
    return np.sort(np.hstack([points - _half_width(points), points + _half_width(points)]), axis=1)


def _division(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """(..., parts + 1): the edges of equal parts, on a log scale if the cell spans decades."""
    steps, (low, high) = np.linspace(0, 1, _PARTS + 1), (low[..., None], high[..., None])
    near, far = (np.log(np.maximum(np.abs(end), 1 / _LARGEST)) for end in (low, high))
    wide = ((low >= 0) | (high <= 0)) & (np.abs(far - near) > np.log(_GEOMETRIC_FROM))
    geometric = np.sign(low + high) * np.exp(near + (far - near) * steps[1:-1])
    inner = np.where(wide, geometric, low + (high - low) * steps[1:-1])
    return np.concatenate([low, inner, high], axis=-1)


def _beyond(pair: Pair, quantiles: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """What the tails past the outermost edges add to the two losses, if they are power laws."""
    middle = quantiles[..., len(_SCORES) // 2].mean(axis=0)[:, None]
    reach = edges[:, [0, -1]] - middle
    # The areas below the first edge and above the last, and the same halfway to each.
    outer, inner = (pair.areas(middle + reach / k).diagonal(axis1=1, axis2=3) for k in (1, 2))
    index = np.log2(inner / outer)
    extra = np.where((index > 1) & (outer > 0), outer * np.abs(reach) / (index - 1), 0.0)
    return np.array([extra[0, :, 0] + extra[1, :, 1], extra[1, :, 0] + extra[0, :, 1]])
