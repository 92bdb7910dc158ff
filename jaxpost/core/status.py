"""Whether there is an answer, and if not, why and what to do about it."""

import functools
import inspect
import os
import warnings
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost_kernels.arrays import xp

PACKAGE = str(Path(__file__).parents[1]) + os.sep


class Status(StrEnum):
    """The verdict on one dataset or one parameter point. It compares equal to its own name."""

    OK = "OK"
    INVALID_DATA = "INVALID_DATA"
    IMPROPER = "IMPROPER"
    UNDETERMINED = "UNDETERMINED"
    NOT_REGULAR = "NOT_REGULAR"
    SINGULAR = "SINGULAR"
    INACCURATE = "INACCURATE"


class JaxpostWarning(UserWarning):
    """Some datasets, or parameter points, of a call have no trustworthy answer."""


class Cause(IntEnum):
    """The reason behind a status, as the small integer that travels through compiled code."""

    status: Status
    text: str
    remedy: str

    def __new__(cls, status: str, text: str = "", remedy: str = "") -> "Cause":
        """Number the causes in order of appearance."""
        member = int.__new__(cls, len(cls.__members__))
        member._value_ = int(member)
        member.status, member.text, member.remedy = Status(status), text, remedy
        return member

    @property
    def explanation(self) -> str:
        """The cause and its remedy, as two sentences."""
        return f"{self.text[:1].upper()}{self.text[1:]}. {self.remedy}" if self.text else ""

    NONE = ("OK", "", "")

    INFINITE_VALUE = ("INVALID_DATA", "a value is infinite", "Correct it, or mark it as missing.")
    INVALID_INPUT = (
        "INVALID_DATA",
        "a known input or a fixed parameter is outside its domain",
        "Trials are whole and not negative, exposures not negative, and a known sigma positive.",
    )
    NOT_A_COUNT = (
        "INVALID_DATA",
        "a count is negative or not a whole number",
        "Correct it, or choose a model for continuous outcomes.",
    )
    COUNT_TOO_LARGE = (
        "INVALID_DATA",
        "a count exceeds its maximum: more successes than trials, or events without exposure",
        "Correct the row, and check that the columns are not swapped.",
    )
    WRONG_TOTAL = (
        "INVALID_DATA",
        "the counts of a row do not add up to its trials",
        "Correct the row, or leave `trials` out.",
    )
    OUTSIDE_SUPPORT = (
        "INVALID_DATA",
        "an outcome is outside the model's support",
        "Correct it, or choose a model that allows it.",
    )
    OUT_OF_RANGE = (
        "INVALID_DATA",
        "the values are too large or too small for their sums and squares to fit a float64",
        "Change their unit, so that they lie between 1e-140 and 1e140.",
    )

    NO_CUT_OFF = (
        "INVALID_DATA",
        "a unit's cut-off is missing, and this prior depends on the cut-off of every unit",
        "Fill it in (inf for a unit that had none), or use the default prior.",
    )
    INCONSISTENT_EVENT = (
        "INVALID_DATA",
        "an event flag is not 0 or 1, or marks a failure after its unit's cut-off",
        "Use 1 for a failure that was seen, and 0 for a unit that was censored.",
    )

    TOO_FEW = (
        "IMPROPER",
        "too few observations for this improper prior",
        "Add observations, fix a parameter, or use a proper prior.",
    )
    NO_SPREAD = (
        "IMPROPER",
        "the values have no spread, so the posterior piles up at a scale of zero",
        "Use a proper prior on the scale, or fix it.",
    )
    EMPTY_COUNT = (
        "IMPROPER",
        "one kind of outcome was never seen, and the prior has infinite mass at that boundary",
        "Use a prior whose shape parameters are all positive.",
    )
    NO_EXPOSURE = (
        "IMPROPER",
        "the total exposure or time is zero, so nothing bounds the rate",
        "Add observations, or use a proper prior.",
    )
    RANK_DEFICIENT = (
        "IMPROPER",
        "the columns are collinear (rank-deficient) to working precision",
        "Drop a redundant column, add rows, or use a proper prior.",
    )
    EXACT_FIT = (
        "IMPROPER",
        "the fit is exact, so the posterior piles up at sigma = 0",
        "Use a proper prior on the variance, or fix sigma.",
    )

    TIES = (
        "IMPROPER",
        "so many values are tied that the posterior piles up at a scale of zero",
        "Model the rounding with jp.censored(edges=...), or use a proper prior on the scale.",
    )
    SEPARATED = (
        "IMPROPER",
        "the outcomes are separated by the covariates, so the likelihood has no maximum",
        "Use Jeffreys' prior, which is the default, or a proper one.",
    )
    ALWAYS_IMPROPER = (
        "IMPROPER",
        "this prior gives this model an improper posterior whatever the data",
        "Use the default prior, or a proper one.",
    )
    ENDLESS_TAIL = (
        "IMPROPER",
        "far out along a tail or a ridge, the posterior's mass does not fall off",
        "Use a proper prior, fix a parameter, or add data that bear on it.",
    )
    NO_PEAK = (
        "IMPROPER",
        "the posterior keeps rising towards a boundary, or collapses to a spike",
        "Use a proper prior, fix a parameter, or add data that bear on it.",
    )

    UNCLEAR_TAIL = (
        "UNDETERMINED",
        "a tail is barely falling, or could not be followed far enough to tell",
        "Use a proper prior, and compute the log-density in logs throughout.",
    )
    SOARING_PRIOR = (
        "UNDETERMINED",
        "the prior grows faster than any power where it can no longer be computed",
        "Bound that parameter, or use a proper prior on it.",
    )
    LOST = (
        "UNDETERMINED",
        "the search found no peak",
        "Check that the data identify every parameter, and centre the covariates.",
    )
    NOTHING_FINITE = (
        "UNDETERMINED",
        "the log-posterior is -inf or NaN wherever it was tried",
        "Check that the model and the prior allow these outcomes.",
    )

    INVALID_PARAMETER = (
        "INVALID_DATA",
        "a parameter is missing or outside its domain",
        "Evaluate inside the domains that the model declares.",
    )
    UNNORMALISED = (
        "NOT_REGULAR",
        "the density's total mass is not 1, or part of it is a spike that the search missed",
        "Keep every constant in the log-density, and check the declared support.",
    )
    MOVING_EDGE = (
        "NOT_REGULAR",
        "the density jumps, as at an end of its support, at a place that moves with the parameters",
        "Fisher information does not exist here. Fix that parameter, or give it another prior.",
    )
    INFINITE_INFORMATION = (
        "NOT_REGULAR",
        "the score has no finite second moment at an end of the support",
        "Restrict the parameters to where the model is regular, or use another prior.",
    )
    BIASED_SCORE = (
        "NOT_REGULAR",
        "the score's mean is not 0: a jump moves, or the gradient is wrong or lost to rounding",
        "Avoid clip, abs and where on the parameters, and differences of nearly equal terms.",
    )
    UNIDENTIFIED = (
        "SINGULAR",
        "some parameter, or combination of them, changes the distribution too little to tell",
        "Fix or remove a redundant parameter, centre the covariates, or give more rows.",
    )

    NO_MASS_FOUND = (
        "INACCURATE",
        "the log-density or its gradient is not finite anywhere that was searched",
        "Compute it in logs throughout, and check the declared support.",
    )
    UNSETTLED_INTEGRAL = (
        "INACCURATE",
        "the integral over the outcome did not reach its tolerance",
        "See `error` for its size. Rescale y, or write the density with less cancellation.",
    )
    ILL_CONDITIONED = (
        "INACCURATE",
        "the columns are so nearly collinear, or the fit so nearly exact, that rounding matters",
        "Centre the covariates, or use orthogonal polynomials.",
    )
    TOLERANCE_MISSED = (
        "INACCURATE",
        "the estimated error exceeds the tolerance",
        "See `error` for its size; a larger `tol` accepts it.",
    )
    UNDEFINED_DENSITY = (
        "INACCURATE",
        "the log-density or the prior could not be computed where the posterior has mass",
        "Compute them in logs throughout, with -inf where there is no mass.",
    )
    SEVERAL_PEAKS = (
        "INACCURATE",
        "the posterior has more separate peaks than this method can follow",
        "Constrain the parameters so that only one of them is left, as by ordering components.",
    )
    BROKEN_SYMMETRY = (
        "INACCURATE",
        "a parameter that shifts or rescales the outcome elsewhere does not do so here",
        "Use 'jeffreys', or name the blocks of the independence prior yourself.",
    )
    UNDEFINED_PRIOR = (
        "INACCURATE",
        "the prior's log-density is NaN",
        "Define it for every value of the parameters, with -inf where it has no mass.",
    )
    UNDEFINED_QUANTITY = (
        "INACCURATE",
        "the derived function is NaN on part of the posterior",
        "Define it for every value of the parameters.",
    )
    MANY_COMPONENTS = (
        "INACCURATE",
        "the prior's mixtures combine in more than 256 ways, too many to fit one by one",
        "Use fewer components, or put the mixture on fewer parameter values.",
    )
    MISSING_ARM = (
        "INVALID_DATA",
        "the experiment has no rows for one of the two arms",
        "Add those rows, or leave the experiment out.",
    )
    UNRESOLVED_CONTRAST = (
        "INACCURATE",
        "both arms have mass on values that are too close together to be told apart",
        "Use a prior with less weight at the ends of the domain.",
    )


