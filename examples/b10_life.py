"""Censored Weibull fits for 200 ragged lots, with the age by which a tenth of each fails."""

import jax.numpy as jnp

import jaxpost as jp

post = jp.fit(jp.Weibull(), "lots.csv", y="hours", event="failed", by="lot")
b10 = post.derive(b10=lambda shape, scale: scale * (-jnp.log(0.9)) ** (1 / shape))
b10.save("b10.csv")
b10.plot().savefig("b10.png")
