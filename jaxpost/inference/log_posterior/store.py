"""The rows of a fit, kept so that any of its datasets can be read again. On the host."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxpost.core.model import OUTCOME, Model
from jaxpost.data.datasets import CHANGED_IN_PLACE, Part, checksums, screen
from jaxpost.data.grouping import Runs
from jaxpost.inference.log_posterior.planning import Sample
from jaxpost.inference.log_posterior.rows import Ragged
from jaxpost.models.censoring import Observed

_SAMPLE_ROWS, _MOST_SHARED_ROWS = 48, 2000


@dataclass(frozen=True)
class Store:
    """Every dataset's rows, which no caller can change unnoticed."""

    model: Model
    parts: tuple[Part, ...]
    sizes: np.ndarray

    def of(self, datasets: np.ndarray) -> Ragged:
        """The valid rows of some datasets."""
        pieces = []
        for part, local in zip(self.parts, self._local_positions, strict=True):
            here = local[datasets]
            columns, counts = part.datasets.rows_of(here[here >= 0])
            sizes = np.zeros(len(datasets), np.int64)
            sizes[here >= 0] = counts
            with np.errstate(all="ignore"):
                rows = screen(self.model, columns, Runs(sizes))[0]
            if part.checksums is not None and not np.array_equal(
                checksums(rows)[here >= 0], part.checksums[here[here >= 0]]
            ):
                raise ValueError(CHANGED_IN_PLACE)
            pieces.append(
                Ragged({OUTCOME: rows.y, **rows.known}, np.ones(len(rows.y)), rows.grouping.sizes)
            )
        return functools.reduce(Ragged.beside, pieces)

    def sample(self, names: Sequence[str]) -> Sample:
        """Rows of these known values that stand for all datasets, extremes included."""
        filled = np.flatnonzero(self.sizes)
        if not names or not len(filled):
            shapes = self.parts[0].datasets.shapes
            return Sample.of(
                {name: np.ones((1, *shapes[name])) for name in names}, frozenset(names)
            )
        shared = frozenset(name for name in names if self._is_shared(name))
        chosen = (
            filled[:1]
            if len(shared) == len(names)
            else filled[np.linspace(0, len(filled) - 1, _SAMPLE_ROWS).astype(int)]
        )
        rows = self.of(np.unique(chosen)).columns
        columns = {name: np.where(np.isnan(rows[name]), np.inf, rows[name]) for name in names}
        varying = {name: c.reshape(len(c), -1) for name, c in columns.items() if (c != c[0]).any()}
        count = len(rows[OUTCOME])
        index = np.arange(count)
        if len(shared) < len(names) or count > _MOST_SHARED_ROWS:
            ends = [end for c in varying.values() for end in (c.argmin(axis=0), c.argmax(axis=0))]
            some = np.random.default_rng(0).permutation(count)[
                : _SAMPLE_ROWS + 2 * sum(map(len, ends))
            ]
            index, shared = np.concatenate([*ends, some]), shared - varying.keys()
        return Sample.of({n: c[index if n in varying else [0]] for n, c in columns.items()}, shared)

    def _is_shared(self, name: str) -> bool:
        """Whether a column is one constant, or the same rows in every dataset."""
        model = self.model
        if isinstance(model, Observed) and model.event and name == model.right:
            return len(self.sizes) == 1  # a censored unit's outcome is its cut-off
        columns = [part.datasets.columns[name] for part in self.parts]
        columns = [
            c[tuple(slice(None if step else 1) for step in c.strides[:2])]
            for c in columns
            if c.size
        ]
        if len(self.sizes) == 1 or all(
            np.array_equal(c, np.broadcast_to(columns[0][:1, :1], c.shape), equal_nan=True)
            for c in columns
        ):
            return True
        outer, inner = self.parts[0].datasets.columns[name].shape[:2]
        whole = len(self.parts) == 1 and outer == len(self.sizes) and (self.sizes == inner).all()
        return bool(whole and (columns[0] == columns[0][:1]).all())

    @functools.cached_property
    def _local_positions(self) -> list[np.ndarray]:
        places = [np.full(len(self.sizes), -1) for _ in self.parts]
        for part, local in zip(self.parts, places, strict=True):
            local[part.positions] = np.arange(part.datasets.grouping.count)
        return places
