"""What `--model` accepts."""

import runpy
from pathlib import Path

import jaxpost as jp
from jaxpost.core.messages import unknown
from jaxpost.core.model import Model

BUILT_IN: dict[str, Model] = {
    "normal": jp.Normal(),
    "normal-variance": jp.Normal(scale="variance"),
    "bernoulli": jp.Bernoulli(),
    "binomial": jp.Binomial(),
    "geometric": jp.Geometric(),
    "negative-binomial": jp.NegativeBinomial(),
    "multinomial": jp.Multinomial(),
    "poisson": jp.Poisson(),
    "exponential": jp.Exponential(),
    "exponential-mean": jp.Exponential(parameter="mean"),
    "multivariate-normal": jp.MultivariateNormal(),
    "linear-regression": jp.LinearRegression(),
    "logistic-regression": jp.LogisticRegression(),
    "probit-regression": jp.ProbitRegression(),
    "poisson-regression": jp.PoissonRegression(),
    "gamma": jp.Gamma(),
    "beta": jp.Beta(),
    "gamma-poisson": jp.GammaPoisson(),
    "weibull": jp.Weibull(),
    "lognormal": jp.LogNormal(),
    "gumbel": jp.Gumbel(),
    "logistic": jp.Logistic(),
    "laplace": jp.Laplace(),
    "cauchy": jp.Cauchy(),
    "student-t": jp.StudentT(),
}


def load_model(name: str) -> Model:
    """A built-in model by name, or the model NAME that FILE.py defines, as FILE.py:NAME."""
    file, _, variable = name.rpartition(":")
    if not file:
        by_letters = {key.replace("-", ""): model for key, model in BUILT_IN.items()}
        letters = name.lower().replace("-", "").replace("_", "")
        if letters not in by_letters:
            raise unknown("model", name, [*BUILT_IN, "FILE.py:NAME"])
        return by_letters[letters]
    if not Path(file).is_file():
        raise ValueError(f"There is no model file {file}.")
    try:
        defined = runpy.run_path(file)
    except Exception as error:
        raise ValueError(f"Running {file} failed: {type(error).__name__}: {error}") from None
    models = {key: value for key, value in defined.items() if isinstance(value, Model)}
    if variable not in models:
        raise unknown(f"model under @jp.model in {file}", variable, models)
    return models[variable]
