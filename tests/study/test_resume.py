"""Resuming, extending, loading and replaying studies."""

import json
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import naive
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

import qqcover
from qqcover.study.execute import executor
from qqcover.study.results import parquet, store

SLOW_SOURCE = """\
import os, time

def slow(rng, size):
    time.sleep(float(os.environ.get("DELAY_SECONDS", 0)))
    return rng.normal(size=size)
"""


def assert_tables_equal(actual, expected):
    assert actual.tables.keys() == expected.tables.keys()
    for name, table in actual.tables.items():
        pd.testing.assert_frame_equal(table, expected.tables[name], check_exact=True)


@pytest.fixture
def computed_counts(monkeypatch):
    """Count the datasets computed for each (distribution, n, measure)."""
    counts = {}
    run_task = executor.run_task

    def count_and_run(task):
        for cell, measures in task.jobs if not task.is_preflight else ():
            for key in ((cell.distribution, cell.n, measure.label) for measure in measures):
                counts[key] = counts.get(key, 0) + task.stop - task.start
        return run_task(task)

    monkeypatch.setattr(executor, "run_task", count_and_run)
    return counts


def test_extension_computes_only_missing_replicates(run, tmp_path, computed_counts, caplog):
    caplog.set_level(logging.INFO, "qqcover")
    run(out=tmp_path / "a", replicates=1000, bands={"b": "bootstrap"})
    computed_counts.clear()
    larger = {"replicates": 3000, "n": [10, 12], "bands": {"b": "bootstrap", "se": "se"}}
    extended = run(out=tmp_path / "a", **larger)
    assert computed_counts.pop(("normal", 10, "b")) == 2000
    assert set(computed_counts.values()) == {3000}
    assert "Reused" in caplog.text
    assert_tables_equal(extended, run(**larger))
    assert_tables_equal(run(out=tmp_path / "a", replicates=2000), run(replicates=2000))


def test_edit_invalidates_checkpoint(run, tmp_path):
    distributions = {"user": {"family": f"{tmp_path / 'distributions.py'}:draw"}}
    results = []
    for family in "normal", "exponential":
        (tmp_path / "distributions.py").write_text(
            f"def draw(rng, size): return rng.{family}(size=size)"
        )
        results.append(run(out=tmp_path / "a", distributions=distributions))
        assert_tables_equal(results[-1], run(distributions=distributions))
    assert not results[0].rates.equals(results[1].rates)
    for edit in {"seed": 2}, {"level": 0.9}, {"reference": "logistic"}:
        assert_tables_equal(
            run(out=tmp_path / "a", distributions=distributions, **edit),
            run(distributions=distributions, **edit),
        )


def test_missing_checkpoint_is_recomputed(run, tmp_path, computed_counts):
    run(out=tmp_path / "a")
    (tmp_path / "a" / store.CHECKPOINT_FILE).unlink()
    run(out=tmp_path / "a")
    assert set(computed_counts.values()) == {2000}


