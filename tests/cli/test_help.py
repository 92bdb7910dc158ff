"""The help reads as it was written, and its examples can be pasted into a shell."""

import importlib.metadata
import re
import subprocess

import pytest
import typer

import jaxpost as jp
from jaxpost.benchmark import machine
from jaxpost.cli.main import app, main

pytestmark = pytest.mark.portability


def commands(command, path=()):
    yield " ".join(path), command
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, (*path, name))


COMMANDS = dict(commands(typer.main.get_command(app)))


@pytest.fixture
def output(capsys):
    def output(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        assert stopped.value.code == 0
        return capsys.readouterr().out

    return output


def words(text):
    return " ".join(text.replace("\b", "").split())


@pytest.mark.parametrize("width", ["30", "200"])
@pytest.mark.parametrize("name", COMMANDS)
def test_every_text_reads_as_written(name, width, output, monkeypatch):
    monkeypatch.setenv("COLUMNS", width)
    shown, command = words(output(f"{name} --help")), COMMANDS[name]
    for text in [command.help, *(option.help or "" for option in command.params)]:
        assert words(text) in shown
    assert "..." not in shown.partition("Commands:")[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_an_example_pasted_into_a_shell_is_one_valid_command(name, output, tmp_path):
    example = re.search(r"Example:\n(.*?)\n\n", output(f"{name} --help"), re.S)[1]
    script = f"jaxpost() {{ printf '%s\\n' \"$@\"; }}\n{example}"
    shell = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert (shell.returncode, shell.stderr, list(tmp_path.iterdir())) == (0, "", [])
    arguments, path = shell.stdout.splitlines(), (name or "fit").split()
    assert arguments[: len(path)] == path
    assert COMMANDS[" ".join(path)].make_context("jaxpost", arguments[len(path) :]).args == []


def test_versions_need_nothing_to_be_installed(output, monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata.Distribution, "from_name", absent)
    assert output("--version") == f"jaxpost {jp.__version__}\n"
    assert machine.description()["versions"]["jaxpost"] == jp.__version__
