"""A second process starts warm, and whatever happens to the cache, the answers stay the same."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln

import jaxpost as jp
from jaxpost.batch import disk_cache
from jaxpost.batch.chunks import map_datasets
from jaxpost.batch.disk_cache import remembered
from jaxpost.inference.log_posterior import planning
from tests.support.checks import close

pytestmark = pytest.mark.portability

SCRIPT = """
import jax, jax.numpy as jnp, jaxpost as jp
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
model = jp.model(support=jp.positive, rate=jp.positive)(lambda y, rate: jnp.log(rate) - rate * y)
print(jp.fit(model, y=[1.0, 2, 4]).summary().to_csv().encode().hex())
print(sum(event.endswith("backend_compile_duration") for event in events))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(disk_cache.SETTING, str(tmp_path))
    return tmp_path / "entries"


def test_processes_share_it_and_give_the_very_same_answer(folder):
    def start(**settings):
        return subprocess.Popen(
            [sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, env=os.environ | settings
        )

    cold = [each.communicate()[0].split() for each in [start(), start()]]
    warm, off = (each.communicate()[0].split() for each in [start(), start(JAXPOST_CACHE="off")])
    assert cold[0][0] == cold[1][0] == warm[0] == off[0]
    assert int(warm[1]) == 0 < int(off[1])
    assert folder.stat().st_mode & 0o777 == 0o700


def test_a_damaged_or_misplaced_entry_is_made_again(folder):
    assert [remembered("a", lambda: 1), remembered("a", lambda: 2)] == [1, 1]
    (first,) = folder.iterdir()
    remembered("b", lambda: 3)
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-1])
    assert [remembered("a", lambda: 4), remembered("b", lambda: 5)] == [4, 5]


def test_it_is_bounded_and_keeps_what_was_used_last(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    for number, key in enumerate("abc"):
        remembered(key, lambda: bytes(1000))
        for entry in folder.iterdir():  # the clock of a file system may be coarse
            os.utime(entry, (number, min(entry.stat().st_mtime, number)))
    remembered("a", bytes)
    remembered("d", lambda: bytes(1000))
    assert len(list(folder.iterdir())) == 3
    assert [len(remembered(key, bytes)) for key in "acdb"] == [1000, 1000, 1000, 0]


def test_a_folder_that_is_shared_or_unusable_or_off_is_left_alone(folder, monkeypatch):
    remembered("a", lambda: 1)
    folder.chmod(0o777)
    assert remembered("a", lambda: 2) == 2
    for setting in (str(next(folder.iterdir())), "off"):
        monkeypatch.setenv(disk_cache.SETTING, setting)
        assert [remembered("a", lambda: 3), remembered("a", lambda: 4)] == [3, 4]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_by_default_it_is_in_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.delenv(disk_cache.SETTING)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    remembered("a", lambda: 1)
    assert len(list(tmp_path.glob("jaxpost/entries/*"))) == 1


@pytest.mark.usefixtures("folder")
def test_programs_that_read_different_arguments_are_told_apart():
    ones, twos = np.ones(3), np.full(3, 2.0)
    close(map_datasets(lambda _, a, b: a + 1, ones, twos), 2)
    close(map_datasets(lambda _, a, b: b + 1, ones, twos), 3)


@pytest.mark.usefixtures("folder")
def test_a_kept_prior_follows_the_numbers_that_the_model_reads():
    def mean(power):
        planning._kept_plan.cache_clear()

        @jp.model(support=jp.counts, root=jp.positive)
        def counts(y, root):
            return y * power * jnp.log(root) - root**power - gammaln(y + 1)

        return jp.fit(counts, y=[2.0]).quantile(0.5)["root"] ** power

    close([mean(1.3), mean(2.7), mean(1.3)], 2.175730, 0, 0.005)  # the median of gamma(2.5)
