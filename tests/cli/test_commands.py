import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxpost.cli.main import main
from tests.support import models, shared
from tests.support.checks import close

CLEAN = "g,y,n,x\n007,1,5,0.5\n007,2,5,1\n007,4,5,3\nNA,3,5,1\nNA,4,6,2\nNA,1,4,0\n"
NORMAL = "fit data.csv --model normal --y y --by g"
INSTALLED = Path(sys.executable).with_name("jaxpost")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, content=CLEAN):
        Path("data.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return run


def parsed(text):
    return pd.read_csv(io.StringIO(text), dtype={"g": str}, keep_default_na=False, na_values=[""])


@pytest.mark.portability
@pytest.mark.skipif(not INSTALLED.exists(), reason="jaxpost is not installed")
def test_installed_command_on_real_data():
    command = [INSTALLED, "fit", shared.path("data/newcomb.csv")]
    output = subprocess.run(
        [*command, "--model", "normal", "--y", "y"], capture_output=True, text=True, check=True
    )
    close(
        parsed(output.stdout).loc[0, ["lower", "upper"]].astype(float), [23.5706, 28.8537], 0, 1e-4
    )


@pytest.mark.parametrize(
    ("options", "means"),
    [
        ("--model binomial --y y --trials n --by g", [7.5 / 16, 8.5 / 16]),
        ("--model binomial --y y --trials 10 --prior flat", [16 / 62]),
        ("--model poisson --y y --exposure n", [15.5 / 30]),
        ("--model negative-binomial --y y --successes 2", [12 / 27.5]),
        ("--model multinomial --y y,n", [15.5 / 46, 30.5 / 46]),
        ("--model normal --y y --set sigma=2 --each-row", [1, 2, 4, 3, 4, 1]),
        ("--model linear-regression --y y --x x --no-intercept --set sigma=1", [25.5 / 15.25]),
    ],
)
def test_models_and_inputs(run, options, means):
    code, out, _ = run(f"fit data.csv {options}")
    assert code == 0
    close(parsed(out)["mean"], means)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,,\n",
    ],
    ids=["byte-order mark", "CRLF", "spaces", "blank lines", "empty rows"],
)
def test_files_as_people_save_them(run, content):
    out = run(NORMAL, content)[1]
    assert out == run(NORMAL)[1]
    assert parsed(out).g.tolist() == ["007", "007", "NA", "NA"]


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        ("fit none.csv --model normal --y y", CLEAN, "none.csv"),
        ("fit data.csv --model normal --y yy", CLEAN, "Did you mean 'y'"),
        ("fit data.csv --model norml --y y", CLEAN, "Did you mean 'normal'"),
        ("fit data.csv --model binomial --y y", CLEAN, "trials"),
        (f"{NORMAL} --prior jefreys", CLEAN, "Did you mean 'jeffreys'"),
        (f"{NORMAL} -o data.csv", CLEAN, "is an input"),
        (NORMAL, CLEAN.replace("007,2", "007,two"), "Row 3, column 'y': 'two'"),
        (NORMAL, "g,y\na,1,5\na,2,5\n", "Row 2 has 3 fields"),
        (NORMAL, "g,y,y\na,1,5\n", "more than one column"),
        (NORMAL, "g,y\né,1\n".encode("latin-1"), "UTF-8"),
        (NORMAL, "g,y\n", "no rows"),
        (NORMAL, "", "empty"),
        ("prior --model none.py:model", CLEAN, "none.py"),
        ("prior --model poisson --at rate=1:2", CLEAN, "START:STOP:COUNT"),
    ],
)
def test_a_mistake_gets_one_line(run, line, content, message):
    code, out, err = run(line, content)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_output_file_keeps_labels_as_text_and_problems_are_reported(run):
    code, out, err = run(f"{NORMAL} -o out.csv", "g,y\n=1+1,1\n=1+1,2\n-3,5\n-3,\n")
    assert (code, out) == (0, "")
    assert parsed(Path("out.csv").read_text()).g.unique().tolist() == ["-3", "'=1+1"]
    assert "1 IMPROPER: too few" in err
    assert "dropped:  1" in err


