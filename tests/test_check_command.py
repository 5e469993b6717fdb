"""The flags of `qqcover check`, called in this process so that they are quick."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from click.testing import CliRunner

from qqcover import InputError, check
from qqcover.cli import app
from qqcover.cli.commands import quote_for_cmd, quote_for_sh

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
FRAME = pd.DataFrame(
    {"x": X, "my y": np.exp(X + RNG.normal(size=60)), "hit": RNG.binomial(1, 0.5, 60)}
)
MODEL = "--formula", "`my y` ~ x"


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("my data.csv", index=False)

    def run_check(*flags, start=("check", "my data.csv"), as_json=True):
        arguments = [*start, *flags, "--draws", "199", *(["--json"] if as_json else [])]
        output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        return json.loads(output) if as_json else output

    return run_check


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--aspects", "trend,shape"], {"aspects": ["shape", "trend"]}),
        (["--aspects", "trend", "--aspects", "spread"], {"aspects": ["trend", "spread"]}),
        (["--family", "gamma", "--link", "log"], {"family": "gamma", "link": "log"}),
        (["--reference", "t(df=3)", "--resolution", "0"], {"reference": "t(df=3)"}),
        (["--half-normal"], {"half_normal": True}),
        (["--view", "half_normal", "--plot", "a.svg", "--no-band"], {}),
    ],
)
def test_check_flags_match_keywords(run_check, flags, options):
    expected = check(FRAME, MODEL[1], draws=199, **options)
    actual = run_check(*MODEL, *flags)
    assert [row["aspect"] for row in actual["aspects"]] == list(expected.aspects.aspect)
    assert [row["p_value"] for row in actual["aspects"]] == list(expected.aspects.p_value)
    upper = [np.inf if row["upper"] is None else row["upper"] for row in actual["points"]]
    np.testing.assert_allclose(upper, expected.points.upper)


def test_range_flag_limits_rows_of_check_and_directions(run_check):
    assert run_check(*MODEL, "--range", "A1:B21")["n"] == 20
    arguments = [
        "directions",
        "my data.csv",
        "--x",
        "x",
        "--y",
        "my y",
        "--range",
        "A1:B21",
        "--json",
    ]
    assert json.loads(CliRunner().invoke(app, arguments).stdout)["n"] == 20


@pytest.mark.parametrize("flag", ["--plot", "--posterior-plot", "--posterior-qq"])
def test_plot_flags_never_overwrite_input(run_check, tmp_path, flag):
    (tmp_path / "link.png").symlink_to("my data.csv")
    with pytest.raises(InputError, match="is an input"):
        run_check(*MODEL, flag, "link.png")


@pytest.mark.parametrize("data", [MODEL, ("--column", "my y", "--column", "x2")])
def test_suggested_commands_reproduce_listed_p_values(run_check, data):
    second = np.random.default_rng(1).lognormal(1, np.sqrt(2), 60)
    FRAME.assign(x2=second).to_csv("my data.csv", index=False)
    remedies = run_check(*data, "--suggest", "--seed", "4", "--plot", "a.png")["suggest"]
    assert "the log of the response" in [row["remedy"] for row in remedies]
    for row in remedies:
        assert "a.png" not in row["command"]
        assert run_check(start=shlex.split(row["command"])[1:])["p_value"] == row["p_value"]


def test_coverage_flag_prints_each_term(run_check):
    expected = check(FRAME, MODEL[1], draws=199).coverage().query("term == 'x'").coverage
    output = run_check(*MODEL, "--coverage", as_json=False).splitlines()
    assert output[-1].split() == ["x", *(f"{value:.3f}" for value in expected)]
    assert output[-6].startswith("Report the intervals of the method recommended")


def test_suggest_flag_lists_aic_of_checked_model(run_check):
    fit = smf.logit("hit ~ x", FRAME).fit(disp=0)
    output = run_check("--formula", "hit ~ x", "--family", "binomial", "--suggest", as_json=False)
    assert f"\nAIC = {fit.aic:.1f}.\n" in output
    assert "\nYour model passes." in output
    assert f"\n  your model as it is (AIC {fit.aic:.1f}, p" in output
    assert "AIC" not in run_check("--column", "x", as_json=False)


def test_offset_without_log_suggests_formula(run_check):
    days = np.tile(np.arange(2, 12), 6)
    counts = np.random.default_rng(1).poisson(3 * days)
    FRAME.assign(**{"trap days": days, "y": counts}).to_csv("my data.csv", index=False)
    model = "--formula", "y ~ x", "--family", "poisson", "--offset"
    second = run_check(*model, "trap days", as_json=False).splitlines()[1]
    assert second.startswith("Is the offset logged?")
    assert "offset(log(" in second
    with pytest.raises(InputError, match=r"add \+ offset\(log\(`trap days`\)\) to the formula"):
        run_check(*model, "log(`trap days`)")


def test_saturated_factor_error_names_column(run_check):
    FRAME.assign(day=[f"day {i}" for i in range(60)]).to_csv("my data.csv", index=False)
    with pytest.raises(InputError, match="'day' is read as labels, and has 60 levels"):
        run_check("--formula", "x ~ hit + day")


def test_transform_error_names_invalid_value(run_check):
    with pytest.raises(InputError, match=r"row 3 of 'x': -0\.13\d+ has no log"):
        run_check("--column", "x", "--transform", "log")


def test_view_is_validated_before_reading(command):
    process = command("check", "absent.csv", "--view", "wrom")
    assert process.returncode == 2
    assert "'worm'" in process.stderr


def test_keyboard_interrupt_exits_with_130():
    program = """
