"""No run or replay destroys a result or an input, or mixes stale results with current ones."""

import json
import logging
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.cli import studies
from qqcover.distributions.sampling import create_sampler
from qqcover.study.execute import tasks
from qqcover.study.generate import sources
from qqcover.study.results import verification

BASE_CONFIG = {"n": 10, "replicates": 600, "bands": {"se": "se"}}
RELOAD_SOURCE = """\
import importlib.util
from importlib import import_module, machinery, reload
K = reload(import_module("helper")).K
"""


@pytest.fixture
def run_project(tmp_path, monkeypatch):
    """Return a function that writes `files` and runs `config` in the same directory."""
    monkeypatch.chdir(tmp_path)

    def run_project(files=(), out="out", **config):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        config = BASE_CONFIG | {"distributions": {"d": "mine.py:draw"}} | config
        (tmp_path / "study.yaml").write_text(json.dumps(config))
        return qqcover.run("study.yaml", out=out, jobs=1)

    return run_project


def create_power_source(expression, imports=""):
    return f"{imports}\ndef draw(rng, size):\n    return rng.exponential(size=size) ** {expression}"


@pytest.mark.parametrize(
    ("source", "file", "text"),
    [
        (create_power_source("helper.K", "import helper"), "helper.py", "K = {}"),
        (create_power_source("K", "from package.sub import K"), "package/deep.py", "K = {}"),
        (
            create_power_source("k()", "def k():\n import helper\n return helper.K"),
            "helper.py",
            "K = {}",
        ),
        (
            create_power_source(
                "external.K", "import sys; sys.path.append('lib'); import external"
            ),
            "lib/external.py",
            "K={}",
        ),
        (create_power_source("K", "K = float(open('k.txt').read())"), "k.txt", "{}"),
        (
            create_power_source(
                "k()", "import functools\nk = functools.cache(lambda: eval(next(open('k'))))"
            ),
            "k",
            "{}",
        ),
        (create_power_source("helper.K", "lazy import helper"), "helper.py", "K = {}"),
        (create_power_source("K", "lazy from package.sub import K"), "package/deep.py", "K = {}"),
        (create_power_source("K", RELOAD_SOURCE), "helper.py", "K = {}"),
        # The preflight never draws a block this large.
        (
            create_power_source("(float(open('k.txt').read()) if size[0] > 512 else 1)"),
            "k.txt",
            "{}",
        ),
    ],
    ids=[
        "helper",
        "package",
        "late import",
        "path",
        "data",
        "cached data",
        "lazy import",
        "lazy from import",
        "importlib",
        "late data",
    ],
)
def test_dependency_edit_matches_fresh_run(run_project, monkeypatch, source, file, text):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    package = {"package/__init__.py": "", "package/sub.py": "from .deep import K"}
    old = run_project(package | {"mine.py": source, file: text.format(1)}, replicates=2000)
    new = run_project({file: text.format(3)}, replicates=2000)
    inlined = create_power_source("(3.0 if size[0] > 512 else 1)" if "512" in source else "3.0")
    pd.testing.assert_frame_equal(
        new.counts, run_project({"mine.py": inlined}, "fresh", replicates=2000).counts
    )
    assert not new.counts.equals(old.counts)
    pd.testing.assert_frame_equal(qqcover.load("out/earlier-1").counts, old.counts)
    assert not {"helper", "package", "external"} & sys.modules.keys()


def test_preflight_detects_environment_change(run_project, monkeypatch):
    band = """\
import os
def ribbon(null, level):
    return null.axis.quantiles - float(os.environ["K"]), null.axis.quantiles + 9
"""
    files = {"mine.py": create_power_source("float(os.environ['K'])", band)}
    for config in {}, {"distributions": {"d": "expon"}, "bands": {"b": "mine.py:ribbon"}}:
        monkeypatch.setenv("K", "0.1")
        run_project(files, **config)
        monkeypatch.setenv("K", "2")
        pd.testing.assert_frame_equal(
            run_project(**config).counts, run_project(out="new", **config).counts
        )
        shutil.rmtree("new")


def test_unchanged_dependencies_are_reused(run_project, caplog):
    source = create_power_source("helper.K * float(open('k').read())", "import helper")
    run_project({"mine.py": source, "helper.py": "K = 1", "k": "2"})
    run_project({"k": "2"}, replicates=1200)
    assert "Reused 50.0%" in caplog.text