def test_numeric_labels_stay_text_and_sort_as_numbers(run):
    out = run(
        "fit data.csv --model bernoulli --y y --by g",
        "g,y\n10,TRUE\n,FALSE\n7,\n007,TRUE\n2,TRUE\n",
    )[1]
    assert parsed(out).g.fillna("none").tolist() == ["2", "007", "7", "10", "none"]


def test_a_row_of_missing_values_is_counted_and_keeps_its_place(run):
    _, out, err = run(
        "fit data.csv --model binomial --y y --trials n --each-row", "y,n\n1,5\nNA,NA\n4,5\n"
    )
    close(parsed(out)["mean"], [1.5 / 6, 0.5, 4.5 / 6])
    assert "dropped:  1" in err


def test_terminal_gets_a_table_with_inert_labels(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "200")
    out = run(NORMAL, "g,y\n[red]\x1b[2J,1\n[red]\x1b[2J,2\n")[1]
    assert "─" in out
    assert "[red]\\x1b[2J" in out


def test_prior_tabulates_a_users_model(run):
    code, out, _ = run(
        f"prior --model {models.__file__}:weibull --at shape=2 --at scale=1:100:3:log"
    )
    table = parsed(out)
    assert code == 0
    close(table["J[scale,scale]"], [4, 0.04, 0.0004], 1e-6)
    close(table.log_prior, np.log(np.pi / np.sqrt(6) / table.scale), 1e-6)
    assert (table.status == "OK").all()


def test_prior_takes_inputs_from_a_file(run):
    table = parsed(run("prior --model poisson --set exposure=n --data data.csv")[1])
    close(table["J[rate,rate]"], 30 / np.array([0.5, 1, 2]), 1e-6)


def test_censored_fit(run):
    content = "t,failed,cut\n1,1,\n2,1,5\n5,0,5\n"
    code, output, notes = run(
        "fit data.csv --model exponential --y t --event failed --censor-at cut", content
    )
    assert code == 0
    assert "quadrature" in notes
    close(parsed(output).loc[0, "mean"], 2 / 8, 1e-3)


AB = "test,wins,visits\none,12,30\ntwo,9,20\n"
AB_DATA = "data.csv --model binomial --y wins --trials visits --by test --decision p>0.2"


@pytest.mark.portability
def test_study_commands(run):
    code, output, _ = run(
        f"sweep {AB_DATA} --prior flat --prior sceptic=Beta(20,80) --plot a.png", AB
    )
    assert code == 0
    assert not parsed(output).holds.any()
    line = f"tipping {AB_DATA} --prior Beta(0.2*m,0.8*m) --over m=0.5:500 --plot b.svg"
    close(parsed(run(line, AB)[1])["at"][0], 19.4679, 1e-5)
    line = "coverage --model binomial --trials 20 --truth p=0.01,0.5 --prior jeffreys --plot c.pdf"
    close(parsed(run(line)[1]).coverage[0], 0.983141, 1e-6)
    assert all(Path(name).stat().st_size > 1000 for name in ("a.png", "b.svg", "c.pdf"))


def test_a_checkpoint_is_refused_after_the_prior_has_changed(run):
    line = f"tipping {AB_DATA} --over m=0.5:500 --checkpoint kept --prior"
    assert run(f"{line} Beta(0.2*m,0.8*m)", AB) == run(f"{line} Beta(0.2*m,0.8*m)", AB)
    assert "changed: prior" in run(f"{line} Beta(0.1*m,0.8*m)", AB)[2]


@pytest.mark.parametrize("prior", ["Betta(1,2)", "Beta(1,", "open('x').read()", "Beta(m,1)"])
def test_prior_on_the_command_line_is_never_run(run, prior):
    code, _, notes = run(f"sweep {AB_DATA} --prior {prior}", AB)
    assert (code, notes.count("\n")) == (2, 1)
