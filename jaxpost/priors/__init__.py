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
from jaxpost.priors.invariant import Power, Tilt

__all__ = [
    "Beta",
    "Dirichlet",
    "Gamma",
    "InverseGamma",
    "InverseWishart",
    "MultivariateNormal",
    "MultivariateNormalInverseGamma",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "Power",
    "ScaledInverseChi2",
    "Tilt",
]
