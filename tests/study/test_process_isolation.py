"""qqcover leaves its host process unchanged, and works on limited file systems."""

import errno
import importlib
import os
import signal
import stat
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from numba import int64
from numba.experimental import jitclass
from threadpoolctl import threadpool_info, threadpool_limits

import qqcover
from qqcover.files import write_atomically
from qqcover.study.execute.executor import open_local_executor
from qqcover.study.results import store

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, links or permissions")


def test_kernel_import_does_not_break_user_jitclass():
    importlib.import_module("qqcover.numerics.kernel")

    @jitclass([("k", int64)])
    class Box:
        def __init__(self, k):
            self.k = k

    assert Box(3).k == 3


def test_overlapping_runs_restore_blas_limit_and_warning_filters(run, tmp_path):
    run()  # libraries may add filters when they are first imported
    with threadpool_limits(2):
        before = threadpool_info(), warnings.filters.copy()
        executors = [open_local_executor(2, use_processes=False) for _ in range(2)]
        for executor in executors:
            executor.__enter__()
        for executor in executors:  # not nested: the first to start is the first to finish
            executor.__exit__(None, None, None)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda k: run(out=tmp_path / f"{k}", jobs=2), range(3)))
        assert (threadpool_info(), warnings.filters) == before


@posix_only
def test_atomic_write_preserves_mode_and_symlink(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    with write_atomically(tmp_path / "link") as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
        temporary_path.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "new"
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600


def test_atomic_write_error_names_file(tmp_path):
    with (
        pytest.raises(OSError, match=r"plot\.png: No space"),
        write_atomically(tmp_path / "plot.png"),
    ):
        raise OSError(errno.ENOSPC, "anything")
    assert not list(tmp_path.iterdir())


def test_lock_error_names_lock_file(run, tmp_path):
    with (
        store.lock_output_directory(tmp_path / "a"),
        pytest.raises(qqcover.InputError, match=store.LOCK_FILE),
    ):
        run(out=tmp_path / "a")


@posix_only
@pytest.mark.parametrize("code", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_run_works_on_file_system_without_locks(run, tmp_path, monkeypatch, code):
    def raise_unsupported(*arguments):
        raise OSError(getattr(errno, code), "no locks here")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    for _ in range(2):
        assert len(run(out=tmp_path / "a").rates)


@posix_only
@pytest.mark.parametrize("worker_cpu_seconds", [0, 0.1], ids=["spawning", "importing"])
def test_sigint_during_worker_startup_prints_no_traceback(tmp_path, worker_cpu_seconds):
    config = (
        "{n: 50, replicates: 1e7, distributions: {d: {response: poisson}}, models: {m: poisson}}"
    )
    (tmp_path / "s.yaml").write_text(config)
    with psutil.Popen(
        [sys.executable, "-m", "qqcover", "run", "s.yaml", "--jobs", "2"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        while parent.poll() is None and not any(
            "popen_loky" in " ".join(child.cmdline())
            and child.cpu_times().user >= worker_cpu_seconds
            for child in parent.children()
        ):
            time.sleep(0.02)
        os.killpg(parent.pid, signal.SIGINT)
        stderr = parent.communicate(timeout=60)[1]
    assert "Traceback" not in stderr, stderr
    assert stderr.splitlines()[-1].startswith("Error: interrupted")
