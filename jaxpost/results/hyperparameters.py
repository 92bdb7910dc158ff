"""Checking that each value of an array of hyperparameters reaches the dataset that was meant."""

import itertools
import math

import pandas as pd

from jaxpost.core.model import OUTCOME
from jaxpost.data.indexes import is_default
from jaxpost.data.tables import is_names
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


def check_order_of_elements(problem: Problem) -> None:
    """Raise if a vector of hyperparameters names the call's columns in another order."""
    columns = [problem.arguments.get(name) for name in (OUTCOME, "x")]
    orders = [list(c.columns) if isinstance(c, pd.DataFrame) else c for c in columns]
    orders = [*filter(is_names, orders), problem.formula.coefficients if problem.formula else []]
    for prior in problem.prior_objects:
        for index, order in itertools.product(prior.element_indexes, orders):
            if [name for name in index if name in order] != [n for n in order if n in index]:
                raise ValueError(
                    f"The index of a hyperparameter, {list(index)}, has the columns in another "
                    f"order than the call, {list(order)}. Reindex it."
                )


def check_against_rows(problem: Problem) -> None:
    """For datasets without labels: raise unless all Series have one index, that of the rows."""
    indexes = [index for prior in problem.prior_objects for index in prior.indexes]
    if problem.labels is not None or not indexes:
        return
    wanted = indexes[0] if problem.row_index is None else problem.row_index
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
