"""Checking that each value of an array of hyperparameters reaches the dataset that was meant."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxpost.data.indexes import is_default
from jaxpost.priors import grids
from jaxpost.results.problem import Problem


def check_not_by_element(problem: Problem) -> None:
    """Raise if an array of hyperparameters could as well run over a parameter's elements."""
    for owner, prior in grids.objects(problem.prior).items():
        name = owner or problem.free[0]
        shape = problem.model.parameters[name].shape
        is_for_one_number = prior.size is None and len(prior.supports) == 1
        fits_elements = math.prod(shape) > 1 and prior.batch_shape[-len(shape) :] == shape
        has_labels = problem.labels is not None and not all(map(is_default, prior.indexes))
        if is_for_one_number and fits_elements and not has_labels:
            raise ValueError(
                f"{prior} has as many values as {name} has elements, but an array of "
                "hyperparameters runs over the datasets, and each value applies to every element. "
                "For a prior on each element, write jp.priors.MultivariateNormal(mean, "
                "np.diag(sd ** 2)) or a function. For one on each dataset, give that prior a "
                "leading axis, or use a Series indexed by the datasets' labels. To compare priors, "
                "use jp.sweep."
            )


def check_against_rows(problem: Problem, rows: pd.Index | None) -> None:
    """For datasets without labels: raise unless all Series have one index, that of any `rows`."""
    indexes = [index for prior in problem.prior_objects for index in prior.indexes]
    if problem.labels is not None or not indexes:
        return
    wanted = indexes[0] if rows is None else rows
    if any(len(index) == len(wanted) and not index.equals(wanted) for index in indexes):
        raise ValueError(
            "A hyperparameter is a Series whose index is not that of the rows, or of the other "
            "hyperparameters. Reindex it, or pass .to_numpy() to pair them by position."
        )


def check_against_labels(problem: Problem, labels: pd.Index, shape: tuple[int, ...]) -> None:
    """Raise unless the last axis of the posteriors' batch `shape` is the labels, in their order."""
    if shape[-1] != len(labels):
        raise ValueError("With `by`, a hyperparameter's last axis is the labels: write it (P, 1).")
    for index in (index for prior in problem.prior_objects for index in prior.indexes):
        if not is_default(index) and list(index) != list(labels):
            raise ValueError(
                "A hyperparameter is a Series whose index is not the datasets' sorted labels. "
                "Reindex it, or pass its values."
            )


def row_index(data: Any, y: Any) -> pd.Index | None:
    """The index that the rows of a call have, if they come from pandas."""
    values = [*(data.values() if isinstance(data, Mapping) else [data]), y]
    return next((v.index for v in values if isinstance(v, pd.Series | pd.DataFrame)), None)
