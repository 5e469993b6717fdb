"""Dates and durations are numbers with a stated unit, from any container."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dataset_views import format_notes, get_terms

import qqcover
from qqcover import InputError
from qqcover.data.inputs import create_dataset

DAYS = np.arange(40) * 3
DATES = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D"))
Y = (DAYS - 60.0) ** 2 / 300 + np.random.default_rng(0).normal(size=40)
FIRST_DAY = 18262  # as.numeric(as.Date("2020-01-01")) in R


def evaluate(values, formula="y ~ t"):
    return create_dataset({"y": Y, "t": values}, formula)


@pytest.mark.parametrize(
    "dates",
    [
        DATES,
        DATES.dt.date,
        DATES.dt.to_period("D"),
        DATES.dt.tz_localize("UTC"),
        pl.Series(DATES).cast(pl.Date),
        *map(DATES.dt.strftime, ["%F", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y"]),
        *map(DATES.dt.strftime, ["%d-%b-%y", "%B %d, %Y", "%FT%TZ"]),
    ],
)
def test_dates_are_days_since_epoch(dates):
    actual = evaluate(dates)
    np.testing.assert_array_equal(get_terms(actual)["t"], FIRST_DAY + DAYS)
    assert "in days since 1970-01-01" in format_notes(actual)


DURATIONS = pd.Series(pd.to_timedelta(DAYS, "min"))


@pytest.mark.parametrize(
    "durations",
    [
        DURATIONS,
        pl.Series(DURATIONS),
        DURATIONS.map(str),
        (DATES[0] + DURATIONS).dt.time,
        *map((DATES[0] + DURATIONS).dt.strftime, ["%T", "%H:%M"]),
    ],
)
def test_durations_are_seconds(durations):
    actual = evaluate(durations)
    np.testing.assert_array_equal(get_terms(actual)["t"], 60 * DAYS)
    assert "in seconds." in format_notes(actual)


def test_date_and_timestamp_share_one_unit():
    table = {"y": Y, "start": DATES, "end": DATES + DURATIONS}
    actual = get_terms(create_dataset(table, "y ~ 0 + I(end - start)"))
    np.testing.assert_array_equal(actual.iloc[:, 0], 60 * DAYS)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
@pytest.mark.parametrize(("values", "unit"), [(DATES, "days since"), (DURATIONS, "seconds")])
def test_parabola_in_time_from_file_is_detected(tmp_path, suffix, values, unit):
    path, table = tmp_path / f"a.{suffix}", pd.DataFrame({"y": Y, "t": values})
    if suffix == "xlsx" and values is DURATIONS:
        table["t"] = (DATES[0] + values).dt.time
    getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
    result = qqcover.check(qqcover.read(path), "y ~ t", draws=99)
    assert list(result.coefficients) == ["Intercept", "t"]
    assert not result.consistent
    assert f"in {unit}" in " ".join(str(result).split())


@pytest.mark.parametrize("formula", ["y ~ C(t)", "y ~ as.factor(t)"])
def test_explicit_factor_has_level_per_date(formula):
    actual = evaluate(np.repeat(DATES[:4].dt.strftime("%F"), 10).tolist(), formula)
    assert (get_terms(actual).shape[1], actual.metadata.notes) == (4, ())


@pytest.mark.parametrize("labels", [["1:10", "1:20"], ["2010-11", "2011-12"], ["May", "June"]])
def test_labels_that_resemble_dates_remain_factors(labels):
    assert list(evaluate(labels * 20).design.factors) == ["t"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["01/02/2020", "03/04/2020"] * 20, "day or the month first"),
        ([*DATES[1:].dt.strftime("%F"), "2020-02-31"], "row 39 holds '2020-02-31'"),
    ],
)
def test_ambiguous_or_invalid_date_is_refused(labels, message):
    with pytest.raises(InputError, match=rf"{message}.*C\(t\)"):
        evaluate(labels)


def test_missing_date_drops_its_row():
    assert [row for row, *_ in evaluate(DATES.mask(DAYS == 6)).metadata.dropped] == [2]


@pytest.mark.parametrize("labels", [["1998 Q1", "1998 Q2"], ["8/29", "8/30"], ["Oct18", "Nov09"]])
def test_incomplete_dates_are_reported_as_factor(labels):
    assert "t is used as a factor" in format_notes(evaluate(labels * 20))


def test_blank_text_date_is_missing():
    labels = [" ", *DATES[1:].dt.strftime("%d/%m/%Y")]
    assert [row for row, *_ in evaluate(labels).metadata.dropped] == [0]
