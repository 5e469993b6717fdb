"""Results are independent of the container of the data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from dataset_views import get_terms
from statsmodels.stats.multitest import multipletests

from qqcover import InputError, check, check_each
from qqcover.data.inputs import create_dataset

RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=40),
        "x": RNG.normal(size=40),
        "w": RNG.uniform(1, 9, 40),
        "g": ["b", "a"] * 20,
        "h": np.repeat([1, 2], 20),
    }
)
FAST_OPTIONS = {"draws": 99}
TABLES = {
    "dict": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "arrow dictionary": lambda frame: pa.Table.from_pandas(frame.astype({"g": "category"})),
    "arrow in pandas": lambda frame: pa.Table.from_pandas(
        frame.astype({"g": "category"})
    ).to_pandas(types_mapper=pd.ArrowDtype),
    "xarray": xr.Dataset.from_dataframe,
    "records": lambda frame: frame.to_records(index=False),
}


@pytest.mark.parametrize("kind", TABLES)
def test_check_is_independent_of_table_type(kind):
    frame = FRAME.assign(g=FRAME.g.mask(FRAME.index == 4))
    if kind == "dict":
        frame = frame.astype({"g": object}).replace({np.nan: None})

    def compute_results(table):
        result = check(table, "y ~ x + g", weights="w", **FAST_OPTIONS)
        return result.to_dict(), check_each(table, "y ~ x", by="g", **FAST_OPTIONS).to_dict()

    assert compute_results(TABLES[kind](frame)) == compute_results(frame)


@pytest.mark.parametrize("kind", ["dict", "polars", "arrow", "xarray"])
def test_check_each_splits_any_table_by_column(kind):
    table = FRAME[["y", "x"]]
    actual = check_each(TABLES[kind](table), **FAST_OPTIONS)
    assert actual.to_dict() == check_each(table, **FAST_OPTIONS).to_dict()


def test_arrow_dictionary_null_is_missing():
    encoded = pa.array([1, 2, None, 4, 7]).dictionary_encode()
    in_pandas = pd.Series(pd.arrays.ArrowExtensionArray(encoded))
    for values in encoded, pa.chunked_array([encoded]), in_pandas, pa.table({"v": encoded}):
        assert check(values, **FAST_OPTIONS).points.observed.tolist() == [1, 2, 4, 7]


@pytest.mark.parametrize("name", ["weights", "offset", "trials"])
def test_row_columns_align_by_position_without_labels(name):
    rows = FRAME.assign(w=FRAME.w.round() + 3, y=(FRAME.y > 0) + 1.0).sort_values("x")

    def get_values(data, formula=None):
        return getattr(create_dataset(data, formula, {name: rows.w}).design, name)

    for values in (
        get_values(rows.y.to_numpy()),
        get_values(list(rows.y)),
        get_values(rows.to_dict("list"), "y ~ x"),
    ):
        np.testing.assert_array_equal(values, rows.w)
    np.testing.assert_array_equal(get_values(rows.y.sort_index()), rows.w.sort_index())


def test_check_each_aligns_by_position_without_labels():
    rows = FRAME.sort_values("x")
    by_position = check_each(rows.y.to_numpy(), by=rows.g, weights=rows.w, **FAST_OPTIONS)
    pd.testing.assert_frame_equal(
        by_position.table, check_each(rows.y, by=FRAME.g, weights=FRAME.w, **FAST_OPTIONS).table
    )


@pytest.mark.parametrize("container", [np.array, list, pa.array, pl.Series, pd.array])
def test_large_integer_sample_keeps_precision(container):
    original = np.round(300 * FRAME.y).astype(int)
    shifted, expected = (
        check(container([int(v) + origin for v in original])) for origin in (17 * 10**17, 0)
    )
    pd.testing.assert_frame_equal(shifted.points, expected.points)
    assert "1,700,000,000,000,000,000 was taken off" in str(shifted)


def test_large_integer_formula_keeps_precision():
    original = FRAME.assign(y=np.round(300 * FRAME.y).astype(int), x=np.arange(40))
    shifted = original.assign(y=original.y + 10**18, x=original.x + 10**18)
    for formula in "y ~ x", "y - x ~ g":
        actual, expected = (
            check(frame, formula, **FAST_OPTIONS).points for frame in (shifted, original)
        )
        pd.testing.assert_frame_equal(actual, expected)
    with pytest.raises(InputError, match="Subtract a constant"):
        check(shifted, "y ~ x - 1")


@pytest.mark.parametrize("container", [pd.array, pa.array, pl.Series])
def test_large_integer_labels_stay_distinct_with_missing_value(container):
    ids = container([None] + [10**17 + i % 4 for i in range(39)])
    terms = get_terms(create_dataset({"y": list(FRAME.y), "id": ids}, "y ~ C(id)"))
    assert list(terms)[1:] == [f"C(id)[T.{10**17 + i}]" for i in (1, 2, 3)]


def test_labels_are_unicode_normalized():
    frame = FRAME.assign(g=["\u00e9", "e\u0301", "b", "b"] * 10)
    assert list(check(frame, "y ~ g", **FAST_OPTIONS).coefficients) == ["Intercept", "g[T.\u00e9]"]
    assert list(check_each(frame.y, by=frame.g, **FAST_OPTIONS).table.n) == [20, 20]


def test_check_each_crosses_several_keys(command, tmp_path):
    results = check_each(FRAME, "y ~ 1", by=["g", "h"], **FAST_OPTIONS)
    assert list(results) == ["b, 1", "b, 2", "a, 1", "a, 2"]
    subset = FRAME[(FRAME.g == "a") & (FRAME.h == 2)]
    assert results["a, 2"].to_dict() == check(subset, "y ~ 1", **FAST_OPTIONS).to_dict()
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    output = command("check", "a.csv", "--column", "y", "--by", "g", "--by", "h").stdout
    assert all(name in output for name in results)


def test_check_each_reports_failed_groups():
    values = [*FRAME.y, 1, 2, 5, 5, 5, 5]
    results = check_each(values, by=[*FRAME.g, *"cc", *"dddd"], **FAST_OPTIONS)
    assert list(results) == ["b", "a"]
    assert "too few" in results.failed["c"]
    assert "'d' was not checked: the sample is constant" in str(results)
    with pytest.raises(InputError, match=r"^unknown band"):
        check_each(FRAME.y, by=FRAME.g, band="nonsense")


def test_check_each_adjustment_matches_statsmodels_holm():
    rng = np.random.default_rng(0)
    results = check_each({shape: rng.gamma(shape, size=40) for shape in (1, 3, 5, 9, 30, 99)})
    rejected, adjusted, *_ = multipletests(
        [result.p_value for result in results.values()], method="holm"
    )
    np.testing.assert_allclose(results.table.adjusted_p_value, adjusted)
    assert list(~results.table.consistent) == list(rejected)
    assert (results.p_value, results.consistent) == (adjusted.min(), False)


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers_are_numbers(dtype):
    column = pl.Series("x", [None, *range(39)], dtype=dtype)
    table = pl.DataFrame([column, pl.Series("y", FRAME.y)])
    assert list(get_terms(create_dataset(table, "y ~ x"))["x"]) == list(range(39))
    assert check(column, **FAST_OPTIONS).n == 39