@pytest.mark.parametrize("seed", range(12))
def test_corrupt_checkpoint_is_recomputed(run, tmp_path, seed):
    expected = run(out=tmp_path / "a", n=[10, 20, 30])
    rng = np.random.default_rng(seed)
    path = tmp_path / "a" / store.CHECKPOINT_FILE
    corrupt = bytearray(path.read_bytes())
    for offset in rng.integers(len(corrupt) if seed % 2 else 4096, size=40):
        corrupt[offset] ^= 0x55
    path.write_bytes(corrupt if seed else corrupt[:5000])
    assert_tables_equal(run(out=tmp_path / "a", n=[10, 20, 30]), expected)


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_interrupted_run_resumes_to_identical_counts(tmp_path, command, signal_name):
    (tmp_path / "distributions.py").write_text(SLOW_SOURCE)
    config = {
        "n": 40,
        "replicates": 400_000,
        "distributions": {"d": {"family": "distributions.py:slow"}},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(config))
    out = tmp_path / "results" / "s"
    arguments = [sys.executable, "-m", "qqcover", "run", "s.yaml"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | {"DELAY_SECONDS": "0.3"}, stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:  # fmt: skip
        while process.poll() is None and not _has_saved_work(out / store.CHECKPOINT_FILE):
            time.sleep(0.05)
        with pytest.raises(qqcover.InputError, match="another run"):
            qqcover.run(tmp_path / "s.yaml", out=out)
        process.send_signal(getattr(signal, signal_name))
        assert b"Traceback" not in process.stderr.read()
    with pytest.raises(qqcover.InputError, match="not finished"):
        qqcover.load(out)
    assert "Reused" in command("run", "s.yaml").stderr
    assert_tables_equal(
        qqcover.load(out), qqcover.run(tmp_path / "s.yaml", out=tmp_path / "uninterrupted")
    )


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("killed_process", ["parent", "worker"])
def test_worker_processes_exit_with_run(tmp_path, killed_process):
    config = {
        "n": 50,
        "replicates": 1e6,
        "distributions": {"d": {"response": "poisson"}},
        "models": {"m": "poisson"},
    }
    (tmp_path / "s.yaml").write_text(json.dumps(config))
    arguments = [sys.executable, "-m", "qqcover", "run", "s.yaml", "--jobs", "2"]
    with psutil.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as parent:
        busy_workers = []
        while len(busy_workers) < 2 and parent.poll() is None:
            time.sleep(0.1)
            busy_workers = [child for child in parent.children() if child.cpu_times().user > 0.5]
        (parent if killed_process == "parent" else busy_workers[0]).kill()
        # The pipe closes only when the last process that holds it has ended.
        stderr = parent.communicate(timeout=60)[1]
    if killed_process == "worker":
        assert parent.returncode == 1
        assert b"worker process died" in stderr


def _has_saved_work(path):
    try:
        return (
            sqlite3.connect(f"file:{path}?mode=ro", uri=True)
            .execute("SELECT 1 FROM work")
            .fetchall()
        )
    except sqlite3.OperationalError:
        return False


def test_full_disk_preserves_previous_tables(run, tmp_path, monkeypatch):
    old = run(out=tmp_path / "a")
    write = pq.write_table

    def write_then_fail(table, path, **options):
        write(table, path, **options)
        if "counts" in path.name:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(pq, "write_table", write_then_fail)
        run(out=tmp_path / "a", replicates=2000)
    assert_tables_equal(qqcover.load(tmp_path / "a"), old)
    assert_tables_equal(run(out=tmp_path / "a", replicates=2000), run(replicates=2000))


@pytest.mark.parametrize("name", ["thesis.docx", "rates.parquet"])
def test_run_rejects_directory_with_unrelated_files(run, tmp_path, name):
    (tmp_path / "mine").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "mine" / name)
    with pytest.raises(qqcover.InputError, match=r"not .*qqcover result"):
        run(out=tmp_path / "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [name]


@pytest.mark.parametrize(("version", "name"), [(1, "samples"), (1, "models"), (2, "methods")])
def test_load_reads_all_tables_of_each_format(reference, tmp_path, version, name):
    study = qqcover.load(shutil.copytree(reference / f"format_{version}" / name, tmp_path / name))
    assert study.metadata["format_version"] == version
    tables = study.tables | ({"replicates": study.replicates} if version > 1 else {})
    assert tables.keys() == {path.stem for path in study.folder.glob("*.csv")}
    assert (store.read_work_table(study) is None) == (version == 1)
    for table, values in tables.items():
        expected = pd.read_csv(study.folder / f"{table}.csv")
        pd.testing.assert_frame_equal(values, expected, check_dtype=False)
    assert study.report().stat().st_size > 0


def test_newer_format_is_neither_read_nor_overwritten(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for module in store, parquet:
            patch.setattr(module, "FORMAT_VERSION", module.FORMAT_VERSION + 1)
        run(out=tmp_path / "a")
    for attempt in qqcover.load, run:
        with pytest.raises(qqcover.InputError, match="newer qqcover"):
            attempt(tmp_path / "a")


def test_replay_reproduces_study_counts(run):
    bands = {"se": "se", "boot": {"method": "bootstrap", "draws": 50}, "test": "shapiro_wilk"}
    study = run(replicates=150, bands=bands, distributions={"d": {"family": "poisson", "mu": 1}})
    replays = [qqcover.replay(study, "d", 10, index) for index in range(150)]
    for band, counts in study.counts.groupby("band"):
        actual = pd.Series([replay.outside[band] for replay in replays]).value_counts()
        assert actual.to_dict() == dict(zip(counts.outside, counts.datasets, strict=True))
    assert set(study.extremes.kind) == {"extreme", "failed"}
    for row in study.extremes.itertuples():
        assert replays[row.replicate].outside[row.measure] == (
            None if row.kind == "failed" else row.value
        )


def test_extremes_match_naive_computation(run, tmp_path):
    distributions = {"t": {"family": "t", "df": [3, 5]}}
    study = run(
        replicates=70_000,
        n=20,
        distributions=distributions,
        measures=["slope_gap", "quartile_distance"],
    )
    worst = study.extremes.query("df == 5 and rank == 1").set_index("measure")
    replays = {
        name: qqcover.replay(study, "t", 20, index, df=5) for name, index in worst.replicate.items()
    }
    y = {name: replay.data.y.to_numpy() for name, replay in replays.items()}
    gap = abs(naive.fit_huber_line(y["slope_gap"])[1] - naive.fit_quartile_line(y["slope_gap"])[1])
    assert worst.value["slope_gap"] == pytest.approx(gap)
    lower, upper = naive.compute_se_band(x := np.sort(y["quartile_distance"]))
    distance = np.mean(np.abs(x - (lower + upper) / 2) / (upper - lower))
    assert worst.value["quartile_distance"] == pytest.approx(distance)
    assert worst.value["quartile_se"] == naive.count_outside(
        y["quartile_se"], naive.compute_se_band(y["quartile_se"])
    )
    assert replays["bootstrap"].drawings["bootstrap"].outside.sum() == worst.value["bootstrap"]
    with pytest.raises(qqcover.InputError, match="df=3"):
        qqcover.replay(study, "t", 20, 0)
    with pytest.raises(qqcover.InputError, match="0 to 69999"):
        qqcover.replay(study, "t (df=3)", 20, 70_000)
