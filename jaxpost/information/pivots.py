"""The entry point that reports location and scale parameters."""

from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.model import Model, Values, check_model
from jaxpost.information.design import Design, without_idle_truncation
from jaxpost.information.symmetry import find_symmetry


def location_scale(model: Model, /, *, inputs: Values | None = None, **known: Any) -> pd.DataFrame:
    """Each coordinate's `role` (location, scale or other), its `pivot` and its invariant `prior`.

    The pivot's distribution does not depend on the parameter. Where the parameter acts through an
    unnamed function, as in a regression, the pivot says `shift(...)` or `scale(...)`.

    >>> import jaxpost as jp
    >>> jp.location_scale(jp.Normal())
      parameter      role             pivot    prior
    0        mu  location            y - mu        1
    1     sigma     scale  (y - mu) / sigma  1/sigma
    """
    check_model(model)
    design = Design.of(*without_idle_truncation(model, {**known, **(inputs or {})}), None)
    space = design.space
    names = space.coordinate_names
    table = dict.fromkeys(names, ("other", "", ""))
    symmetry = find_symmetry(design, space.names)
    if symmetry.fits is not None:
        fits, values = symmetry.fits, symmetry.points[:, space.leading_elements]
        shift, mean = fits.shift / fits.rows[:, None], fits.stretch / fits.rows[:, None]
        # A rescaling that differs from row to row has no formula of its own.
        same = np.isclose(fits.stretch_squared / fits.rows[:, None], mean**2, rtol=1e-6, atol=0)
        stretch = np.where(same, mean, np.nan)
        movers = np.flatnonzero(symmetry.shifts)
        centred = "y"
        if len(movers):
            plain = len(movers) == 1 and np.allclose(
                fits.shift_gram[:, movers, movers].T, fits.rows
            )
            plain = plain and np.allclose(shift[:, movers], -1)
            owners = ", ".join(dict.fromkeys(space.owners[k] for k in movers))
            centred = f"y - {names[movers[0]]}" if plain else f"y - shift({owners})"
        for k in movers:
            linear = _constant(shift[:, k]) is not None
            table[names[k]] = ("location", centred, "1" if linear else "")
        for k in np.flatnonzero(symmetry.affine & ~symmetry.shifts):
            centre = (
                "y" if symmetry.rescales[k] else f"({centred if len(movers) else 'y - centre'})"
            )
            table[names[k]] = (
                "scale",
                *_scale_pivot(centre, names[k], stretch[:, k], values[:, k]),
            )
    rows = [(name, *described) for name, described in table.items()]
    return pd.DataFrame(rows, columns=["parameter", "role", "pivot", "prior"])


def _scale_pivot(centre: str, name: str, stretch: Any, values: np.ndarray) -> tuple[str, str]:
    """The pivot and the prior, from m = -d log(scale) / d parameter."""
    if (power := _constant(-stretch * values)) is not None:
        forms = {1: f"/ {name}", -1: f"* {name}", 0.5: f"/ sqrt({name})", -0.5: f"* sqrt({name})"}
        return f"{centre} {forms.get(power, f'/ {name}**{power:g}')}", f"1/{name}"
    if (slope := _constant(-stretch)) is not None:
        return f"{centre} / exp({name if slope == 1 else f'{slope:g} * {name}'})", "1"
    return f"{centre} / scale({name})", ""


def _constant(values: Any) -> float | None:
    same = np.allclose(values, values[0], rtol=1e-4, atol=1e-12)
    return float(np.round(values[0], 7)) if same else None
