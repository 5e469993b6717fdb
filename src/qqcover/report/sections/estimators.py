"""Tables of the methods' performance, by the measures of Morris, White and Crowther (2019)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import pandas as pd

from qqcover.catalogue.models import INTERCEPT
from qqcover.report.sections.power import build_sample_size_tables
from qqcover.report.sections.trends import capitalize_first
from qqcover.report.study_tables import CELL_COLUMNS, StudyTables
from qqcover.report.table import (
    BOUNDARY_RATE_NOTE,
    MCSE_NOTE,
    MISSING_TEXT,
    Z_95,
    HighlightedText,
    ReportTable,
    TableRow,
    choose_decimal_count,
    create_estimate_formatter,
    create_overview_table,
    format_cell_means,
    format_proportion,
    format_ranges,
)

TERM_COLUMNS = [*CELL_COLUMNS, "term"]
MEASURE_NAMES = {
    "rejection": "rejection rate",
    "coverage": "coverage",
    "bias": "bias",
    "empirical_se": "empirical SE",
    "rmse": "RMSE",
    "width": "mean width",
    "median": "median",
    "mse": "MSE",
    "model_se": "model SE",
    "se_error": "relative error of model SE",
    "too_low": "too low",
    "too_high": "too high",
    "bias_eliminated_coverage": "bias-eliminated coverage",
    "median_width": "median width",
}
REJECTION_TITLE = "Rejection rate: how often the null hypothesis is rejected"
EXCLUSION_NAMES = {"unbounded": "unbounded", "infinite": "fits at infinity"}


def build_overview_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the summary of each method's performance over all cells and terms."""
    if (frame := drop_intercept(study["estimates"])).empty:
        return
    format_rates = partial(format_ranges, format_spec=".3f")
    summaries: list[tuple[str, pd.DataFrame, str, Callable[..., pd.Series]]] = [
        ("coverage", frame, "coverage", format_rates),
        ("mean width", frame, "width", partial(format_cell_means, format_spec=".3g")),
        ("type I error", frame[frame["truth"] == 0], "rejection", format_rates),
        ("mean power", frame[frame["truth"].abs() > 0], "rejection", format_cell_means),
        ("rejection rate", frame[frame["truth"].isna()], "rejection", format_rates),
        ("bias", frame, "bias", partial(format_ranges, format_spec="z.2g")),
    ]
    columns = {
        header: summarize(rows.groupby("model")[name])
        for header, rows, name, summarize in summaries
        if rows[name].notna().any()
    }
    if not columns:
        return
    note = "Ranges and means are over the cells and terms, but for an intercept beside others."
    frame = pd.DataFrame(columns, pd.Index(frame["model"].unique(), name="model"))
    yield create_overview_table("methods_overview", "The methods at a glance", note, frame)


def build_rejection_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of rejection rates, and of the sample size that attains the target power."""

    def is_too_high(row: TableRow) -> bool:
        lower_limit = row["rejection"] - Z_95 * row["rejection_mcse"]
        return row["truth"] == 0 and lower_limit > study.get_nominal_rate(row, "methods")

    note = "How often the p-value, or else the confidence interval, rejects a value of 0."
    for table in _build_tables_by_method(study, "rejection", note, is_too_high):
        frame = table.frame
        # Confidence intervals for a positive mean always exclude 0, which is of no interest.
        is_trivial = ((frame["rejection"] == 1) & (frame["truth"].abs() > 0)).all()
        yield replace(
            table,
            title=REJECTION_TITLE,
            show_in_terminal=not (is_trivial and frame["coverage"].notna().all()),
            severity=lambda rows: rows["rejection"].where(rows["truth"] == 0, -rows["rejection"]),
        )
    if len(frame := drop_intercept(study["estimates"])) and study["solutions"].empty:
        yield from build_sample_size_tables(
            "method",
            frame[frame["truth"] != 0],
            ["scenario", "term"],
            "model",
            "rejection",
            "rejection_mcse",
        )


def build_interval_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of the confidence intervals' coverage, width and tail errors."""

    def is_too_low(row: TableRow) -> bool:
        return row["coverage"] + Z_95 * row["coverage_mcse"] < study.get_level(row, "methods")

    note = "How often the confidence interval contains the truth."
    for table in _build_tables_by_method(study, "coverage", note, is_too_low):
        yield replace(table, severity=lambda rows: -rows["coverage"])
    yield from _build_tables_by_method(study, "width", "Of the intervals that are bounded.")
    note = (
        "An interval is too low or too high when it lies wholly below or above the truth. "
        "Bias-eliminated coverage is of the mean estimate."
    )
    measures = ["too_low", "too_high", "bias_eliminated_coverage", "median_width"]
    yield from _build_tables_by_measure(study, "intervals", "Intervals", note, measures)


