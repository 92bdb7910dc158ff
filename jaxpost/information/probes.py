"""Parameter points at which to test a claim about a model's structure.

Near the origin, a model with a limit at 255 or a covariate in calendar years looks like another
model. So points are also placed at landmarks: the numbers in its inputs and in its own code.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.batch.workers import in_float64
from jaxpost.core.domains import Domain, Interval, real
from jaxpost.core.jaxprs import jax_function_name
from jaxpost.core.space import Space
from jaxpost.information.design import Design
from jaxpost.information.site import Site

_DECADES = np.concatenate([10.0 ** np.arange(-6, 7), -(10.0 ** np.arange(1, 7))])


def near_points(space: Space, count: int, *, reach: float = 1.0) -> np.ndarray:
    """(count, elements): unremarkable points. `reach` scales the unbounded real coordinates."""
    random = np.random.default_rng(0)

    def draw(domain: Domain) -> np.ndarray:
        if domain.discrete:
            first = max(getattr(domain.scalar, "low", 0), -2)
            options = np.array(getattr(domain.scalar, "values", first + np.arange(5.0)))
            return random.choice(options[domain.scalar.contains(options)], (count, *domain.shape))
        free = random.uniform(-1.2, 1.2, (count, domain.basis.shape[1]))
        free *= reach if domain.scalar == real else 1.0
        return domain.constrain(free)

    return space.pack({name: draw(domain) for name, domain in space.items}, np)


def far_points(space: Space, count: int, marks: np.ndarray, roaming: Any = True) -> np.ndarray:
    """Near points with half of the `roaming` elements moved to a mark or to a power of ten."""
    random, points = np.random.default_rng(1), near_points(space, count)
    own = random.choice(marks, points.shape) if len(marks) else points
    far = np.where(random.random(points.shape) < 0.5, own, random.choice(_DECADES, points.shape))
    far = far * random.uniform(0.999, 1.001, points.shape)
    values, moves = space.unpack(far), (random.random(points.shape) < 0.5) & roaming
    for name, domain in space.items:
        free = isinstance(domain.scalar, Interval) and domain.scalar.contains(values[name])
        moves[:, space.element_mask([name])] &= (
            np.reshape(free, (count, -1)) if np.ndim(free) else free
        )
    return np.where(moves, far, points)


def landmarks(design: Design) -> np.ndarray:
    """The middle, ends and spread of each input and constant, beyond those that are near 1."""

    def traced(theta: jax.Array, known: dict[str, jax.Array]) -> Any:
        values = {**known, **design.space.unpack(theta)}
        site, cells = Site.of(design.model, values, design.space.names).underlying()
        y = jnp.zeros(site.support.shape)
        return site.model.log_density(y, values), site.support.contains(y), cells and cells.cuts

    row = {name: column[0, 0] for name, column in design.rows.items()}
    closed = in_float64(lambda: jax.make_jaxpr(traced)(np.ones(len(design.space.basis)), row))
    candidates: list[float] = []
    for numbers in (*design.rows.values(), *_constants(closed)):
        finite = np.asarray(numbers, float)[np.isfinite(np.asarray(numbers, float))]
        candidates += (
            [*np.quantile(finite, [0.1, 0.5, 0.9]), finite.std()] if finite.size > 1 else [*finite]
        )
    marks = np.unique(candidates)
    marks = marks[(abs(marks) < 1e15) & (abs(marks) > 1e-15)]
    return marks[abs(np.log(abs(marks))) > 1.2]


def _constants(program: Any) -> Iterator[Any]:
    """The constants of a traced program, and of those that it calls, but for JAX's own."""
    body = getattr(program, "jaxpr", program)
    atoms = [*body.outvars, *(atom for equation in body.eqns for atom in equation.invars)]
    for value in (*getattr(program, "consts", ()), *(a.val for a in atoms if hasattr(a, "val"))):
        if jnp.issubdtype(jnp.result_type(value), jnp.number):
            yield value
    for equation in (each for each in body.eqns if jax_function_name(each) is None):
        for inner in jax.tree.leaves(dict(equation.params)):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)
