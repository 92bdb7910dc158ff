"""A posterior's draws as the `DataTree` that ArviZ reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.results.axes import Axes
from jaxpost.results.tables import status_column


def data_tree(
    draws: Mapping[str, np.ndarray],
    causes: np.ndarray,
    axes: Axes,
    coefficients: Mapping[str, Sequence[str]],
    attributes: Mapping[str, str],
) -> Any:
    """From arrays (*batch, draws, ...). ArviZ would take a first axis of datasets for chains."""
    try:
        import xarray as xr
    except ImportError:
        raise ImportError('to_arviz needs xarray: pip install "jaxpost[arviz]".') from None

    batch, labels = list[str](), {}
    for index in axes.each:
        name = "_".join(map(str, index.names))
        batch.append(f"{name}_label" if name in (*draws, *batch, "chain", "draw") else name)
        labels[batch[-1]] = _coordinates(index)
    count = next(iter(draws.values())).shape[len(batch)]
    posterior = xr.Dataset(coords={"chain": [0], "draw": np.arange(count), **labels})
    for name, values in draws.items():
        own = [f"{name}_dim_{i}" for i in range(values.ndim - len(batch) - 1)]
        posterior[name] = ("chain", "draw", *batch, *own), np.moveaxis(values, len(batch), 0)[None]
        for dimension in own:
            size = posterior.sizes[dimension]
            posterior.coords[dimension] = list(coefficients.get(name, range(size)))
    status = np.asarray(status_column(causes.ravel()), str).reshape(axes.shape)
    return xr.DataTree.from_dict(
        {
            "posterior": posterior.assign_attrs(inference_library="jaxpost", **attributes),
            "constant_data": xr.Dataset({"status": (batch, status)}, labels),
        }
    )


def _coordinates(index: pd.Index) -> np.ndarray:
    """ArviZ and netCDF take neither several levels, nor categories, nor a missing label."""
    if index.nlevels > 1:
        return np.array([", ".join(map(str, label)) for label in index])
    values = np.asarray(index)
    return np.array(list(map(str, index))) if values.dtype == object or index.hasnans else values
