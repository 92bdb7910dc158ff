"""The `priors=` of a study: labels, and runs of priors that differ only in hyperparameters."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxpost.core.model import Model
from jaxpost.priors import grids, named
from jaxpost.results.problem import checked_prior
from jaxpost.studies.by_arm import ByArm, for_each_arm


class Run(NamedTuple):
    """Priors of one form."""

    form: Any
    values: list[np.ndarray]
    """The hyperparameters, each with a leading axis of priors."""
    length: int

    def repeated(self, length: int) -> "Run":
        """The run itself, or its one prior so many times."""
        values = [np.broadcast_to(each, (length, *each.shape[1:])) for each in self.values]
        return Run(self.form, values, length)

    def prior(self, span: slice, batch_axes: int) -> Any:
        """Some of them as one prior, whose hyperparameters lead the datasets' batch axes."""
        return grids.rebuilt(
            self.form,
            [np.expand_dims(v[span], tuple(range(1, 1 + batch_axes))) for v in self.values],
        )


class PriorAxis(NamedTuple):
    """Every prior of a study, in order."""

    labels: list[str]
    runs: list[Run]

    @staticmethod
    def of(priors: Any, model: Model, free: tuple[str, ...]) -> "PriorAxis":
        """From a dict by label, a list, or one prior. Array hyperparameters give a prior each."""
        labels: list[str] = []
        each: list[Run] = []
        for label, given in _entries(priors, free):
            prior = checked_prior(given, model, free)
            shape, values = grids.batch_shape(prior), grids.hyperparameters(prior)
            flat = {
                name: v.reshape(math.prod(shape), *v.shape[len(shape) :])
                for name, v in values.items()
            }
            each.append(Run(prior, list(flat.values()), math.prod(shape)))
            labels += _grid_labels(label, flat) if shape else [label or named.describe(prior)]
        runs = [_joined(list(group)) for _, group in itertools.groupby(each, _form)]
        return PriorAxis(_made_distinct(labels), runs)

    def blocks(self, most: int, batch_axes: int) -> Iterator[Any]:
        """Priors with at most so many values each."""
        for run in self.runs:
            for start in range(0, run.length, most):
                yield run.prior(slice(start, start + most), batch_axes)


def axes_of_arms(
    priors: Any, arms: Sequence[Any] | None, model: Model, free: tuple[str, ...]
) -> list[PriorAxis]:
    """An axis for each arm, with the same labels. They are one object unless a prior is by arm."""
    entries = _entries(priors, free)
    if not any(isinstance(prior, ByArm) for _, prior in entries):
        return for_each_arm(PriorAxis.of(priors, model, free), arms)
    labels, runs = list[str](), list[list[Run]]()
    for label, prior in entries:
        own = [PriorAxis.of([each], model, free) for each in for_each_arm(prior, arms)]
        count = max(len(each.labels) for each in own)
        if any(len(each.labels) not in (1, count) for each in own):
            raise ValueError(f"Each arm needs one prior, or equally many, not {prior}.")
        runs.append([each.runs[0].repeated(count) for each in own])
        for names in zip(*(np.broadcast_to(each.labels, count) for each in own), strict=True):
            pairs = "; ".join(map("{}: {}".format, arms or (), names))
            detail = pairs if isinstance(prior, ByArm) else names[0]
            labels.append(label if label and count == 1 else f"{label}: {detail}".lstrip(": "))
    return [PriorAxis(_made_distinct(labels), list(own)) for own in zip(*runs, strict=True)]


def _entries(priors: Any, free: tuple[str, ...]) -> list[tuple[str, Any]]:
    """Each prior of a study's `priors=`, with its label or an empty one."""
    if isinstance(priors, Mapping):
        if priors and set(priors) == set(free) and len(free) > 1:
            raise ValueError(
                "`priors` is a dict by label. Put a dict by parameter in a list: [{...}]."
            )
        entries = [(str(label), prior) for label, prior in priors.items()]
    else:
        entries = [
            ("", each) for each in (priors if isinstance(priors, list | tuple) else [priors])
        ]
    if not entries:
        raise ValueError("Give at least one prior in `priors`.")
    return entries


def _form(run: Run) -> Any:
    """Equal for priors that can be joined."""
    if not run.values:
        return object()
    parts = run.form if isinstance(run.form, Mapping) else {"": run.form}
    objects = grids.objects(run.form)
    kinds = [
        (type(p), *map(type, getattr(p, "components", ()))) if n in objects else p
        for n, p in parts.items()
    ]
    return list(parts), kinds, [value.shape[1:] for value in run.values]


def _joined(runs: Sequence[Run]) -> Run:
    values = [np.concatenate(each) for each in zip(*(run.values for run in runs), strict=True)]
    return Run(runs[0].form, values, sum(run.length for run in runs))


def _grid_labels(label: str, values: Mapping[str, np.ndarray]) -> list[str]:
    varying = {n: v for n, v in values.items() if v.ndim == 1 and (v != v[0]).any()}
    count = len(next(iter(values.values())))
    own = [", ".join(f"{n}={v[k]:g}" for n, v in varying.items()) or str(k) for k in range(count)]
    return [f"{label}: {each}" if label else each for each in own]


def _made_distinct(labels: list[str]) -> list[str]:
    seen: dict[str, int] = {}
    for k, label in enumerate(labels):
        seen[label] = seen.get(label, 0) + 1
        labels[k] = label if seen[label] == 1 else f"{label} #{seen[label]}"
    return labels
