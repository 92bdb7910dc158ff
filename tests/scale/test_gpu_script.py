"""`scripts/gpu.sh`, with stand-ins for the work of its stages."""

import os
import subprocess
import sys

import pytest

from bench import stages


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OUT", str(tmp_path))
    monkeypatch.setattr(stages, "_probe", lambda *_: (2, "a device"))
    return lambda *arguments: (stages.main(list(arguments)), capsys.readouterr().out)


def test_without_a_gpu_it_says_so_in_one_line(tmp_path):
    environment = os.environ | {"PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"}
    script = stages.ROOT / "scripts/gpu.sh"
    ended = subprocess.run([script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (2, "", 1)
    assert "finds no GPU here" in ended.stderr


def test_a_stage_that_fails_hangs_or_lacks_its_peer_does_not_stop_the_rest(
    run, monkeypatch, tmp_path
):
    listed = [
        stages.Stage("draws", "exit 3", 1, 0.5),
        stages.Stage("custom", "sleep 600", 1, 1e-4),
        stages.Stage("nuts", "exit 0", 1, 0.5, peer="no_such_package"),
        stages.Stage("studies", "echo a figure", 1, 0.5),
    ]
    monkeypatch.setattr(stages, "STAGES", listed)
    monkeypatch.setattr(stages, "_measuring", lambda stage, _: ["sh", "-c", stage.rows])
    code, out = run(*(stage.name for stage in listed))
    assert code == 1
    assert out.splitlines()[-4:] == [
        "draws: FAILED with code 3",
        "custom: OUT OF TIME after 0 s",
        "nuts: skipped, since no_such_package is not installed",
        "studies: done",
    ]
    assert "a figure" in out
    assert "a figure" in (tmp_path / "figures.log").read_text()


def test_only_a_test_that_lacks_a_whole_package_is_skipped(run, tmp_path):
    (tmp_path / "test_two.py").write_text(
        "def test_absent():\n    import no_such_package\n"
        "def test_mistaken():\n    import json.no_such_module\n"
    )
    code, out = run("tests", "--tests", str(tmp_path / "test_two.py"))
    assert code == 1
    assert "no_such_package is not installed" in out
    assert "1 failed, 1 skipped" in out
