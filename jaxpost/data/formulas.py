"""A regression's outcome and covariates from a formula, through formulaic."""

import dataclasses
import re
import types
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.core.status import warn
from jaxpost.data.matching import positions
from jaxpost.data.tables import Table, is_table, numbers
from jaxpost.io.file import File
from jaxpost.io.header import Wanted

_INTERCEPT = "Intercept"
_CATEGORY = re.compile(r"C\(\s*(\w+|`[^`]+`)\s*(,.*)?\)")
_QUOTED = re.compile(r"""\bQ\(['"](.*?)['"]\)""")
_TRIAL_ROWS, _MOST_LEVELS = 30, 2000


@dataclass(frozen=True, eq=False)
class Formula:
    """Once it is `fitted`, it codes new rows with the first table's categories and centres."""

    text: str
    outcome: Any
    covariates: Any
    """The two sides: formulaic's formulas, and after `fitted` its `ModelSpec`s."""
    levels: Mapping[str, pd.Index] = dataclasses.field(default_factory=dict)
    """Of the columns that hold categories."""
    row_by_row: bool = True
    """Whether a row's terms depend on that row alone."""

    @staticmethod
    def of(text: str) -> "Formula":
        """From text such as "y ~ x + C(group)"."""
        import formulaic

        try:
            parsed: Any = formulaic.Formula(text)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            reason = str(error).partition("\n")[0]
            raise ValueError(f"The formula {text!r} cannot be read: {reason}") from None
        if not (hasattr(parsed, "lhs") and isinstance(parsed.rhs, formulaic.SimpleFormula)):
            raise ValueError(f"A formula reads 'outcome ~ a + b', and {text!r} does not.")
        return Formula(text, parsed.lhs, parsed.rhs)

    @property
    def coefficients(self) -> list[str]:
        """The name of each column of `design`."""
        return list(self.covariates.column_names)

    @property
    def has_intercept(self) -> bool:
        """Then it is the first coefficient."""
        return self.coefficients[:1] == [_INTERCEPT]

    def read(self, file: File) -> dict[str, Any]:
        """Its columns, as they would be in a table."""
        factors, outcomes = _factors(self.covariates), _variables(_factors(self.outcome))
        if hasattr(self.covariates, "column_names"):  # fitted, so each column is what it was
            numeric = [name for name in _variables(factors) if name not in self.levels]
            return file.read([*outcomes, *numeric], list(self.levels))
        plain = _variables([factor for factor in factors if not _CATEGORY.fullmatch(factor.expr)])
        labels = sorted(_within_c(factors) - set(plain))
        either = [name for name in _variables(factors) if name not in labels]
        (table,) = file.pieces(Wanted(outcomes, labels, either))
        for name, column in table.items():
            if isinstance(column.dtype, pd.CategoricalDtype) and not file.is_parquet:
                table[name] = _with_typed_levels(column, f"{file}: Column {name!r}")
        return table

    def fitted(self, data: Any) -> "Formula":
        """With the coding that the complete rows give."""
        outcome = self._outcome(data)
        frame = outcome.assign(**self._frame(self.covariates, data)).dropna()
        if frame.empty:
            raise ValueError(f"No row has all the columns of {self.text!r}.")
        used = {
            n: c.cat.remove_unused_categories() for n, c in frame.select_dtypes("category").items()
        }
        frame = frame.assign(**used)
        for name in used.keys() | _within_c(_factors(self.covariates)):
            if (count := frame[name].nunique()) > _MOST_LEVELS:
                raise ValueError(
                    f"Column {name!r} has {count:,} categories, and {_MOST_LEVELS:,} are allowed. "
                    "If they label the datasets, give it as `by`."
                )
        matrices = [self._matrix(side, frame) for side in (self.outcome, self.covariates)]
        if matrices[0].shape[1] != 1:
            raise ValueError(f"The left side of {self.text!r} must be one numeric column.")
        row_by_row = all(
            np.allclose(self._matrix(m.model_spec, frame.iloc[rows]), m.iloc[rows], equal_nan=True)
            for m in matrices
            for rows in (slice(-1, None), slice(_TRIAL_ROWS))
        )
        levels = {name: column.cat.categories for name, column in used.items()}
        return Formula(
            self.text, matrices[0].model_spec, matrices[1].model_spec, levels, row_by_row
        )

    def check_new_rows(self) -> None:
        """Raise if they could not be coded like the first."""
        if not self.row_by_row:
            raise ValueError(
                f"A term of {self.text!r} depends on the other rows, so it would mean something "
                "else for new ones. Use center() or scale(), which remember the first rows."
            )

    def response(self, data: Any) -> np.ndarray:
        """(rows,)."""
        return self._coded(self.outcome, self._outcome(data))[:, 0]

    def design(self, data: Any, wanted: Any = True) -> np.ndarray:
        """(rows, coefficients). A row with a missing value, or not `wanted`, is NaN throughout."""
        frame = self._frame(self.covariates, data)
        for name in self.levels.keys() & set(frame):
            frame[name] = _at_levels(
                frame[name].where(wanted | np.zeros(len(frame), bool)), self.levels[name]
            )
        for name in frame.select_dtypes("category").columns.difference(list(self.levels)):
            frame[name] = numbers(frame[name], f"Column {name!r}, as at first,").astype(np.float64)
        return self._coded(self.covariates, frame)

    def _outcome(self, data: Any) -> pd.DataFrame:
        """Its columns are numbers, even those that are stored as categories."""
        frame = self._frame(self.outcome, data)
        for name in frame.select_dtypes("category"):
            frame[name] = numbers(frame[name], f"The outcome {name!r}").astype(np.float64)
        return frame

    def _frame(self, side: Any, data: Any) -> pd.DataFrame:
        if not is_table(data):
            raise ValueError(f"The formula {self.text!r} names columns, so it needs a table.")
        table = Table(data)
        columns = {
            name: _plain(table.column(name), name, is_category=name in self.levels)
            for name in _variables(_factors(side))
        }
        rows = None if columns else range(len(table.column(table.names[0])))
        return pd.DataFrame(columns, rows)

    def _coded(self, side: Any, frame: pd.DataFrame) -> np.ndarray:
        complete = frame.dropna()  # formulaic would code a missing category as the first
        values = np.asarray(self._matrix(side, complete), np.float64)
        whole = np.full((len(frame), values.shape[1]), np.nan)
        # What a transform cannot compute, as the log of -1, is invalid and not merely missing.
        whole[complete.index] = np.where(np.isnan(values), np.inf, values)
        return whole

    def _matrix(self, side: Any, frame: pd.DataFrame) -> Any:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        coded = frame.select_dtypes(float).filter(list(_within_c(_factors(side))))
        whole = coded.columns[((coded % 1 == 0) & (coded.abs() < 2**53)).all()]
        frame = frame.astype(dict.fromkeys(whole, np.int64))  # so that a level is 2, not 2.0
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                return side.get_model_matrix(frame, context={}, na_action="ignore")
        except DataMismatchWarning as error:
            new = re.findall(r"\{.*?\}", str(error))[:1]
            raise ValueError(f"The first rows of {self.text!r} had no level {new}.") from None
        except FormulaicError as error:
            raise ValueError(f"The formula {self.text!r} cannot be applied: {error}") from None