def first_cause(*checks: tuple[Array | bool, Array | int]) -> Array:
    """The cause of the first (failed, cause) pair that holds, or `Cause.NONE`. Traceable."""
    found = np.asarray(Cause.NONE.value, np.int8)
    for failed, cause in reversed(checks):
        found = xp.where(failed, xp.asarray(cause, np.int8), found)
    return found


def has_numbers(causes: Any) -> Any:
    """Where numbers are reported: `OK`, and `INACCURATE` with its stated error. Traceable."""
    kept = np.array([cause.status in (Status.OK, Status.INACCURATE) for cause in Cause])
    return (jnp.asarray(kept) if isinstance(causes, Array) else kept)[causes]


def statuses(causes: np.ndarray) -> Any:
    """An object array of `Status`, or one `Status` for a 0-d array."""
    return np.array([cause.status for cause in Cause], dtype=object)[causes]


def tally(causes: np.ndarray) -> dict[Status, int]:
    """How many there are of each status that occurs."""
    totals = dict.fromkeys(Status, 0)
    for cause, count in zip(Cause, np.bincount(causes.ravel()), strict=False):
        totals[cause.status] += int(count)
    return {status: count for status, count in totals.items() if count}


def warn_of(causes: np.ndarray, things: str, where_to_look: str) -> None:
    """Warn once, with counts, if any status is not `OK`."""
    if bad := np.count_nonzero(causes):
        counts = ", ".join(f"{n:,} {s}" for s, n in tally(causes).items() if s != Status.OK)
        message = (
            f"{bad:,} of {causes.size:,} {things} have no reliable answer: {counts}. "
            f"In the first, {Cause(causes[causes > 0][0]).text}. {where_to_look}"
        )
        warn(message)


def warn(message: str) -> None:
    """A `JaxpostWarning` that points at the caller's line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith((PACKAGE, functools.__file__)):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, JaxpostWarning, stacklevel=level)
