"""Snapshots, pickles and digests of user code, and the executors that run it."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from scipy import stats

from qqcover.study.execute import executor
from qqcover.study.user import objects

NOTEBOOK = """\
import dataclasses, functools
import numpy as np, pandas as pd
from scipy import stats
from qqcover.study.user.objects import compute_function_digest

DISTRIBUTION = stats.gamma(2)
TABLE = pd.DataFrame({"x": [1.0, 2.0], "g": ["a", "b"]})

@dataclasses.dataclass
class Scale:
    k: float = 2
    @property
    def twice(self):
        return 2 * self.k

@functools.cache
def depth(k):
    return 1 if k in {"a", "b", "c", 0} else depth(k - 1)

def draw(rng, size, scale=Scale()):
    return DISTRIBUTION.rvs(size, random_state=rng) * scale.twice * depth(3) + TABLE.x.sum()
"""
HELPER_SOURCE = """\
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
lazy import uninstalled_optional_library
lazy import xml.dom.minidom
lazy from math import sqrt
if TYPE_CHECKING:
    from numpy.typing import ArrayLike

class Pair(NamedTuple):
    low: ArrayLike

@dataclass
class Offset:
    value: ArrayLike = 49

def get_offset() -> ArrayLike:
    xml.dom.minidom.Document()
    return sqrt(Pair(Offset().value).low)
"""
SCRIPT_SOURCE = """\
from typing import TYPE_CHECKING
lazy import lazy_helper
if TYPE_CHECKING:
    from numpy.random import Generator

def estimate(data, level, rng: Generator):
    return {"estimate": 0 * data.y[:, 0] + lazy_helper.get_offset()}
"""


def test_digest_is_stable_across_restarts_and_changes_with_edits():
    edits = [
        ("gamma(2)", "gamma(3)"),
        ("2 * self", "3 * self"),
        ("n 1 if", "n 2 if"),
        ("2.0]", "3.0]"),
    ]
    texts = [NOTEBOOK, "\n\n" + NOTEBOOK, *(NOTEBOOK.replace(*edit) for edit in edits)]
    code = f"for text in {texts!r}:\n exec(text)\n print(compute_function_digest(draw))"
    first, second = (
        subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.split()
        for _ in range(2)
    )
    assert first == second
    assert first[0] == first[1]
    assert len(set(first)) == 1 + len(edits)


@functools.cache
def _get_five():
    return 5


def test_pickle_loads_without_user_modules(monkeypatch):
    code = objects.serialize_function(lambda: _get_five() + 1)
    monkeypatch.setitem(sys.modules, __name__, None)
    assert pickle.loads(code)() == 6


@pytest.fixture
def started_processes(monkeypatch):
    """Make a run wait for its worker processes, so that they compute every task."""
    open_executor = executor._open_process_executor

    @contextmanager
    def open_and_wait(worker_count):
        with open_executor(worker_count) as task_executor:
            while not task_executor.is_ready():
                time.sleep(0.02)
            yield task_executor

    monkeypatch.setattr(executor, "_open_process_executor", open_and_wait)


def test_worker_processes_match_serial_run(run, tmp_path, monkeypatch, started_processes):
    """The user code has lazy imports and unresolvable annotations, in files and in memory."""
    (tmp_path / "lazy_helper.py").write_text(HELPER_SOURCE)
    (tmp_path / "lazy_script.py").write_text(SCRIPT_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    distribution = stats.Normal(mu=10, sigma=2)

    def draw_estimate(data, level, rng):
        return {"estimate": distribution.sample(rng=rng)}

    config = {
        "n": 15,
        "replicates": 40,
        "design": {"covariates": {"x": "normal"}},
        "coefficients": {"x": 1},
        "models": {"t": "student_t"},
        "bands": {"b": {"method": "calibrated", "draws": 39}},
        "methods": {
            "file": f"{tmp_path / 'lazy_script.py'}:estimate",
            "memory": importlib.import_module("lazy_script").estimate,
            "closure": {"method": draw_estimate, "batched": False},
            "chosen": {"by": "b", "pass": "hc3", "fail": "bootstrap_bca"},
        },
        "keep": "replicates",
    }
    expected = run(jobs=1, **config)
    config["methods"]["pid"] = {"method": lambda *_: {"estimate": os.getpid()}, "batched": False}
    actual = run(jobs=2, **config)
    is_pid = actual.replicates.measure == "pid"
    assert os.getpid() not in set(actual.replicates.estimate[is_pid])
    rows = actual.replicates[~is_pid].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, expected.replicates, check_exact=True)
    pd.testing.assert_frame_equal(actual.rates, expected.rates, check_exact=True)
    assert set(rows.query("measure in ['file', 'memory']").estimate) == {7}
    closure_mean = rows.query("measure == 'closure'").estimate.mean()
    assert closure_mean == pytest.approx(10, abs=4 * 2 / 40**0.5)


def test_snapshot_ignores_and_restores_host_module(run, tmp_path, monkeypatch):
    (tmp_path / "stale_helper.py").write_text("K = 1")
    (tmp_path / "script.py").write_text(
        "import stale_helper\nf = lambda data, level, rng: {'estimate': stale_helper.K}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    host_module = importlib.import_module("stale_helper")
    finders = sys.meta_path.copy()
    (tmp_path / "stale_helper.py").write_text("K = 2")
    method = {"method": f"{tmp_path / 'script.py'}:f", "batched": False}
    assert run(methods={"f": method}, replicates=8).estimates["mean"].tolist() == [2]
    assert sys.modules.pop("stale_helper") is host_module
    assert host_module.K == 1
    assert [f for f in sys.meta_path if "qqcover" in type(f).__module__] == []
    assert set(finders) <= set(sys.meta_path)
