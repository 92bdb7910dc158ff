"""The priors that come from Fisher information: Jeffreys', the default, and the reference prior.

Each is a sum of terms ½ log(det J[upper] / det J[lower]), over blocks of coordinates. A term may
hold some parameters at an anchor, which drops the factors that depend on those alone.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core import thresholds
from jaxpost.core.space import Space
from jaxpost.core.status import Cause, first_cause
from jaxpost.core.trees import Static, pytree, static, take
from jaxpost.information import symmetry
from jaxpost.information.design import Design, in_two_passes
from jaxpost.information.expected import log_det
from jaxpost.information.integrate import Route
from jaxpost.information.probes import far_points, landmarks, near_points
from jaxpost.priors.densities import COMPILES_FROM, Density, Formula
from jaxpost.priors.table import tabulate
from jaxpost_kernels.arrays import Array, xp

Names = tuple[str, ...]

_NEAR_PROBES, _FAR_PROBES, _MOST_PAIRS = 8, 128, 64
_REACHES = (1.0, 0.1, 0.01, 0.001)  # covariates in large units need coefficients near 0


class Terms(NamedTuple):
    """Masks with a leading axis of terms."""

    upper: Any
    lower: Any
    held: Any
    """Over the elements of a point; the others are over coordinates."""


@pytree
class Objective(Density):
    """A prior on the parameters `over`, which may depend on the others too."""

    design: Design
    terms: Terms
    anchor: Any
    over: Names = static()
    action: symmetry.Action | None = static(default=None)
    """For the default prior: what the block `lower` does to y, which gives it det Σ m mᵀ."""
    slack: Any = None
    """If given, only the quick rule is tried, and so much error in the log-prior is accepted."""

    @property
    def space(self) -> Space:  # type: ignore[override]
        """All the free parameters."""
        return self.design.space

    @property
    def cost(self) -> int:
        return self.design.cost * len(self.terms.upper)

    @property
    def integrates(self) -> bool:
        return True

    def evaluate(self, theta: Array, *, thorough: bool) -> tuple[Array, Array]:
        values, error, cause = self.each_term(theta, thorough=thorough)
        if self.slack is not None:
            missed = first_cause((~(error < self.slack), Cause.TOLERANCE_MISSED))
            cause = xp.where(cause == Cause.UNSETTLED_INTEGRAL, missed, cause)
        return values.sum(axis=1), cause

    def each_term(self, theta: Array, *, thorough: bool) -> tuple[Array, Array, Array]:
        """The terms (points, terms), a bound on their error, and a `Cause`."""
        count, terms, design = len(theta), len(self.terms.upper), self.design
        points = xp.where(self.terms.held, self.anchor, theta[:, None]).reshape(count * terms, -1)
        upper, lower = (xp.tile(masks, (count, 1)) for masks in self.terms[:2])
        if design.weights.ndim == 3:
            rows, weights = take((design.rows, design.weights), np.arange(count).repeat(terms))
            design = dataclasses.replace(design, rows=rows, weights=weights)
        estimate = design.information(points, self.over, thorough=thorough)
        value, magnification = log_det(estimate.matrix, upper)
        value, is_broken = value - log_det(estimate.matrix, lower)[0], np.False_
        if self.action is not None:
            fits = symmetry.fits(design, points, self.over)
            assert fits is not None
            gram, misfit = fits.of(self.action)
            value = value + log_det(gram, lower)[0]
            is_broken = (lower & (misfit > thresholds.BROKEN_SYMMETRY)).any(axis=1)
        verdict = estimate.verdict(design.route)
        cause = first_cause(
            (verdict > 0, verdict),
            (xp.isnan(value), Cause.UNIDENTIFIED),
            (is_broken, Cause.BROKEN_SYMMETRY),
        )
        error = xp.where(
            is_broken, np.inf, magnification * estimate.error(design.route is Route.SAMPLED)
        )
        value, error, cause = (each.reshape(count, terms) for each in (value, error, cause))
        return value / 2, error.max(axis=1), first_cause(*((each > 0, each) for each in cause.T))

    def tabulated(self, *, rough: bool = False) -> Density:
        space = self.space
        if space != space.continuous or self.design.route in (Route.SAMPLED, Route.GRID):
            return self
        linear = self.terms.held.all(axis=0)[space.leading_elements]
        linear[space.mask(self.over)] |= symmetry.find_symmetry(self.design, self.over).affine
        rows, marks = self.design.weights.size, landmarks(self.design)
        return tabulate(self, linear, rows, marks, rough=rough)


def jeffreys_rule(design: Design, blocks: Sequence[Names]) -> Density:
    """The product over blocks of sqrt(det J), each with the other parameters held fixed."""
    over = _continuous(design, blocks)
    if not over:
        return Formula(design.space)
    inner = Space.of(design.model, over)
    upper = np.array([inner.mask(block) for block in blocks])
    return _dropping_factors(_objective(design, over, upper, np.zeros_like(upper)), blocks)


def default_rule(design: Design, block: Names) -> Density:
    """sqrt(det J · det Σ m mᵀ / det J_bb), where b is the location block."""
    over = _continuous(design, [block])
    group = symmetry.find_symmetry(design, over) if over else None
    if group is None or not group.block.any():
        return jeffreys_rule(design, [block])
    density = _objective(design, over, np.ones_like(group.block)[None], group.block[None])
    density = dataclasses.replace(density, action="shift" if group.shifts.any() else "rescale")
    return _dropping_factors(density, [block])


def reference_rule(design: Design, groups: Sequence[Names]) -> Density:
    """Berger and Bernardo's prior, for groups in order of decreasing interest.

    Let h_j be the information on group j that is left once the later groups are estimated too.
    If each det h_j is a function of group j times one of the rest, the prior is the product of the
    first factors' roots (Datta and Ghosh 1996), on any nested rectangles. Otherwise it is refused.
    """
    over = _continuous(design, groups)
    groups = [group for group in groups if set(group) & set(over)]
    if len(groups) <= 1:
        return jeffreys_rule(design, groups)
    inner = Space.of(design.model, over)
    later = np.array([inner.mask(n for g in groups[j:] for n in g) for j in range(len(groups) + 1)])
    density = _dropping_factors(_objective(design, over, later[:-1], later[1:]), groups)
    for group, held in zip(groups, density.terms.held, strict=True):
        entangled = [
            n for n in over if n not in group and not held[design.space.element_mask([n])].all()
        ]
        if entangled:
            raise ValueError(
                f"The reference prior of {design.model.name} cannot be computed for this order: "
                f"the information on {', '.join(group)} does not factor apart from "
                f"{', '.join(entangled)}, so the prior depends on a limit of compact sets. "
                "Try another order, one group (Jeffreys' rule), or 'independence'."
            )
    return density


def _continuous(design: Design, blocks: Sequence[Names]) -> Names:
    return Space.of(design.model, (name for block in blocks for name in block)).continuous.names


def _objective(design: Design, over: Names, upper: np.ndarray, lower: np.ndarray) -> Objective:
    anchor = np.zeros(len(design.space.basis))
    return Objective(
        design, Terms(upper, lower, np.zeros((len(upper), len(anchor)), bool)), anchor, over
    )


def _dropping_factors(density: Objective, blocks: Sequence[Names]) -> Objective:
    """Hold each parameter from which a term separates: where its mixed differences vanish."""
    space = density.space
    own = [tuple(n for n in block if n in density.over) for block in blocks]
    if all(len(block) == len(space.names) for block in own):
        return density
    first = _regular_points(density)
    second, held = np.roll(first, 1, axis=0), density.terms.held.copy()
    for j, block in enumerate(own):
        for other in (name for name in space.names if name not in block):
            moves = [(), block, (other,), (*block, other)]
            corners = np.concatenate(
                [np.where(space.element_mask(m), second, first) for m in moves]
            )
            values, errors, causes = (
                a.reshape(4, len(first), -1) for a in _terms_at(density, corners)
            )
            usable = (causes[..., 0] == Cause.NONE).all(axis=0)
            mixed = np.array([1, -1, -1, 1]) @ values[:, usable, j]
            allowed = thresholds.SEPARATION + 2 * errors[:, usable, 0].sum(axis=0)
            if usable.sum() >= 2 and (abs(mixed) < allowed).all():
                held[j] |= space.element_mask([other])
    return dataclasses.replace(density, terms=density.terms._replace(held=held), anchor=first[0])


def _regular_points(density: Objective) -> np.ndarray:
    """Points near and far at which the prior can be computed, with a well-conditioned one first."""
    space, design = density.space, density.design
    near = [near_points(space, _NEAR_PROBES, reach=reach) for reach in _REACHES]
    far = (
        [] if design.route is Route.SAMPLED else [far_points(space, _FAR_PROBES, landmarks(design))]
    )
    points = np.concatenate(near + far)
    _, errors, causes = _terms_at(density, points)
    regular = np.flatnonzero(causes == Cause.NONE)
    if len(regular) < 3:
        raise ValueError(
            f"This prior needs points where {design.model.name} has Fisher information, and too "
            f"few were found. {list(Cause)[np.bincount(causes).argmax()].explanation}"
        )
    anchor = regular[np.argmax(errors[regular] <= max(1e-7, errors[regular].min()))]
    others = np.random.default_rng(0).permutation(regular[regular != anchor])
    return points[[anchor, *others[:_MOST_PAIRS]]]


def _terms_at(density: Objective, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return in_two_passes(_each_term, density, points, density.cost, COMPILES_FROM)


def _each_term(shared: tuple[Objective, Static], theta: Array) -> tuple[Array, Array, Array]:
    return shared[0].each_term(theta, thorough=shared[1].value)
