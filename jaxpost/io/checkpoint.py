"""A folder that keeps the finished pieces of a long study, so that a killed run can resume."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxpost.core.fingerprint import fingerprint, revisions
from jaxpost.core.trees import Tree
from jaxpost.io.replacing import replacing

FORMAT = 1
_MANIFEST = "study.json"

Folder = str | os.PathLike[str] | None


class Checkpoint:
    """The pieces of one study. Without a folder it keeps nothing.

    The manifest describes the study as the user wrote it, and another study is refused. A piece's
    name also depends on the programs that were traced, and on the fixes that bear on the study. So
    a piece that one of those would change is not found, and is computed again.
    """

    def __init__(self, folder: Folder, study: Mapping[str, Any]) -> None:
        """`study` has everything that the pieces depend on, under names that a user knows."""
        self._folder = None if folder is None else Path(folder)
        if self._folder is None:
            return
        digests = {name: fingerprint(value) for name, value in study.items()}
        self._revisions = sorted(set(map(fingerprint, revisions(dict(study)))))
        manifest = self._folder / _MANIFEST
        if not self._folder.is_file():
            self._folder.mkdir(parents=True, exist_ok=True)
        # In this order, since another process of the run may be writing the manifest just now.
        taken = self._folder.is_file() or any(p.name[0] != "." for p in self._folder.iterdir())
        if manifest.exists():
            self._check(manifest, digests)
            return
        if taken:
            raise ValueError(f"The checkpoint {folder} must be a new or an empty folder.")
        with replacing(manifest) as draft:
            draft.write_text(json.dumps({"format": FORMAT, "study": digests}, indent=1))

    def __bool__(self) -> bool:
        return self._folder is not None

    def piece(self, key: Any, compute: Callable[[], Tree]) -> Tree:
        """The piece of this key, computed unless it is kept: dicts and tuples of arrays."""
        if self._folder is None:
            return compute()
        name = fingerprint(key, *self._revisions)
        path = self._folder / f"{name[:32]}.npz"
        if path.exists():
            with np.load(path) as kept:
                return _rebuilt(json.loads(kept["outline"].item()), kept)
        piece, arrays = compute(), dict[str, Any]()
        outline = json.dumps(_outline(piece, arrays))
        with replacing(path) as draft:
            np.savez(draft, outline=outline, **arrays)
        return piece

    def _check(self, manifest: Path, digests: dict[str, str]) -> None:
        try:
            kept = json.loads(manifest.read_text())["study"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{self._folder} is not a checkpoint of jaxpost's.") from None
        if changed := [name for name in digests if kept.get(name) != digests[name]]:
            raise ValueError(
                f"The checkpoint {self._folder} is of another study; these changed: "
                f"{', '.join(changed)}. Restore them to resume, or name a new folder."
            )


def _outline(tree: Tree, arrays: dict[str, Any]) -> Any:
    """The tree with names for its arrays. A pickle would run code when it is read."""
    if isinstance(tree, Mapping):
        return {name: _outline(value, arrays) for name, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_outline(value, arrays) for value in tree]
    arrays[name := f"array_{len(arrays)}"] = tree
    return name


def _rebuilt(outline: Any, arrays: Mapping[str, np.ndarray]) -> Tree:
    if isinstance(outline, dict):
        return {name: _rebuilt(value, arrays) for name, value in outline.items()}
    if isinstance(outline, list):
        return tuple(_rebuilt(value, arrays) for value in outline)
    return arrays[outline][()]
