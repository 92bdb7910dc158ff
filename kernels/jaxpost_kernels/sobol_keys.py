"""JAX random keys whose random bits are Sobol points, so any sampler does quasi-Monte Carlo.

A key holds the index of a point and a tag. Splitting or folding a key changes only its tag. Each
tag visits the points in its own order and with its own digital shift, so different keys stay
independent (Owen's Latin supercube sampling), and every estimate is unbiased.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

from jaxpost_kernels.sobol import sobol
from jaxpost_kernels.streams import Shape, splitmix

_INDEX_BITS = 13
POINTS = 2**_INDEX_BITS
_DIMENSIONS = 32


def sobol_keys(replicate: Array) -> Array:
    """`POINTS` keys, which together cover the unit cube evenly. Needs 64-bit integers."""
    tag = splitmix(jnp.uint64(0), replicate.astype(jnp.uint64))
    data = jax.vmap(_pack, (0, None))(jnp.arange(POINTS, dtype=jnp.uint32), tag)
    return jax.random.wrap_key_data(data, impl=_IMPLEMENTATION)


def _pack(index: Array, tag: Array) -> Array:
    words = jnp.broadcast_arrays(index, (tag >> 32).astype(jnp.uint32), tag.astype(jnp.uint32))
    return jnp.stack(words, axis=-1)


def _hash(key: Array, purpose: int, position: Array) -> Array:
    tag = (key[1].astype(jnp.uint64) << 32) | key[2].astype(jnp.uint64)
    return splitmix(splitmix(tag, jnp.uint64(purpose)), position.astype(jnp.uint64))


def _positions(shape: Shape) -> Array:
    return jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)


def _random_bits(key: Array, width: int, shape: Shape) -> Array:
    dimension = _positions(shape)
    index, shuffle = key[0].astype(jnp.uint64), _hash(key, 0, dimension // _DIMENSIONS)
    for _ in range(4):  # each step is one-to-one on the indices
        index = (index * (shuffle | 1) + (shuffle >> 32)) % POINTS
        index, shuffle = index ^ (index >> (_INDEX_BITS // 2)), splitmix(shuffle, jnp.uint64(0))
    table = jnp.asarray((sobol(_DIMENSIONS, POINTS) * 2**32).astype(np.uint64))
    shift = _hash(key, 1, dimension)
    filling = splitmix(shift, index) >> 32
    bits = ((table[dimension % _DIMENSIONS, index] << 32) | filling) ^ shift
    return (bits >> (64 - width)).astype(f"uint{width}")


_IMPLEMENTATION = define_prng_impl(
    key_shape=(3,),
    seed=lambda seed: _pack(jnp.uint32(0), seed.astype(jnp.uint64)),
    split=lambda key, shape: _pack(key[0], _hash(key, 2, _positions(shape))),
    fold_in=lambda key, data: _pack(key[0], _hash(key, 3, jnp.asarray(data))),
    random_bits=_random_bits,
    name="jaxpost_sobol",
    tag="sobol",
)
