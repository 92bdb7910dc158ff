"""The main job: Jeffreys priors, exact posteriors and joint draws for 10,000 datasets."""

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxpost as jp

random = np.random.default_rng(0)
batches = np.repeat(np.arange(10_000), random.integers(3, 40, 10_000))
table = pd.DataFrame({"batch": batches, "weight": random.normal(50 + batches % 7, 2)})

post = jp.fit(jp.Normal(), table, y="weight", by="batch")
print(post, post.summary().head(6), sep="\n")
print("P(mu > 52) in the first batches:", post.prob("mu", above=52)[:4].round(3))
print("Joint draws:", {name: draws.shape for name, draws in post.sample(1000, seed=0).items()})


@jp.model(support=jp.positive, shape=jp.positive, scale=jp.positive)
def weibull(y, shape, scale):
    z = shape * jnp.log(y / scale)
    return jnp.log(shape / y) + z - jnp.exp(z)


point = {"shape": 2.0, "scale": 1.0}
print("Weibull information:", jp.fisher(weibull, point).matrix.round(5).tolist())
print("Its log Jeffreys prior:", jp.jeffreys(weibull).log_prob(point).round(5))
