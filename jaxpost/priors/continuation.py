"""Continuing an interpolated prior beyond where it can be integrated. On the host.

Far from the origin the outcomes overflow, or the score is lost to rounding, and yet the tails of a
posterior lead there. An objective prior tends to a power law, which is a straight line in the
table's coordinates. So where a table has become straight by its edge it is continued, unless a
direct value that can be had further out contradicts that.
"""

import dataclasses
import itertools

import numpy as np
from numpy.polynomial import polynomial

from jaxpost.core import thresholds
from jaxpost.priors.densities import Formula
from jaxpost.priors.table import Table

_BEND_PER_TOLERANCE, _BOLD_BEND = 100.0, 0.3
_FURTHER = np.array([1, 2, 4, 8, 16, 40.0])  # in pieces
_LEAST_STRAIGHT_PIECES = 6


@np.errstate(all="ignore")
def continued(table: Table, *, bold: bool) -> Table:
    """A table for `at_free` alone: it has no fallback, and its outermost pieces have no end.

    A `bold` one goes on where the slope has not quite settled, which is enough to judge a tail.
    """
    size, (order, pieces, width) = len(table.curved), table.layout
    bare = dataclasses.replace(table, direct=Formula(table.space))
    if not size:
        return bare
    own = np.reshape(table.coefficients, (order,) * size + (pieces,) * size)
    own = np.pad(own, [(0, 0)] * size + [(1, 1)] * size, constant_values=np.nan)

    def with_pieces(coefficients: np.ndarray) -> Table:
        flat = coefficients.reshape(*own.shape[:size], -1)
        return dataclasses.replace(bare, coefficients=flat, open_ended=True)

    bend = _BOLD_BEND if bold else _BEND_PER_TOLERANCE * table.tolerance
    kept, worst = own, 0.0
    for axis, side in itertools.product(range(size), (-1, 1)):
        filled = kept.copy()
        along = np.moveaxis(filled, (axis, size + axis), (0, 1))
        _continue(along, side, bend * width**2 / 4, width)
        before, after = (np.isfinite(each[(0,) * size]) for each in (kept, filled))
        gaps, distances = _gaps(
            table, with_pieces(filled), np.argwhere(before), np.argwhere(after & ~before)
        )
        kept = kept if (gaps > 1.5 * bend * distances).any() else filled
        worst = gaps.max(initial=worst)
    long = size == 1 and np.isfinite(own[0]).sum() >= _LEAST_STRAIGHT_PIECES
    line = _as_line(bare, own) if long and worst < 10 * table.tolerance else None
    return line or with_pieces(kept)


def soars(table: Table) -> bool:
    """Whether a prior rises ever faster at an end of its table."""
    if len(table.curved) != 1 or table.space.real_coordinates[table.curved]:
        return False
    sound, half = table.coefficients[:, np.isfinite(table.coefficients[0])], table.layout[2] / 2
    for side, piece in ((-1, sound[:, 0]), (1, sound[:, -1])):
        slope, bend = (
            polynomial.polyval(side, polynomial.polyder(piece, k)) / half**k for k in (1, 2)
        )
        if side * slope > thresholds.SOARING and bend > thresholds.SOARING:
            return True
    return False


def _gaps(
    table: Table, wider: Table, old: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far the new pieces are from the direct density, where that is known, and from the old."""
    if not len(new):
        return np.zeros(0), np.zeros(0)
    _, pieces, width = table.layout
    outward = (new == pieces + 1) * 1.0 - (new == 0)
    places = np.unique(np.concatenate([new + far * outward for far in (0, *_FURTHER)]), axis=0)
    free = np.zeros((len(places), table.space.size))
    free[:, table.curved] = (places - 0.5 - pieces / 2) * width
    free = np.where(table.space.real_coordinates, np.sinh(free), free)
    guessed = wider.at_free(free)
    gaps = abs(guessed - table.direct.at_points(table.space.constrain(free))[0])
    distances = abs(places[:, None] - old).sum(axis=2).min(axis=1) * width
    return np.where(np.isfinite(gaps), gaps, 0.0), distances


def _continue(pieces: np.ndarray, side: int, most_bend: float, width: float) -> None:
    """Fill, in place, each run of missing pieces that reaches one end of the second axis.

    The first axis holds the powers along it; any others are those of a second coordinate.
    """
    ordered = pieces[:, ::side]
    for line in np.ndindex(pieces.shape[3:]):
        run = ordered[(..., *line)]
        present = np.flatnonzero(np.isfinite(run[0].reshape(run.shape[1], -1)[:, 0]))
        if not len(present):
            continue
        last = run[:, present[-1]]
        value, slope = (polynomial.polyval(side, polynomial.polyder(last, k)) for k in (0, 1))
        change = slope - polynomial.polyval(-side, polynomial.polyder(last))
        # A slope that depends on the other coordinate would be wrong without bound.
        if max(abs(change).sum() / 2, abs(np.ravel(slope)[1:]).sum()) > most_bend:
            continue
        power = 2 * np.ravel(slope)[0] / width
        if abs(_simple(power) - power) < thresholds.SIMPLE_POWER:
            power = _simple(power)
        even = power * width / 2 * (np.arange(np.size(slope)) == 0).reshape(np.shape(slope))
        for steps, cell in enumerate(range(present[-1] + 1, run.shape[1])):
            run[:, cell] = 0
            run[0, cell], run[1, cell] = value + side * (2 * steps + 1) * even, even


def _simple(power: float) -> float:
    """The nearest number of twelfths, which takes in halves, thirds and quarters."""
    return np.round(12 * power) / 12


def _as_line(table: Table, pieces: np.ndarray) -> Table | None:
    """The table without its curved coordinate, if it is one straight line after all."""
    (_, count, width), cells = table.layout, np.flatnonzero(np.isfinite(pieces[0]))
    local = np.linspace(-1, 1, 5)
    places = (cells[:, None] - 0.5 - count / 2 + local / 2).ravel() * width
    values = polynomial.polyval(local, pieces[:, cells]).ravel()
    slope = _simple(np.polyfit(places, values, 1)[0])
    offsets = values - slope * places
    if np.ptp(offsets) > table.tolerance or (slope and table.space.real_coordinates[table.curved]):
        return None
    slopes = table.slopes + slope * (np.arange(table.space.size) == table.curved[0])
    return Table(table.direct, slopes, np.median(offsets)[None], ())
