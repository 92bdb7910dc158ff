"""Settings of a two-arm study that differ between the arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class ByArm:
    """A value for each arm, by the arm's name."""

    values: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"by_arm({', '.join(f'{arm}={value!r}' for arm, value in self.values.items())})"


def by_arm(**values: Any) -> ByArm:
    """A prior, an `n` or an input of `operating_characteristics` with a value for each arm.

    The names are the `arms` of the decision.

    >>> import jaxpost as jp
    >>> rule = jp.Decision("p", above=0, arms=("A", "B"))
    >>> jp.operating_characteristics(
    ...     jp.Binomial(), truth={"p": (0.3, 0.5)}, n=1, trials=jp.by_arm(A=30, B=60), decision=rule
    ... ).probability.round(3).item()
    0.457
    """
    return ByArm(values)


def for_each_arm(value: Any, arms: Sequence[Any] | None) -> list[Any]:
    """The value for each of the arms, or for the one group of a study without arms."""
    if not isinstance(value, ByArm):
        return [value] * (1 if arms is None else len(arms))
    if arms is None:
        raise ValueError(f"{value} needs a Decision between two arms, as in arms=('A', 'B').")
    if set(value.values) != set(map(str, arms)):
        raise ValueError(f"{value} must name the arms of the Decision, {tuple(arms)!r}.")
    return [value.values[str(arm)] for arm in arms]


def check_not_by_arm(arms: Sequence[Any], n: Any, known: Mapping[str, Any], priors: Any) -> None:
    """Raise for what looks like a value for each arm, but would be read as something else."""

    def written(first: Any, second: Any) -> str:
        names = arms if all(str(arm).isidentifier() for arm in arms) else "AB"
        return f"jp.by_arm({names[0]}={first}, {names[1]}={second})"

    if isinstance(n, tuple) and len(n) == 2:
        raise ValueError(
            f"n={n} could be the sizes of the two arms, or two sizes to study. "
            f"Write n={written(*n)} for the first, and n={list(n)} for the second."
        )
    rows_are_given = not isinstance(n, ByArm) and np.array_equal(np.ravel(n), [2])
    for name, value in known.items():
        if not isinstance(value, ByArm) and np.shape(value) == (2,) and not rows_are_given:
            raise ValueError(
                f"{name} has two values, which could be those of the two arms, or of two rows in "
                f"each. Write {name}={written(*np.asarray(value))} for the first, and add n=2 for "
                "the second."
            )
    if isinstance(priors, Mapping) and are_arms(priors, arms):
        raise ValueError(
            "The keys of `priors` label separate studies, each with one prior on both arms, but "
            f"here they are the arms. For a prior on each arm, write priors={written('…', '…')}."
        )


def are_arms(labels: Any, arms: Sequence[Any]) -> bool:
    """Whether the labels of some priors are the names of the arms."""
    return {str(label).casefold() for label in labels} == {str(arm).casefold() for arm in arms}
