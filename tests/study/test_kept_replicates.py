"""`keep: replicates`, replays of methods, and dry runs."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqcover
from qqcover.envelope.null import NullSampler
from qqcover.study import dry_run
from qqcover.study.results import store
from qqcover.study.run import read_plan

CONFIG = {
    "distributions": {"t": {"family": "t", "df": [3, 9]}},
    "bands": {"se": "se"},
    "methods": {"student": "t", "after": {"method": "t", "given": {"se": "pass"}}},
    "keep": "replicates",
}


def test_kept_replicates_match_counts_and_replay(run):
    study = qqcover.load(run(**CONFIG, replicates=700).folder)
    rows = study.replicates.query("df == 3")
    se, student, after = (rows[rows.measure == label] for label in ("se", "student", "after"))
    assert se.replicate.tolist() == student.replicate.tolist() == list(range(700))
    assert after.replicate.tolist() == se.replicate[se.outside == 0].tolist()
    counts = study.counts.query("df == 3")
    assert se.outside.value_counts().to_dict() == dict(
        zip(counts.outside, counts.datasets, strict=True)
    )
    summary = study.estimates.query("df == 3 and model == 'student'").iloc[0]
    assert summary.coverage == pytest.approx(((student.low <= 0) & (student.high >= 0)).mean())
    replay = qqcover.replay(study, "t", 10, 613, df=3)
    p_value = stats.ttest_1samp(replay.data.y, 0).pvalue
    assert student.p_value.iloc[613] == replay.estimates.p_value[0] == pytest.approx(p_value)
    assert len(replay.plot(overlay=True).axes) == 1


def test_kept_replicates_are_independent_of_run_history(run, tmp_path):
    out = tmp_path / "a"
    expected = run(**CONFIG, replicates=1500, jobs=2).replicates
    run(**CONFIG, out=out, replicates=300)
    run(**CONFIG | {"keep": []}, out=out, replicates=1000)
    assert len(qqcover.load(out / "earlier-1").replicates)
    for replicates in 2500, 1500:
        study = run(**CONFIG, out=out, replicates=replicates)
    pd.testing.assert_frame_equal(study.replicates, expected)
    with sqlite3.connect(out / store.CHECKPOINT_FILE) as db:
        db.execute("UPDATE pieces SET piece = x'00' WHERE start = 0")
    pd.testing.assert_frame_equal(run(**CONFIG, out=out, replicates=1500).replicates, expected)


def test_kept_replicates_follow_edited_data_file(run, tmp_path):
    def draw_shifted(rng, size):
        return rng.normal(size=size) + (float((tmp_path / "k").read_text()) if size[0] > 512 else 0)

    config = {"distributions": {"d": draw_shifted}, "methods": {"t": {"method": "t", "target": 0}}}
    for shift in 0, 100:
        (tmp_path / "k").write_text(str(shift))
        study = run(**config, keep="replicates", out=tmp_path / "a", replicates=2000)
        assert study.replicates.estimate[1024:].mean() == pytest.approx(shift, abs=4 / 97)


def test_replay_reports_cause_of_failure(run):
    def fail_if_high(data, level, rng):
        if data.y[0] > 1:
            raise ValueError("too high")
        return {"estimate": data.y[0]}

    study = run(methods={"fail_if_high": {"method": fail_if_high, "batched": False}}, replicates=50)
    failed = study.extremes.query("kind == 'failed'").replicate.tolist()
    for index in range(failed[-1] + 1):
        replay = qqcover.replay(study, "normal", 10, index)
        assert (replay.data.y[0] > 1) == (index in failed) == np.isnan(replay.estimates.estimate[0])
    assert "fail_if_high raised ValueError: too high" in replay.errors["fail_if_high"]
    assert "too high" in repr(replay)


@pytest.mark.parametrize("design", [{}, {"design": {"groups": 2}}], ids=["sample", "model"])
def test_replay_plots_check_and_each_group(run, design):
    bands = {"check": "check"} | ({"each": {"method": "se", "per_group": True}} if design else {})
    study = run(n=16, replicates=12, distributions={"d": "cauchy"}, bands=bands, **design)
    rejection_count = 0
    for index in range(12):
        replay = qqcover.replay(study, "d", 16, index)
        assert replay.drawings["check"].outside.any() == ("shape" in replay.aspects["check"])
        rejection_count += replay.outside["check"]
    assert rejection_count == study.rates.query("band == 'check'").positives.item() > 0
    assert len(replay.plot().axes) == (3 if design else 1)


def test_dry_run_caps_simulated_draws(tmp_path, monkeypatch):
    summarize_batches = NullSampler.summarize_batches
    draw_counts = []
    monkeypatch.setattr(
        NullSampler,
        "summarize_batches",
        lambda null, *a: draw_counts.append(null.draws) or summarize_batches(null, *a),
    )
    monkeypatch.setattr(dry_run, "MAX_TIMED_VALUES", 50_000)
    config = {
        "n": 1000,
        "distributions": {"d": "normal"},
        "bands": {"b": {"method": "bootstrap", "draws": 1e6}},
    }
    assert "Estimated time" in dry_run.format_dry_run(
        *read_plan(config, None, None), tmp_path / "a", 1
    )
    assert set(draw_counts) == {50}
    assert not (tmp_path / "a").exists()
