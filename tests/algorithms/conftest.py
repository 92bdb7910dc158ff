import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _in_numpy_alone(compilations):
    """The algorithms meet overflows on purpose, and none of these tests may compile anything."""
    with np.errstate(all="ignore"):
        yield
    assert not compilations
