"""How often a custom model's Jeffreys intervals hold the truth, for the shapes in a file."""

import jax.numpy as jnp

import jaxpost as jp


@jp.model(support=jp.positive, shape=jp.positive, scale=jp.positive)
def weibull(y, shape, scale):
    return jnp.log(shape / y) + shape * jnp.log(y / scale) - (y / scale) ** shape


truth = {**jp.File("scenarios.csv").read(["shape"]), "scale": 1.0}
table = jp.coverage(weibull, truth=truth, n=10, priors="jeffreys", reps=2000, seed=0)
table.to_csv("coverage.csv", index=False)
jp.plots.coverage(table).savefig("coverage.png")