def test_data_file_change_during_run_raises_run_error(run_project):
    edit = """\
import os
def k(size):
    if size[0] > 512:
        os.replace("k2", "k")
    return float(open("k").read())
"""
    with pytest.raises(qqcover.RunError, match=r"k, which .* changed during the run"):
        run_project(
            {"mine.py": create_power_source("k(size)", edit), "k": "1", "k2": "2.0"},
            replicates=2000,
        )


@pytest.mark.parametrize(
    "values",
    [
        "np.random.default_rng(1).normal(size=size)",
        "np.random.default_rng(1).poisson(0.5, size)",
        "rng.normal(size=size) + np.random.default_rng(1).exponential(size=size)",
        "rng.normal(size=size) * (1 + 9 * (np.random.default_rng(1).random(size) < 0.2))",
        "SHARED.normal(size=size)",
    ],
)
def test_user_function_with_private_rng_is_rejected(run_project, tmp_path, values):
    source = (
        f"import numpy as np\nSHARED = np.random.default_rng(1)\ndraw = lambda rng, size: {values}"
    )
    with pytest.raises(qqcover.InputError, match="all randomness from"):
        run_project({"mine.py": source})
    assert not (tmp_path / "out").exists()


def test_user_function_with_seeded_population_is_accepted(run_project):
    source = """\
import numpy as np
def draw(rng, size):
    population = np.random.default_rng(1).exponential(size=50)
    return rng.choice(population, size) * population[: size[1]] + np.arange(size[1])
"""
    assert run_project({"mine.py": source}).rates.replicates.max() == 600


def test_save_archives_results_that_run_does_not_contain(run, tmp_path, caplog):
    out = tmp_path / "out"
    run(out=out, replicates=500)
    large = run(out=out, replicates=2000, n=[10, 12])
    assert not list(out.glob("earlier*"))
    for number, change in enumerate(
        [{"replicates": 100}, {"n": [10]}, {"seed": 2}, {"thresholds": {"counts": [3]}}], 1
    ):
        shutil.rmtree(out)
        run(out=out, replicates=2000, n=[10, 12])
        run(out=out, **{"replicates": 2000, "n": [10, 12]} | change)
        pd.testing.assert_frame_equal(qqcover.load(out / "earlier-1").rates, large.rates)
        assert caplog.text.count("earlier-1") == number
    assert qqcover.replay(out / "earlier-1", "normal", 12, 1999).outside


def test_save_archives_alternating_configs_once_each(run, tmp_path):
    for seed in 1, 2, 1, 2, 1:
        run(out=tmp_path / "out", seed=seed, replicates=100)
    assert len(list((tmp_path / "out").glob("earlier-*"))) == 2


def test_save_archives_all_format_1_tables(run, reference, tmp_path):
    old = qqcover.load(shutil.copytree(reference / "format_1" / "samples", tmp_path / "out"))
    run(out=tmp_path / "out")
    assert qqcover.load(tmp_path / "out" / "earlier-1").tables.keys() == old.tables.keys()


def test_replay_does_not_overwrite_input(run_project, tmp_path):
    files = {"design.csv": "x\n" + "\n".join(map(str, range(10))), "k.csv": "2"}
    files["mine.py"] = create_power_source("float(open('k.csv').read())")
    run_project(files, design={"file": "design.csv"})
    (tmp_path / "link.png").symlink_to("design.csv")
    dataset = [str(tmp_path / "out"), "--distribution=d", "--n=10", "--replicate=0"]
    for flag, name in ("--save", "design.csv"), ("--save", "k.csv"), ("--plot", "link.png"):
        with pytest.raises(qqcover.InputError, match="is an input"):
            studies.replay_dataset([*dataset, flag, str(tmp_path / name)], standalone_mode=False)
    assert (tmp_path / "design.csv").read_text() == files["design.csv"]
    for _ in range(2):
        studies.replay_dataset(
            [*dataset, "--save", str(tmp_path / "one.csv")], standalone_mode=False
        )


def test_replay_uses_stored_helper_and_rejects_edited_data(run_project, tmp_path):
    source = create_power_source("(helper.K * len(open('k').read().split()))", "import helper")
    study = run_project({"mine.py": source, "helper.py": "K = 1", "k": "a b"})
    y = qqcover.replay(study, "d", 10, 599).data
    (tmp_path / "helper.py").unlink()
    pd.testing.assert_frame_equal(qqcover.replay(study, "d", 10, 599).data, y)
    for text in "a c", "a b c":
        (tmp_path / "k").write_text(text)
        with pytest.raises(qqcover.InputError, match="cannot be rebuilt"):
            qqcover.replay(study, "d", 10, 599)


