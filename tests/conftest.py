import gc
import os

import jax
import pytest
from hypothesis import settings

from jaxpost.batch.compiling import forget_executables

os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", 3)
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


# Tracing makes millions of long-lived objects, which the collector would scan again and again.
gc.set_threshold(100_000, 50, 1000)


@pytest.fixture(autouse=True, scope="session")
def _shared_compilations(tmp_path_factory):
    """The workers, and the modules that each goes through, compile many of the same kernels."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["JAXPOST_CACHE"] = str(folder / "cache")
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True, scope="module")
def _bounded_memory():
    yield
    forget_executables()
    gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    seen = []

    def listen(event, _duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
