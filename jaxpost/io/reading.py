"""Reading a CSV file without retyping or dropping anything silently."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxpost.core.messages import unknown

_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A"]
_OTHER_FORMATS = (".parquet", ".xlsx", ".xls", ".zip", ".gz", ".xz", ".bz2", ".zst")


def column_names(path: Path) -> list[str]:
    """The names in the file's header, without the spaces around them."""
    header = _read(path, header=None, nrows=1, dtype=str, na_filter=False)
    return [name.strip() for name in header.iloc[0]]


def read_table(path: Path, numeric: Sequence[str], labels: Sequence[str]) -> dict[str, pd.Series]:
    """The named columns of a comma-separated UTF-8 file. Labels such as NA or 007 stay text."""
    names = column_names(path)
    for name in (*numeric, *labels):
        if name not in names:
            hint = " The first line must be the header, with commas between the names."
            raise ValueError(f"{unknown('column', name, names)}{hint if len(names) == 1 else ''}")
        if names.count(name) > 1:
            raise ValueError(f"{path} has more than one column named {name!r}; rename one.")
    numbers = [names.index(name) for name in numeric if name not in labels]
    frame = _read(
        path,
        header=0,
        names=range(len(names)),
        dtype={i: str for i in range(len(names)) if i not in numbers},
        keep_default_na=False,
        na_values=dict.fromkeys(numbers, _MISSING),
        low_memory=False,
    )
    if labels:  # a row of nothing but commas would otherwise become a dataset of its own
        frame = frame[~(frame.isna() | (frame == "")).all(axis=1)]
    if frame.empty:
        raise ValueError(f"{path} has a header but no rows.")
    table = {name: _in_natural_order(frame[names.index(name)]) for name in labels}
    return table | {name: _numbers(frame[names.index(name)], name) for name in numeric}


def _read(path: Path, **options: Any) -> pd.DataFrame:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"Only plain CSV files are read, and {path} is a {path.suffix} file.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file. Save piped data to a file first.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return pd.read_csv(
                path, index_col=False, skipinitialspace=True, compression=None, **options
            )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except pd.errors.EmptyDataError:
        raise ValueError(f"{path} is empty.") from None
    except pd.errors.ParserWarning:
        raise ValueError(f"{path} has rows with more fields than its header has names.") from None
    except pd.errors.ParserError as error:
        raise ValueError(f"{path} is not a well-formed CSV file. {error}") from None


def _numbers(column: pd.Series, name: str) -> pd.Series:
    if column.dtype.kind in "fiub":
        return column
    text = column.astype("string").str.strip()
    text = text.mask(text.isin(_MISSING)).replace({"True": "1", "False": "0"})
    values = pd.to_numeric(text, errors="coerce")
    if (unread := values.isna() & text.notna()).any():
        row = unread.idxmax()
        raise ValueError(f"Column {name!r}, data row {row + 1}: {text[row]!r} is not a number.")
    return values.astype("float64")


def _in_natural_order(column: pd.Series) -> pd.Series:
    """Trimmed labels, which sort as numbers if they all are numbers. A blank one is missing."""
    labels = column.str.strip().replace("", None).astype("category")
    names = labels.cat.categories.sort_values()
    values = pd.to_numeric(names, errors="coerce")
    order = names if values.isna().any() else names[values.argsort(kind="stable")]
    return labels.cat.reorder_categories(order, ordered=True)
