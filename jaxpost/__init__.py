"""Jeffreys priors and posteriors for thousands to millions of datasets at once, on JAX."""

from jaxpost import plots, priors
from jaxpost.core.domains import (
    choices,
    counts,
    covariance,
    integers,
    interval,
    positive,
    real,
    simplex,
    unit,
    vector,
)
from jaxpost.core.model import Model
from jaxpost.core.status import JaxpostWarning, Status
from jaxpost.data.reading import each_row
from jaxpost.families.binomial import Bernoulli, Binomial, Geometric, NegativeBinomial
from jaxpost.families.extremes import Gumbel, Weibull
from jaxpost.families.glm import LogisticRegression, PoissonRegression, ProbitRegression
from jaxpost.families.linear_regression import LinearRegression
from jaxpost.families.multinomial import Multinomial
from jaxpost.families.multivariate_normal import MultivariateNormal
from jaxpost.families.normal import LogNormal, Normal
from jaxpost.families.rates import Exponential, Poisson
from jaxpost.families.shapes import Beta, Gamma, GammaPoisson
from jaxpost.families.student_t import StudentT
from jaxpost.families.symmetric import Cauchy, Laplace, Logistic
from jaxpost.fitting import fit
from jaxpost.information.fisher import Information, fisher
from jaxpost.information.observed import observed_information
from jaxpost.information.pivots import location_scale
from jaxpost.io.file import File
from jaxpost.models.censoring import censored, truncated
from jaxpost.models.custom import model
from jaxpost.models.reparameterised import check_invariance, reparameterise
from jaxpost.priors.bound import Prior, independence, jeffreys, prior, reference
from jaxpost.results.posterior import Posterior
from jaxpost.studies.arms import contrast
from jaxpost.studies.by_arm import by_arm
from jaxpost.studies.calibrating import calibration
from jaxpost.studies.decision import Decision
from jaxpost.studies.local import sensitivity
from jaxpost.studies.repeated import coverage, operating_characteristics
from jaxpost.studies.sweeps import Sweep, sweep
from jaxpost.studies.tipping import tipping_points
from jaxpost.version import __version__ as __version__

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Cauchy",
    "Decision",
    "Exponential",
    "File",
    "Gamma",
    "GammaPoisson",
    "Geometric",
    "Gumbel",
    "Information",
    "JaxpostWarning",
    "Laplace",
    "LinearRegression",
    "LogNormal",
    "Logistic",
    "LogisticRegression",
    "Model",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "PoissonRegression",
    "Posterior",
    "Prior",
    "ProbitRegression",
    "Status",
    "StudentT",
    "Sweep",
    "Weibull",
    "by_arm",
    "calibration",
    "censored",
    "check_invariance",
    "choices",
    "contrast",
    "counts",
    "covariance",
    "coverage",
    "each_row",
    "fisher",
    "fit",
    "independence",
    "integers",
    "interval",
    "jeffreys",
    "location_scale",
    "model",
    "observed_information",
    "operating_characteristics",
    "plots",
    "positive",
    "prior",
    "priors",
    "real",
    "reference",
    "reparameterise",
    "sensitivity",
    "simplex",
    "sweep",
    "tipping_points",
    "truncated",
    "unit",
    "vector",
]
