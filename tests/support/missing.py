"""A pytest plugin that skips a test which needs a package that is not installed, and names it.

It is for machines on which nothing can be installed. Elsewhere a missing package is a failure.
"""

import importlib.util

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if not package or importlib.util.find_spec(package):
            raise
        pytest.skip(f"{package} is not installed")


pytest_runtest_setup = pytest_runtest_call
