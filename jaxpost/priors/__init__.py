"""Priors. Hyperparameters may be arrays, which broadcast against the batch axes in `fit`."""

from jaxpost.priors.conjugate import (
    Beta,
    Dirichlet,
    Gamma,
    InverseGamma,
    InverseWishart,
    MultivariateNormal,
    MultivariateNormalInverseGamma,
    Normal,
    NormalInverseGamma,
    NormalInverseWishart,
    ScaledInverseChi2,
)
from jaxpost.priors.grids import scale_choices, towards_flat
from jaxpost.priors.invariant import Power, Tilt
from jaxpost.priors.mixture import Mixture

__all__ = [
    "Beta",
    "Dirichlet",
    "Gamma",
    "InverseGamma",
    "InverseWishart",
    "Mixture",
    "MultivariateNormal",
    "MultivariateNormalInverseGamma",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Power",
    "ScaledInverseChi2",
    "Tilt",
    "scale_choices",
    "towards_flat",
]
