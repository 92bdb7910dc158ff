import warnings

import numpy as np

import jaxpost as jp


def quietly(function, *args, **kwargs):
    """Call something that is expected to flag a dataset or a point."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jp.JaxpostWarning)
        return function(*args, **kwargs)


def close(actual, expected, rtol=1e-9, atol=0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def matrix_error(actual, expected):
    """The largest error relative to sqrt(J_ii J_jj)."""
    root = np.sqrt(np.diag(expected))
    return np.abs((actual - np.asarray(expected)) / np.outer(root, root)).max()


def within_tolerance(actual, expected, tolerance=0.01):
    """For rows of (mean, sd, median, lower, upper), in sds or in quarters of the interval."""
    actual, expected = np.atleast_2d(np.asarray(actual, float), np.asarray(expected, float))
    unit = np.where(
        np.isfinite(expected[:, 1]), expected[:, 1], np.ptp(expected[:, 3:], axis=1) / 4
    )
    np.testing.assert_allclose(actual / unit[:, None], expected / unit[:, None], 0, tolerance)


def assert_binomial(shares, probabilities, trials):
    """Each share of so many trials is within 3.5 standard errors of its probability."""
    p = np.asarray(probabilities)
    close((np.asarray(shares) - p) / np.sqrt(p * (1 - p) / trials), 0, 0, 3.5)
