"""The sections of a study's report, in display order."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from qqcover.report.chart import Chart
from qqcover.report.sections import bands, datasets, estimator_charts, estimators, power, solutions
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import ReportTable


class ReportSection(NamedTuple):
    """A section's tables and charts, generated lazily."""

    tables: Iterable[ReportTable]
    charts: Iterable[Chart] = ()


def build_sections(study: StudyTables) -> dict[str, ReportSection]:
    """Return the sections, keyed by the names that the page template uses."""
    return {
        name: ReportSection((replace(table, factors=study.factors) for table in tables), charts)
        for name, (tables, charts) in _list_sections(study).items()
    }


def _list_sections(study: StudyTables) -> dict[str, ReportSection]:
    overview_tables = chain(
        estimators.build_overview_tables(study), bands.build_overview_tables(study)
    )
    build_charts = estimator_charts.build_measure_charts
    return {
        "solutions": ReportSection(solutions.build_tables(study), solutions.build_charts(study)),
        # A mean over the points that `solve` evaluated would say nothing.
        "overview": ReportSection(overview_tables if study["solutions"].empty else ()),
        **{
            kind: ReportSection(
                bands.build_rate_tables(study, kind), bands.build_rate_charts(study, kind)
            )
            for kind in bands.RATE_KINDS
        },
        "aspects": ReportSection(
            bands.build_aspect_tables(study), bands.build_aspect_charts(study)
        ),
        "critical": ReportSection(
            bands.build_critical_tables(study), bands.build_critical_charts(study)
        ),
        "power": ReportSection(power.build_tables(study), power.build_charts(study)),
        "lines": ReportSection(
            datasets.build_line_tables(study), datasets.build_line_charts(study)
        ),
        "intervals": ReportSection(
            estimators.build_interval_tables(study),
            chain(
                build_charts(study, "coverage", "width"), estimator_charts.build_zip_plots(study)
            ),
        ),
        "rejection": ReportSection(
            estimators.build_rejection_tables(study), build_charts(study, "rejection")
        ),
        "estimates": ReportSection(
            estimators.build_estimate_tables(study), build_charts(study, "bias", "rmse")
        ),
        "statistics": ReportSection(
            estimators.build_statistic_tables(study), estimator_charts.build_statistic_charts(study)
        ),
        "differences": ReportSection(
            chain(bands.build_difference_tables(study), estimators.build_comparison_tables(study))
        ),
        "failures": ReportSection(datasets.build_failure_tables(study)),
        "replays": ReportSection(datasets.build_replay_tables(study)),
    }
