"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the path's place only once it is complete and on the disk."""
    if path.exists() and not path.is_file():  # a device or a pipe, which must not be replaced
        yield path
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to write {path.name} in.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxpost-") as folder:
        draft = Path(folder, f"unfinished{path.suffix}")
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