def test_replay_of_built_in_cell_runs_no_user_code(run_project, tmp_path, caplog):
    caplog.set_level(logging.INFO, "qqcover")
    source = create_power_source("1", "open('ran', 'w').close()")
    study = run_project({"mine.py": source}, distributions={"d": "mine.py:draw", "e": "expon"})
    (tmp_path / "ran").unlink()
    qqcover.replay(study, "e", 10, 0)
    assert not (tmp_path / "ran").exists()
    assert "stored copy" not in caplog.text


@pytest.mark.parametrize("format_1", [False, True])
def test_replay_with_changed_source_requires_identical_datasets(run, monkeypatch, format_1):
    study = run(replicates=3000)
    y = qqcover.replay(study, "normal", 10, 2500).data
    monkeypatch.setattr(verification, "compute_source_hash", lambda: "other")
    if format_1:
        monkeypatch.setattr(verification, "read_work_table", lambda study: None)
    pd.testing.assert_frame_equal(qqcover.replay(study, "normal", 10, 2500).data, y)
    create_rng = sources.create_rng
    monkeypatch.setattr(sources, "create_rng", lambda *key: create_rng(*key, "other"))
    with pytest.raises(qqcover.InputError, match="cannot be rebuilt"):
        qqcover.replay(study, "normal", 10, 2500)


def test_replay_detects_changed_blocks_without_extremes(run, monkeypatch):
    study = run(replicates=5000, bands={"test": "shapiro_wilk"})
    monkeypatch.setattr(verification, "compute_source_hash", lambda: "other")
    iterate_blocks = tasks.iterate_blocks
    monkeypatch.setattr(
        tasks, "iterate_blocks", lambda start, stop, largest: iterate_blocks(start, stop, 1024)
    )
    with pytest.raises(qqcover.InputError, match="cannot be rebuilt"):
        qqcover.replay(study, "normal", 10, 3500)


@pytest.mark.parametrize(
    ("name", "shapes"), [("poisson", {"mu": 3}), ("binom", {"n": 9, "p": 0.4}), ("zipf", {"a": 3})]
)
@pytest.mark.parametrize("loc", [0.3, -0.7, 1e6 + 0.1])
def test_sampler_shifts_counts_by_loc(name, shapes, loc):
    family = getattr(stats, name)
    size = 200, 10
    unshifted = create_sampler(family(**shapes))(np.random.default_rng(1), size)
    for distribution in family(**shapes, loc=loc), family(*shapes.values(), loc):
        np.testing.assert_array_equal(
            create_sampler(distribution)(np.random.default_rng(1), size), unshifted + loc
        )


@pytest.mark.parametrize(
    ("name", "archived_path"),
    [
        ("replicates.parquet", "earlier-1/unmatched-replicates.parquet"),
        ("counts.parquet", "incomplete-1/counts.parquet"),
    ],
)
def test_table_from_another_run_is_detected_and_archives_load(run, tmp_path, name, archived_path):
    config = {"keep": "replicates", "replicates": 50, "bands": {"se": "se"}}
    out = run(**config).folder
    foreign_path = run(**config, seed=2).folder / name
    shutil.copy(foreign_path, out)
    with pytest.raises(qqcover.InputError, match=f"{name} comes from another run"):
        qqcover.load(out)
    run(**config, out=out, seed=3)
    assert (out / archived_path).read_bytes() == foreign_path.read_bytes()
    seeds = [qqcover.load(archive).config["seed"] for archive in out.glob("earlier-*")]
    assert seeds == ([1] if name == "replicates.parquet" else [])


def test_replicates_replaced_after_load_are_detected(run):
    study = run(keep="replicates", replicates=50)
    run(keep="replicates", replicates=50, seed=2, out=study.folder)
    with pytest.raises(qqcover.InputError, match="another run"):
        len(study.replicates)


def test_extending_run_preserves_only_edited_report(run):
    config = {"bands": {"se": "se"}, "thresholds": {"counts": [1], "shares": []}}
    path = run(**config, replicates=50).report()
    run(**config, replicates=60, out=path.parent)
    assert list(path.parent.glob("*.html")) == [path]
    edited = path.read_bytes().replace(b"</h1>", b", annotated</h1>")
    path.write_bytes(edited)
    run(**config, replicates=70, out=path.parent)
    assert (path.parent / "report-edited-1.html").read_bytes() == edited
    assert b"annotated" not in path.read_bytes()