def build_estimate_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the tables of bias and standard errors, and of the datasets behind them."""
    measures = ["bias", "empirical_se", "model_se", "rmse"]
    title = "Estimator performance"
    for table in _build_tables_by_measure(study, "estimators", title, "", measures):
        formatters = {"truth": _format_truth, **table.formatters}
        note = table.note
        for name, header in EXCLUSION_NAMES.items():
            if name in table.frame and table.frame[name].any():
                formatters[header] = partial(_format_dataset_count, name)
                note = f"Means leave out fits at infinity, and unbounded intervals. {MCSE_NOTE}"
        yield replace(
            table,
            note=note,
            formatters=formatters,
            show_in_terminal=True,
            severity=lambda rows: rows["bias"].abs() / rows["empirical_se"],
        )
    frame = study["estimates"]
    if "truth_source" in frame:
        sources = frame.groupby("model", sort=False)["truth_source"]
        sources = sources.agg(lambda values: ", ".join(values.unique())).reset_index()
        note = "Bias and coverage need a truth: a method's `target` names or gives it."
        formatters = {"truth from": itemgetter("truth_source")}
        yield ReportTable("truths", "Source of the truth", note, sources, ["model"], formatters)
    note = "The model SE is the root mean square of the standard errors that the method reports."
    title = "Medians and standard errors"
    measures = ["median", "mse", "model_se", "se_error"]
    yield from _build_tables_by_measure(study, "standard_errors", title, note, measures)
    if "analysed" in frame and (frame["analysed"] < frame["replicates"]).any():
        yield ReportTable(
            "analysed",
            "The datasets that each method's figures rest on",
            "",
            frame.drop_duplicates([*CELL_COLUMNS, "model"]),
            CELL_COLUMNS,
            {"{}": partial(_format_dataset_count, "analysed")},
            "model",
            show_in_terminal=True,
        )


def build_statistic_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the table of the means of the other values that the methods return."""
    if len(frame := study["statistics"]):
        yield ReportTable(
            "statistics",
            "Means of the methods' other statistics",
            MCSE_NOTE,
            frame,
            [*CELL_COLUMNS, "name"],
            {"{}": create_estimate_formatter("mean", "mcse")},
            "model",
            show_in_terminal=True,
        )


def build_comparison_tables(study: StudyTables) -> Iterator[ReportTable]:
    """Yield the table of paired differences between methods."""
    if (frame := study["comparisons"]).empty:
        return
    frame = frame.dropna(subset="difference").copy()
    # Two methods with the same estimate differ by rounding error alone.
    frame.loc[frame["difference"].abs() + frame["mcse"] < 1e-13, ["difference", "mcse"]] = 0
    frame["measure"] = frame["measure"].replace(MEASURE_NAMES).str.replace("_", " ")
    yield ReportTable(
        "comparisons",
        "Differences between methods",
        f"The method minus the other, or for relative precision its gain over it. {MCSE_NOTE}",
        frame,
        [*TERM_COLUMNS, "model", "other"],
        {"{}": create_estimate_formatter("difference", "mcse")},
        "measure",
    )


def drop_intercept(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `estimates` for terms other than the intercept, if there are any."""
    if "term" not in estimates or (estimates["term"] == INTERCEPT).all():
        return estimates
    return estimates[estimates["term"] != INTERCEPT]


def _build_tables_by_method(
    study: StudyTables,
    measure: str,
    note: str,
    is_highlighted: Callable[[TableRow], bool] | None = None,
) -> Iterator[ReportTable]:
    """Yield the table of `measure` with one column per method. Rates take `is_highlighted`."""
    if study["estimates"].empty or (frame := study["estimates"].dropna(subset=measure)).empty:
        return
    error = f"{measure}_mcse"
    decimal_count = choose_decimal_count(frame[error])

    def format_rate(row: TableRow) -> str:
        dataset_count = row.get("analysed", row["replicates"] - row["failures"])
        text = format_proportion(row[measure], row[error], dataset_count, decimal_count)
        return HighlightedText(text) if is_highlighted and is_highlighted(row) else text

    note = f"{note} {MCSE_NOTE}"
    if is_highlighted and frame[measure].isin([0, 1]).any():
        note += BOUNDARY_RATE_NOTE
    formatters = {
        "{}": format_rate if is_highlighted else create_estimate_formatter(measure, error)
    }
    title = capitalize_first(MEASURE_NAMES[measure])
    yield ReportTable(
        measure,
        title,
        note,
        frame,
        TERM_COLUMNS,
        formatters,
        "model",
        show_in_terminal=True,
        error_column=error,
    )


def _build_tables_by_measure(
    study: StudyTables, name: str, title: str, note: str, measures: Sequence[str]
) -> Iterator[ReportTable]:
    """Yield a table with one row per method, and a column for each of `measures` that exists."""
    frame = study["estimates"]
    measures = [measure for measure in measures if measure in frame and frame[measure].count()]
    if not measures:
        return
    frame = frame.dropna(subset=measures, how="all")
    frame = frame.iloc[frame.groupby(TERM_COLUMNS, sort=False).ngroup().argsort(kind="stable")]
    formatters = {
        MEASURE_NAMES[measure]: create_estimate_formatter(measure, f"{measure}_mcse")
        for measure in measures
    }
    note = f"{note} {MCSE_NOTE}".strip()
    yield ReportTable(name, title, note, frame, [*TERM_COLUMNS, "model"], formatters)


def _format_truth(row: TableRow) -> str:
    return MISSING_TEXT if pd.isna(row["truth"]) else f"{row['truth']:.4g}"


def _format_dataset_count(column: str, row: TableRow) -> str:
    return f"{row[column]:,.0f}"
