"""Shared wording for mistakes in a call."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


def unknown(kind: str, name: object, known: Iterable[object]) -> ValueError:
    """The error for a name that is not among the known ones, with the nearest match."""
    names = [str(item) for item in known]
    folded = {item.strip().casefold(): item for item in names}
    near = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    listed = ", ".join(map(repr, names[:_MOST_LISTED])) or "none"
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return ValueError(f"No {kind} is named {name!r}.{hint} Choices: {listed}{more}.")
