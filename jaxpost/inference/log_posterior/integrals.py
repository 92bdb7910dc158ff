"""The terms of a log-posterior that integrate over the outcome at every node.

They have kernels of their own, so the log-posterior's kernel stays quick to compile.
"""

import jax
import numpy as np

from jaxpost.batch.chunks import map_batches
from jaxpost.core.model import Model, Values
from jaxpost.core.trees import Static, take
from jaxpost.inference.log_posterior.density import VANISHING, WINDOW, Common
from jaxpost.inference.log_posterior.rows import Blocks
from jaxpost.information.integrate import log_mass
from jaxpost.information.quick import NODES
from jaxpost.information.sites import Sites
from jaxpost.priors.densities import Nodes
from jaxpost_kernels.arrays import Array, is_jax, scan, xp

# Compiling the integral takes a second. That repays one large request, or the many small ones that
# the optimiser makes for a large batch.
_MANY_INTEGRALS, _MANY_WINDOWS = 2**15, 2**8
_WINDOWS_AT_ONCE = 2**20


def integrated_terms(common: Common, nodes: Nodes, windows: Blocks | None) -> Array:
    """(lanes, 2, nodes): the sum of such terms in the log-prior, and that in the log-likelihood."""
    zero = np.zeros(nodes.free.shape[:2])
    prior = sum((factor.at_nodes(nodes) for factor in common.prior if factor.integrates), zero)
    if not common.integrates_windows:
        return xp.stack([prior, zero], axis=1)
    assert windows is not None
    sum_over_windows = _traced if is_jax(nodes.free) else _on_host
    values = common.likelihood.space.values(nodes.free, nodes.discrete)
    shared = common.likelihood.model, nodes.slack, Static(nodes.thorough)
    return xp.stack(
        [prior, sum_over_windows(shared, values, take(windows.joined(), (slice(None), 0)))], 1
    )


_Shared = tuple[Model, Array, Static]


def _on_host(shared: _Shared, values: Values, windows: Blocks) -> np.ndarray:
    """Only the windows that have a weight are integrated."""
    total = np.zeros(next(iter(values.values())).shape[:2])
    lanes, places = np.nonzero(windows.weights)
    count = total.shape[1]
    step = max(1, _WINDOWS_AT_ONCE // count)
    is_large = len(lanes) >= _MANY_WINDOWS or len(lanes) * count >= _MANY_INTEGRALS
    for start in range(0, len(lanes), step):
        some = lanes[start : start + step], places[start : start + step]
        rows, weights = take(windows, some)
        logs = map_batches(
            _log_masses,
            _at_every_node(take(dict(values), some[0]), rows, count),
            shared=shared,
            cost=NODES,
            compiles_from=0 if is_large and not shared[2].value else np.inf,
        )
        np.add.at(total, some[0], weights[:, None] * logs.reshape(-1, count))
    return total


def _traced(shared: _Shared, values: Values, windows: Blocks) -> Array:
    first = next(iter(values.values()))
    lanes, count = first.shape[:2]

    def add(total: Array, window: Blocks) -> tuple[Array, None]:
        logs = _log_masses(shared, _at_every_node(values, window.rows, count)).reshape(lanes, count)
        return total + xp.where(
            window.weights[:, None] == 0, 0.0, window.weights[:, None] * logs
        ), None

    zero = xp.zeros_like(first, shape=(lanes, count))
    return scan(add, zero, jax.tree.map(lambda a: a.swapaxes(0, 1), windows))[0]


def _at_every_node(values: Values, rows: Values, count: int) -> dict[str, Array]:
    """One flat axis, from values (lanes, nodes, ...) and rows (lanes, ...)."""
    flat = {name: value.reshape(-1, *value.shape[2:]) for name, value in values.items()}
    return {name: xp.repeat(column, count, axis=0) for name, column in rows.items()} | flat


def _log_masses(shared: _Shared, values: dict[str, Array]) -> Array:
    model, slack, thorough = shared
    sites = Sites.of(model, {n: v for n, v in values.items() if n != WINDOW}, model.parameters)
    return xp.maximum(log_mass(sites, values[WINDOW], slack, thorough=thorough.value), VANISHING)
