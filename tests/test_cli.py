import json
import os
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import openpyxl
import pandas as pd
import pytest

import qqcover
from qqcover import catalogue
from qqcover.catalogue.entry import CatalogueEntry


def test_study_commands_run_from_init_to_report(command, tmp_path):
    assert command("init").returncode == 0
    assert command("init").returncode == 2
    dry_run = command("run", "coverage.yaml", "--dry-run")
    assert "9 cells" in dry_run.stdout
    assert not (tmp_path / "results").exists()
    run_process = command("run", "coverage.yaml", "--replicates", "1e3", "--seed", 4, "--jobs", 2)
    study = qqcover.load(tmp_path / "results" / "coverage")
    assert (study.config["seed"], study.config["replicates"]) == (4, 1000)
    assert run_process.stdout == f"{study}\n".replace(f"{tmp_path}{os.sep}", "")
    report_process = command("report", "results/coverage", "--export", "handout")
    assert report_process.returncode == 0
    assert "files, in handout" in report_process.stderr
    assert (tmp_path / "results" / "coverage" / "report.html").exists()
    cell = "--distribution", "negbin", "--n", 20, "--replicate", 999
    assert (
        command(
            "replay", "results/coverage", *cell, "--plot", "a.png", "--save", "a.csv"
        ).returncode
        == 0
    )
    assert (
        pd.read_csv(tmp_path / "a.csv").y.tolist()
        == qqcover.replay(study, "negbin", 20, 999).data.y.tolist()
    )


def test_list_names_every_entry(command, reference):
    listed = command("list").stdout.split()
    modules = [
        import_module(f"qqcover.catalogue.{m.name}") for m in iter_modules(catalogue.__path__)
    ]
    tables = [table for part in modules for table in vars(part).values() if isinstance(table, dict)]
    entries = {k for table in tables for k, v in table.items() if isinstance(v, CatalogueEntry)}
    assert {"se", "robust", "poisson"} < entries <= set(listed)
    assert {path.stem for path in reference.parents[1].glob("configs/*.yaml")} <= set(listed)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--help"], 0), (["run", "key.yaml"], 2), (["run", "distribution.yaml"], 2)],
)
def test_help_and_config_errors_load_no_numerical_library(tmp_path, arguments, status):
    (tmp_path / "key.yaml").write_text("n: 10\ndistributons: {}")
    (tmp_path / "distribution.yaml").write_text("n: 10\ndistributions: {a: {family: t, df: -1}}")
    command_line = [sys.executable, "-X", "importtime", "-m", "qqcover", *arguments]
    process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == status
    assert not {"numpy", "scipy", "pandas", "Traceback"} & set(process.stderr.split())


def test_check_reads_workbook_with_title_and_unequal_groups(command, tmp_path):
    values = np.random.default_rng(0).gamma(1, size=(20, 2))
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Fig. 2")
    for row in [["Results"], [], ["wt+/+", "ko-/-"], *values[:15].tolist()]:
        sheet.append(row)
    for value in values[15:, 1]:
        sheet.append([None, value])
    book.save(tmp_path / "data.xlsx")
    arguments = "check", "data.xlsx", "--sheet", "fig. 2", "--column", "wt+/+", "--column"
    actual = json.loads(command(*arguments, "KO-/-", "--json", "--plot", "a.svg").stdout)
    assert (actual["n"], actual["dropped_rows"]) == (35, [])
    assert actual["p_value"] == qqcover.check({"a": values[:15, 0], "b": values[:, 1]}).p_value
    assert sorted(p["row"] for p in actual["points"] if p["group"] == "wt+/+") == [*range(4, 19)]
    failed_process = command(*arguments, "other")
    assert (failed_process.returncode, failed_process.stdout) == (2, "")
    assert "'ko-/-'" in failed_process.stderr


def test_check_reads_standard_input_with_decimal_commas(command):
    text = "id;Value\na;1,5\nb;NA\nc;2,25\nd;4\ne;3,1\n"
    actual = json.loads(
        command("check", "-", "--reference", "t(df=4)", "--json", input=text).stdout
    )
    assert [point["observed"] for point in actual["points"]] == [1.5, 2.25, 3.1, 4]
    assert (actual["dropped_rows"], actual["reference"]) == ([3], "t (df = 4)")


def test_check_and_directions_match_r(command, reference, r_models):
    flags = "--formula", "Events ~ x", "--family", "poisson", "--offset", "LOG_TIME", "--json"
    actual = json.loads(command("check", reference / "data" / "exposure.csv", *flags).stdout)
    assert actual["coefficients"]["x"] == pytest.approx(r_models["offset"]["coefficients"]["x"])
    flags = "--x", "x1", "--y", "y1", "--json"
    actual = json.loads(command("directions", reference / "data" / "anscombe.csv", *flags).stdout)
    expected = json.loads((reference / "directions.json").read_text())["orthogonal"]
    assert [actual["orthogonal"][key] for key in ("intercept", "slope")] == pytest.approx(expected)


def test_dry_run_escapes_control_characters(command, tmp_path):
    (tmp_path / "study.yaml").write_text('n: 10\ndistributions: {"a\\e[2J": normal}')
    process = command("run", "study.yaml", "--dry-run")
    assert r"a\x1b[2J" in process.stdout
    assert "\x1b" not in process.stdout + process.stderr


def test_check_exits_through_normal_interpreter_shutdown(tmp_path):
    (tmp_path / "data.csv").write_text("y\n1.5\n2.25\n4\n3.1\n")
    script = "import atexit, qqcover.cli; atexit.register(print, 'shutdown'); qqcover.cli.main()"
    command_line = [sys.executable, "-c", script, "check", "data.csv", "--band", "se"]
    process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0
    assert process.stdout.splitlines()[-1] == "shutdown"
