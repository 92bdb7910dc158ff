"""Shared wording for mistakes in a call."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


def unknown(kind: str, name: object, known: Iterable[object]) -> ValueError:
    """The error for a name that is not among the known ones, with the nearest match."""
    names = [str(item) for item in known]
    near = nearest(name, names)
    hint = "" if near is None else f" Did you mean {near!r}?"
    listed = ", ".join(map(repr, names[:_MOST_LISTED])) or "none"
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return ValueError(f"No {kind} is named {name!r}.{hint} Choices: {listed}{more}.")


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The known name that a slip of the hand most likely stands for."""
    folded = {item.strip().casefold(): item for item in known}
    near = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return folded[near[0]] if near else None
