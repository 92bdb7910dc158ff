"""The part files of a Parquet folder, and the columns that the names of their folders hold."""

import contextlib
import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_PARTITION_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.date32())
_TIME_TYPES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_TIMESTAMP = r"^\d{4}-\d\d-\d\d[ T]\d\d:"


def parts_of(folder: Path) -> list[Path]:
    """The data files at any depth, with part 2 before part 10."""
    from pyarrow import dataset

    for log, system in _TABLE_LOGS.items():
        if (folder / log).exists():
            raise ValueError(
                f"It is a {system} table, whose files also hold rows that were deleted or "
                "replaced. Export it as plain Parquet."
            )
    # With a schema, Arrow opens no file. Its own rule for _ would skip a partition, as _day=1.
    listing = dataset.dataset(folder, pa.schema([]), "parquet", ignore_prefixes=["."])
    paths = [Path(name).relative_to(folder) for name in listing.files]
    paths = [p for p in paths if not any(s[0] == "_" and "=" not in s for s in p.parts)]
    if not paths:
        raise ValueError("It is a folder with no Parquet files.")
    return [folder / path for path in sorted(paths, key=_numbers_by_value)]


def partitions(folder: Path, parts: Sequence[Path]) -> dict[str, pa.Array]:
    """By column, the text that a folder such as year=2020 gives each part; null if none does."""
    from pyarrow import dataset

    paths = [part.relative_to(folder) for part in parts]
    segments = (segment for path in paths for segment in path.parent.parts if "=" in segment)
    names = dict.fromkeys(urllib.parse.unquote(segment.partition("=")[0]) for segment in segments)
    # Arrow's own inference would read both 007 and 7 as the integer 7.
    hive = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    keys = [dataset.get_partition_keys(hive.parse(f"/{path.as_posix()}")) for path in paths]
    return {name: pa.array([own.get(name) for own in keys], pa.string()) for name in names}


def with_type(text: pa.Array) -> pa.Array:
    """A partition's values as numbers, booleans or dates, if that is just how those are written."""
    written = pc.replace_substring_regex(pc.utf8_lower(text), r"\.0$", "")
    has_times = pc.all(pc.match_substring_regex(text, _TIMESTAMP)).as_py()
    for kind in _TIME_TYPES if has_times else _PARTITION_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            typed = text.cast(kind)
            by_python = [None if v is None else str(v) for v in typed.to_pylist()]  # as 1e-05
            is_plain = typed.cast(pa.string()).equals(written) or by_python == text.to_pylist()
            if (has_times or is_plain) and len(typed.unique()) == len(text.unique()):
                return typed
    return text


def _numbers_by_value(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], str(path)
