"""Numerical kernels in plain JAX: arrays in, arrays out, no branches on values.

They are written for float64 and know nothing of models, datasets or devices.
"""
