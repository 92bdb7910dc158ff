"""The verdict on whether a prior has finite mass."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Propriety:
    """The verdict on a prior's total mass."""

    verdict: Literal["proper", "improper", "undetermined"]
    reason: str
    log_normaliser: float = np.nan
    """log ∫ exp(log_prob): inf for an improper prior, and NaN if undetermined."""
    error: float = np.nan
    """The estimated error of `log_normaliser`."""
