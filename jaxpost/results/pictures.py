"""The curves behind the picture of one posterior."""

import numpy as np
import pandas as pd

from jaxpost.core.domains import Choices, Covariance, Domain, Simplex
from jaxpost.core.space import element_names
from jaxpost.core.status import Cause, has_numbers
from jaxpost.inference.combined.subset import subset
from jaxpost.inference.derived.solution import DerivedSolution
from jaxpost.inference.log_posterior.batch import LogPosterior
from jaxpost.inference.log_posterior.density import Lanes
from jaxpost.inference.solution import Solution
from jaxpost.results.numerical import loader_of, untruncated_datasets
from jaxpost.results.problem import Problem, flattened
from jaxpost_kernels.arrays import Array, xp

_POINTS = 160
_LEVELS = np.array([0.002, 0.1, 0.5, 0.9, 0.998])


def curves(
    problem: Problem, solution: Solution, shape: tuple[int, ...], position: int
) -> pd.DataFrame:
    """A row for each point `x` of each `parameter`, as `plots.densities` takes them.

    `posterior` is the marginal density, or the probability where `discrete` is true. `prior` and
    `likelihood` are known up to a constant, and hold the other parameters at their medians.
    """
    cause = Cause(solution.causes[position])
    if not has_numbers(cause.value):
        raise ValueError(f"This dataset has no posterior. {cause.explanation}")
    alone = subset(solution, np.array([position]))
    quantiles = {
        name: values.reshape(len(_LEVELS), -1)
        for name, values in alone.quantiles(_LEVELS, _LEVELS[::-1]).items()
    }
    domains = problem.model.parameters
    marginals = {
        name: _marginals(alone, name, domains.get(name), values)
        for name, values in quantiles.items()
    }
    table = pd.concat([each for tables in marginals.values() for each in tables], ignore_index=True)
    table = table.assign(status=str(cause.status), prior=np.nan, likelihood=np.nan)
    if isinstance(solution, DerivedSolution):  # such a quantity has neither of its own
        return table
    medians = {name: values[2] for name, values in quantiles.items()}
    points = np.vstack(
        [
            _slice(medians, name, domains[name], element, marginal.x.to_numpy())
            for name, tables in marginals.items()
            for element, marginal in enumerate(tables)
        ]
    )
    untruncated = flattened(untruncated_datasets(problem), problem.data_shape, shape, flat=True)
    loader = loader_of(problem, shape, untruncated[position])
    posterior = loader.load(np.array([position]), next(loader.plan.evaluators(bool))).for_tails
    for title, logs in zip(
        ("prior", "likelihood"),
        posterior.map(_at_points, points[None], nodes=len(points)),
        strict=True,
    ):
        table[title] = np.exp(
            logs[0] - pd.Series(logs[0]).groupby(table.parameter).transform("max")
        )
    return table


def _marginals(
    alone: Solution, name: str, domain: Domain | None, quantiles: np.ndarray
) -> list[pd.DataFrame]:
    """A table for each element of one quantity, from the areas of cells around its points."""
    least, low, _, high, most = quantiles
    ends = np.maximum(least, 3 * low - 2 * high), np.minimum(most, 3 * high - 2 * low)
    discrete = domain is not None and domain.discrete
    if domain is not None and isinstance(domain.scalar, Choices):
        x = np.tile(np.array(domain.scalar.values)[:, None], len(low))
        halves = np.diff(x, axis=0, prepend=x[:1] - 1, append=x[-1:] + 1) / 2
        left, right = x - halves[:-1], x + halves[1:]
    elif discrete:
        x = np.linspace(least, most, _POINTS).round()
        left, right = x - 0.5, x + 0.5
    else:
        edges = np.linspace(*ends, _POINTS + 1)
        left, right = edges[:-1], edges[1:]
        x = (left + right) / 2
    shape = alone.shapes[name]
    below = alone.tails(name, np.stack([left, right]).reshape(1, -1, *shape))[0]
    heights = np.diff(below.reshape(2, *x.shape), axis=0)[0]
    if not discrete:
        heights = heights / np.where(right > left, right - left, np.nan)
    return [
        pd.DataFrame(
            {"parameter": element, "x": x[:, k], "posterior": heights[:, k], "discrete": discrete}
        ).drop_duplicates("x")
        for k, element in enumerate(element_names(name, shape))
    ]


def _slice(
    medians: dict[str, np.ndarray], name: str, domain: Domain, element: int, x: np.ndarray
) -> np.ndarray:
    """(points, elements): one element at each x, and the rest held as far as the domain allows."""
    values = {key: np.tile(median, (len(x), 1)) for key, median in medians.items()}
    moved = values[name]
    if isinstance(domain, Simplex):  # the others keep their proportions
        moved *= (1 - x[:, None]) / np.delete(medians[name], element).sum()
    if isinstance(domain, Covariance):  # the mirror image moves too
        row, column = divmod(element, domain.size)
        moved[:, column * domain.size + row] = x
    moved[:, element] = x
    return np.hstack(list(values.values()))


def _at_points(posterior: LogPosterior, points: Array) -> tuple[Array, Array]:
    """The log-prior and the log-likelihood at (1, points, elements)."""
    space = posterior.common.likelihood.space
    parts = space.unconstrain(points), points[..., space.element_mask(space.discrete.names)]
    logs = posterior.evaluate(_prior_and_likelihood, xp.concatenate(parts, -1).swapaxes(1, 2))
    return logs[:, 0] + 0 * points[..., 0], logs[:, 1]


def _prior_and_likelihood(lanes: Lanes, points: Array) -> Array:
    return xp.stack([lanes.log_prior(points), lanes.log_likelihood(points)], axis=1)
