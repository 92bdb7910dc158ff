import dataclasses
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxpost as jp
from jaxpost.batch import devices
from tests.support import spread
from tests.support.checks import close

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def on_one_device():
    return spread.answers("cpu:0")


def assert_same(found, wanted):
    for name, values in wanted.items():
        np.testing.assert_array_equal(found[name], values, name)


@pytest.mark.portability
def test_several_devices_give_the_numbers_and_draws_of_one(on_one_device):
    used = set()

    def observe(compiled, *arguments):
        found = compiled(*arguments)
        used.update(*(leaf.devices() for leaf in jax.tree.leaves(found)))
        return found

    every = dataclasses.replace(devices.Devices.of("cpu"), observer=observe)
    assert_same(spread.answers(every), on_one_device)
    assert len(used) == 3


def test_two_processes_agree_with_one_and_a_lost_one_is_an_error(on_one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tests.support.spread"]
    processes = [
        subprocess.Popen([*command, n, str(port), tmp_path], cwd=ROOT, stderr=subprocess.PIPE)
        for n in "01"
    ]
    try:
        errors = [each.communicate(timeout=240)[1].decode() for each in processes]
    finally:
        for each in processes:
            each.kill()
    assert processes[1].returncode == 9, errors[1]
    assert processes[0].returncode
    assert "Another process of this run was lost" in errors[0]
    with np.load(tmp_path / "0.npz") as first, np.load(tmp_path / "1.npz") as second:
        assert_same(first, on_one_device)
        assert_same(second, first)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_draws_can_stay_on_the_device(dtype):
    post = jp.fit(jp.Multinomial(), y=np.arange(60).reshape(2, 5, 2, 3))
    kept, fetched = (post.sample(4100, 3, dtype=dtype, on_device=on)["p"] for on in (True, False))
    assert isinstance(kept, jax.Array)
    assert kept.dtype == dtype
    np.testing.assert_array_equal(kept, fetched)


def test_a_result_goes_on_computing_on_its_device():
    chosen = jax.devices("cpu")[2]
    post = jp.fit(jp.Poisson(), y=[3, 4], device=chosen)
    assert post.sample(5, 0, on_device=True)["rate"].devices() == {chosen}


@pytest.mark.parametrize(
    ("device", "message"), [("tpu", "finds no TPU"), ("cpu:7", "has 3"), ("gpuu", "mean 'gpu'")]
)
def test_a_device_that_is_not_there(device, message):
    with pytest.raises(ValueError, match=message):
        jp.fit(jp.Poisson(), y=[1], device=device)


def test_asking_for_a_gpu():
    if jax.default_backend() == "gpu":
        close(jp.fit(jp.Poisson(), y=[1], device="gpu").mean()["rate"], 1.5)
        return
    with pytest.raises(ValueError, match=r"no GPU here.*jaxpost\[cuda\]"):
        jp.fit(jp.Poisson(), y=[1], device="gpu")


@pytest.mark.parametrize(("free_gib", "elements"), [(0, 2**14), (4, 2**18), (70, 2**22)])
def test_chunks_fit_the_free_memory(free_gib, elements):
    account = {"bytes_limit": 80 * 2**30, "bytes_in_use": (80 - free_gib) * 2**30}
    card = type("Card", (), {"memory_stats": lambda _: account})()
    assert devices.Devices((card,), accelerated=True).chunk_elements == elements


def test_a_result_beyond_memory_is_refused_with_its_size_and_the_way_round():
    post = jp.fit(jp.Poisson(), y=np.ones((10**6, 1)))
    with pytest.raises(MemoryError, match=r"7,451 GiB.*post\[:1000\]"):
        post.sample(10**6)
