"""Studies on a real scheduler, with worker processes on this machine's loopback address."""

import os
import socket

import pandas as pd
import pytest
from distributed import LocalCluster
from scipy import stats

import qqcover

DISTRIBUTION_SOURCE = """\
import os

def draw_heavy_tailed(rng, size, crash_marker):
    if os.getpid() != {pid} and size[0] > 256:
        if crash_marker == "always":
            os._exit(1)
        if not os.path.exists(crash_marker):
            open(crash_marker, "w").close()
            os._exit(1)
    return rng.standard_t(3, size)
"""


@pytest.fixture
def create_config(tmp_path):
    (tmp_path / "distributions.py").write_text(DISTRIBUTION_SOURCE.format(pid=os.getpid()))

    def create(crash_marker):
        distribution = {
            "family": f"{tmp_path / 'distributions.py'}:draw_heavy_tailed",
            "crash_marker": str(crash_marker),
        }
        return {
            "n": [10, 20],
            "replicates": 50_000,
            "distributions": {"user": distribution, "normal": "normal"},
        }

    return create


@pytest.fixture
def scheduler():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={
            "allowed_failures": 1,
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        **options,
    ) as cluster:
        yield cluster.scheduler_address


def test_cluster_counts_match_local_after_worker_crash(create_config, scheduler, tmp_path):
    config = create_config(tmp_path / "died")
    remote = qqcover.run(config, out=tmp_path / "remote", scheduler=scheduler)
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(remote.counts, qqcover.run(config, out=tmp_path / "local").counts)


def test_cluster_workers_run_edited_code_and_closures(scheduler, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"lazy import helper\nK = float(open({str(tmp_path / 'k')!r}).read())\n"
        "def known(data: Undefined, level, rng):\n"
        "    return {'estimate': 0 * data.y[:, 0] + K + helper.K}"
    )
    distribution = stats.Normal(mu=10, sigma=2)

    def draw(rng: Undefined, size):  # noqa: F821
        return distribution.sample(size, rng=rng)

    config = {
        "n": 10,
        "replicates": 600,
        "distributions": {"d": draw},
        "methods": {"t": "t", "known": f"{tmp_path / 'mine.py'}:known"},
        "keep": "replicates",
    }
    for helper_value, data_value in (1, 10), (2, 10), (2, 20):
        (tmp_path / "helper.py").write_text(f"K = {helper_value}")
        (tmp_path / "k").write_text(str(data_value))
        remote = qqcover.run(config, out=tmp_path / "remote", scheduler=scheduler)
        assert set(remote.replicates.query("measure == 'known'").estimate) == {
            helper_value + data_value
        }
    local = qqcover.run(config, out=tmp_path / "local", jobs=1)
    pd.testing.assert_frame_equal(remote.replicates, local.replicates)


def test_cluster_matches_local_for_a_generator(scheduler, tmp_path):
    def generate(rng, n):
        mean = rng.normal()
        return {"y": rng.normal(mean, 1, n)}, {"mean": mean}

    def estimate(data, level, rng):
        return {"mean": {"estimate": data["y"].mean()}, "noise": rng.random()}

    config = {"n": 2, "distributions": {"g": {"generator": generate}}, "methods": {"m": estimate}}
    local = qqcover.run(config, out=tmp_path / "local", replicates=300, jobs=1)
    remote = qqcover.run(config, out=tmp_path / "remote", replicates=300, scheduler=scheduler)
    assert remote.estimates.equals(local.estimates)
    assert remote.statistics.equals(local.statistics)


def test_cluster_task_that_always_crashes_raises_run_error(create_config, scheduler, tmp_path):
    with pytest.raises(qqcover.RunError, match="killed"):
        qqcover.run(create_config("always"), out=tmp_path / "out", scheduler=scheduler)


def test_cluster_unreachable_scheduler_raises_input_error(create_config, tmp_path, monkeypatch):
    monkeypatch.setattr("qqcover.study.execute.cluster.CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # bound, but not listening
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        with pytest.raises(qqcover.InputError, match="cannot reach"):
            qqcover.run(create_config("always"), out=tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
