"""A regression's outcome and covariates from a formula, through formulaic."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxpost.data.tables import Table, is_table, numbers

_INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Formula:
    """Once it has seen a table, it codes new rows with that table's categories and centres."""

    text: str
    spec: Any
    """formulaic's `ModelSpec` of the right side, after `fitted`."""
    outcome: Any
    covariates: Any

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
        return Formula(text, None, parsed.lhs, parsed.rhs)

    @property
    def columns(self) -> list[str]:
        """That it reads."""
        return sorted({*_variables(self.outcome), *_variables(self.covariates)})

    @property
    def categorical(self) -> list[str]:
        """The columns that it names directly within C()."""
        factors = (factor.expr for term in self.covariates for factor in term.factors)
        firsts = {text[2:-1].partition(",")[0].strip("` ") for text in factors if text[:2] == "C("}
        return [name for name in self.columns if name in firsts]

    @property
    def coefficients(self) -> list[str]:
        """The name of each column of `design`."""
        return list(self.spec.column_names)

    @property
    def has_intercept(self) -> bool:
        """Then it is the first coefficient."""
        return self.coefficients[:1] == [_INTERCEPT]

    def fitted(self, data: Any) -> "Formula":
        """With the coding that these rows give."""
        return dataclasses.replace(self, spec=self._matrix(self.covariates, data)[1])

    def design(self, data: Any) -> np.ndarray:
        """(rows, coefficients). A row with a missing value is NaN throughout."""
        return self._matrix(self.spec, data)[0]

    def response(self, data: Any) -> np.ndarray:
        """(rows,)."""
        for name in _variables(self.outcome):
            numbers(Table(data).column(name), f"The outcome {name!r}")
        found = self._matrix(self.outcome, data)[0]
        if found.shape[1] != 1:
            raise ValueError(f"The left side of {self.text!r} must be one numeric column.")
        return found[:, 0]

    def _matrix(self, side: Any, data: Any) -> tuple[np.ndarray, Any]:
        import formulaic

        if not is_table(data):
            raise ValueError(f"The formula {self.text!r} names columns, so it needs a table.")
        table = Table(data)
        names = _variables(self.outcome if side is self.outcome else self.covariates)
        frame = pd.DataFrame({name: _plain(table.column(name), name) for name in names})
        frame = frame.reindex(range(len(frame) if names else len(table.column(table.names[0]))))
        complete = frame.dropna()  # so that a gap cannot spoil a mean, or pass for a first level
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", formulaic.errors.DataMismatchWarning)
                matrix = side.get_model_matrix(complete, context={}, na_action="ignore")
        except (formulaic.errors.FormulaicError, formulaic.errors.DataMismatchWarning) as error:
            raise ValueError(f"The formula {self.text!r} cannot be applied: {error}") from None
        whole = np.full((len(frame), matrix.shape[1]), np.nan)
        values = np.asarray(matrix, np.float64)
        # What a transform cannot compute, as the log of -1, is invalid and not merely missing.
        whole[complete.index] = np.where(np.isnan(values), np.inf, values)
        return whole, matrix.model_spec


def _variables(side: Any) -> list[str]:
    from formulaic.utils.variables import get_expression_variables

    found = set()
    for factor in (factor for term in side for factor in term.factors):
        if factor.eval_method.value == "lookup":
            found.add(factor.expr)
        elif factor.eval_method.value == "python":
            found |= _in_code(factor.expr, get_expression_variables)
    return sorted(found)


def _in_code(code: str, variables_of: Any) -> set[str]:
    # `required_variables` misses the arguments of stateful transforms such as center().
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.code import sanitize_variable_names

    aliases: dict[str, str] = {}
    named = variables_of(sanitize_variable_names(code, {}, aliases), {})
    roots = {each.partition(".")[0] for each in named if "callable" not in each.roles}
    return {aliases.get(name, name) for name in roots if name not in TRANSFORMS}


def _plain(column: Any, name: str) -> Any:
    """Floats or categories, which formulaic reads alike in every version of pandas."""
    series = pd.Series(column).reset_index(drop=True)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.remove_unused_categories()
    if pd.api.types.infer_dtype(series) == "string":
        return series.astype("category")
    values = numbers(series, f"Column {name!r}")
    return values.astype(np.int64) if values.dtype.kind == "b" else values