def _factors(side: Any) -> list[Any]:
    return [factor for term in getattr(side, "formula", side) for factor in term.factors]


def _within_c(factors: list[Any]) -> set[str]:
    matches = (_CATEGORY.fullmatch(factor.expr) for factor in factors)
    return {match[1].strip("`") for match in matches if match}


def _variables(factors: list[Any]) -> list[str]:
    """formulaic's `required_variables` misses the arguments of transforms such as center()."""
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.code import sanitize_variable_names
    from formulaic.utils.variables import get_expression_variables

    found = {factor.expr for factor in factors if factor.eval_method.value == "lookup"}
    for code in (factor.expr for factor in factors if factor.eval_method.value == "python"):
        aliases: dict[str, str] = {}
        for each in get_expression_variables(sanitize_variable_names(code, {}, aliases), {}):
            name, dot, _ = each.partition(".")
            is_tool = isinstance(TRANSFORMS.get(name), type | types.ModuleType)
            if not is_tool and (dot or "callable" not in each.roles):
                found.add(aliases.get(name, name))
        found.update(_QUOTED.findall(code))
    return sorted(found)


def _plain(column: Any, name: str, *, is_category: bool) -> Any:
    """Numbers or categories, which formulaic reads alike in every version of pandas."""
    if getattr(column, "ndim", 1) > 1:
        raise ValueError(f"Column {name!r} holds lists, which a formula cannot use; give it as x.")
    series = pd.Series(column).reset_index(drop=True)
    kind = pd.api.types.infer_dtype(series)
    if is_category or kind in ("categorical", "string", "date", "datetime", "datetime64"):
        return series.astype("category")
    return numbers(series, f"Column {name!r}").astype(np.float64)  # integers could overflow


def _at_levels(column: pd.Series, levels: pd.Index) -> pd.Categorical:
    """The column coded by the first rows' levels, however it spells them."""
    given = column.notna().to_numpy()
    codes = np.full(len(column), -1)
    own, names = pd.factorize(column[given])
    codes[given] = positions(levels, names, column.name, loose=True)[own]
    if (new := given & (codes < 0)).any():
        raise ValueError(
            f"Column {column.name!r} has the level {column[new].iloc[0]!r}, which the first rows "
            f"had not: they had {list(levels[:20])}."
        )
    return pd.Categorical.from_codes(codes, levels)


def _with_typed_levels(column: pd.Series, where: str) -> pd.Series:
    """Whole numbers, if every level is written as one; so 007 stays text."""
    levels = column.cat.categories
    if "NA" in levels:
        warn(f"{where} has NA, which counts as a category. If it means missing, empty those cells.")
    if all(isinstance(v, str) and re.fullmatch(r"0|-?[1-9]\d{0,17}", v) for v in levels):
        return column.cat.rename_categories(levels.astype(np.int64))
    return column