import sys, qqcover.cli
class Keyboard:
    def __getattr__(self, name):
        raise KeyboardInterrupt
sys.stdin, sys.argv = Keyboard(), ["qqcover", "check", "-"]
qqcover.cli.main()
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr.strip()) == (130, "")


@pytest.mark.parametrize(("flag", "last"), [("--json", "}\n"), ("--coverage", "hc3")])
def test_buffered_output_is_flushed_at_exit(command, tmp_path, flag, last):
    (tmp_path / "y.csv").write_text("y\n" + "\n".join(str(i * i % 17) for i in range(20)))
    arguments = "check", "y.csv", "--draws", 200, flag
    buffered, direct = (
        command(*arguments, env=os.environ | {"PYTHONUNBUFFERED": mode}).stdout
        for mode in ("", "1")
    )
    assert buffered == direct
    assert last in buffered


@pytest.mark.parametrize("data", [("--column", "y\x1b[2J"), ("--formula", "`y\x1b[2J` ~ x")])
def test_suggested_command_runs_with_control_character_in_name(run_check, data):
    FRAME.rename(columns={"my y": "y\x1b[2J"}).to_csv("my data.csv", index=False)
    lines = run_check(*data, "--suggest", as_json=False).splitlines()
    command = next(line for line in lines if line.startswith("    qqcover check"))
    assert command.isprintable()
    assert run_check(start=shlex.split(command)[1:])["n"] == 60


def test_reader_hints_are_formatted_as_flags(run_check):
    total = pd.DataFrame([FRAME.sum()])
    pd.concat([FRAME, total]).to_csv("my data.csv", index=False)
    with pytest.raises(InputError, match=r"--range A1:C61 reads 60 \+ 60 .* --all-rows reads 61"):
        run_check(*MODEL)


@pytest.mark.skipif(not shutil.which("bash"), reason="requires bash")
@pytest.mark.parametrize("argument", ["a b.csv", "it's $HOME", "é\x1b[2J'\\1.csv"])
def test_quote_for_sh_round_trips_through_bash(argument):
    quoted = quote_for_sh(argument)
    assert quoted.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {quoted}"]).decode() == argument


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\data\a.csv", r"C:\data\a.csv"),
        ("y~x+(1|g)", '"y~x+(1|g)"'),
        ('C(g, Treatment("a&b"))', '"C(g, Treatment(""a&b""))"'),
        ("my data\\", '"my data\\\\"'),
        ("y ~ x %in% g", '"y ~ x "^%in^%" g"'),
    ],
)
def test_quote_for_cmd_protects_operators(argument, expected):
    assert quote_for_cmd(argument) == expected


def test_suggested_command_uses_double_quotes_on_windows(run_check, monkeypatch):
    monkeypatch.setattr("qqcover.cli.commands.sys", SimpleNamespace(platform="win32"))
    command = run_check(*MODEL, "--suggest")["suggest"][0]["command"]
    assert command.startswith('qqcover check "my data.csv" --formula "')
