"""Keeping the tables of a named prior on disk, since they can take longer than the fit itself."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxpost.batch.disk_cache import remembered
from jaxpost.core.fingerprint import fingerprint
from jaxpost.core.model import Model
from jaxpost.core.program import Program
from jaxpost.inference.log_posterior.prior_plan import Evaluator, PriorPlan


def kept_on_disk(make: Callable[[], PriorPlan], model: Model, *settings: Any) -> PriorPlan:
    """The plan that `make` gives, which is called only if a part of it is not in the cache.

    The plan must have no hyperparameters, and depend on nothing but the model and the settings.
    """
    make, key = functools.cache(make), _key(model, settings)
    if key is None:
        return make()

    def outline() -> tuple[int, PriorPlan]:
        return len(make().ways), make()._replace(ways=())

    @functools.cache
    def way(number: int) -> Evaluator | None:
        return remembered(f"{key} {number}", lambda: make().ways[number](), _has_only_tables)

    count, plan = remembered(key, outline)
    return plan._replace(ways=tuple(functools.partial(way, number) for number in range(count)))


def _key(model: Model, settings: tuple[Any, ...]) -> str | None:
    """None if the model runs Python code that its programs do not show, or cannot be read."""
    nodes = jax.tree.leaves(model, lambda node: isinstance(node, Program))
    programs = [node for node in nodes if isinstance(node, Program)]
    if not any(program.runs_later for program in programs):
        with contextlib.suppress(Exception):
            return fingerprint([program.digest for program in programs], model, settings)
    return None


def _has_only_tables(evaluator: Evaluator | None) -> bool:
    return evaluator is None or not any(factor.integrates for factor in evaluator.factors)
