"""The saved results of a study."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from qqcover.errors import create_unknown_name_error
from qqcover.files import write_atomically
from qqcover.report.sections import build_sections
from qqcover.report.study_tables import StudyTables
from qqcover.report.terminal import (
    format_all_tables,
    format_answer,
    format_html_summary,
    summarize_study,
)
from qqcover.study.results.parquet import read_parquet, validate_same_run
from qqcover.study.results.report_file import append_digest, preserve_if_edited
lazy from qqcover.report.html import write_report
lazy from qqcover.report.plots.curves import NotebookFigureList, draw_chart, use_report_style

REPORT_FILE = "report.html"
REPLICATES_FILE = "replicates.parquet"


def _create_table_property(name: str) -> Any:
    return property(lambda study: study.tables.get(name, pd.DataFrame()))


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """The results of a study, as `run` and `load` return them.

    It displays as a short summary, and `print` gives the main tables. Each table starts with
    `distribution`, `scenario`, the swept settings and `n`, and has a Monte Carlo standard error
    beside each estimate. A table that the study has no rows for is empty.

    Attributes
    ----------
    rates : DataFrame
        The rejection rate of each band or test, at each threshold `p` of points outside.
    counts : DataFrame
        How many datasets had each number of points outside.
    aspects : DataFrame
        The rejection rate of each diagnostic of the whole-model check.
    critical : DataFrame
        The critical count of points outside, and the critical values of user-defined statistics.
    power : DataFrame
        Power at equal size, by the count of points outside and by the band's width.
    differences, comparisons : DataFrame
        Paired differences between bands, and between methods.
    estimates : DataFrame
        For each model or method and term: bias, standard errors, coverage, width and rejections.
    solutions : DataFrame
        The value of the parameter of `solve` at which the measure attains its target.
    statistics : DataFrame
        The mean of each other number that a user's method returned.
    lines : DataFrame
        The means of the line measures.
    extremes : DataFrame
        The most extreme datasets and those that failed, by their indices for `replay`.
    replicates : DataFrame
        Each dataset's results, if the config has ``keep: replicates``. It is read when first used.
    tables : dict
        All the tables but `replicates`, by name.
    config : dict
        The config, with its defaults filled in.
    metadata : dict
        The config, the libraries' versions and the digests of the inputs.
    folder : Path
        The directory that holds the results.

    Examples
    --------
    >>> import tempfile, qqcover
    >>> config = {"n": 20, "distributions": {"normal": "normal"}, "bands": {"se": "se"}}
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     study = qqcover.run(config, out=directory, replicates=1000, jobs=1)
    >>> study.rates["p"].tolist()
    [1, 2, 4, 8]
    >>> [figure.get_label() for figure in study.plot("too_many")]
    ['too_many_by_cell']
    """

    folder: Path
    tables: dict[str, pd.DataFrame]
    metadata: dict[str, Any]

    rates = _create_table_property("rates")
    counts = _create_table_property("counts")
    aspects = _create_table_property("aspects")
    power = _create_table_property("power")
    differences = _create_table_property("differences")
    comparisons = _create_table_property("comparisons")
    critical = _create_table_property("critical")
    estimates = _create_table_property("estimates")
    solutions = _create_table_property("solutions")
    statistics = _create_table_property("statistics")
    lines = _create_table_property("lines")
    extremes = _create_table_property("extremes")

    @property
    def config(self) -> dict[str, Any]:
        return self.metadata["config"]

    @cached_property
    def replicates(self) -> pd.DataFrame:
        path = self._study_tables.replicates
        return read_parquet(path, self.metadata) if path else pd.DataFrame()

    @property
    def _study_tables(self) -> StudyTables:
        is_kept = "replicates" in self.metadata.get("kept", [])
        path = self.folder / REPLICATES_FILE
        return StudyTables(self.tables, self.config, path if is_kept else None, self.folder)

    def __str__(self) -> str:
        return format_answer(self._study_tables)

    def __repr__(self) -> str:
        return summarize_study(self._study_tables)

    def _repr_html_(self) -> str:
        return format_html_summary(self._study_tables)

    def format_tables(self) -> str:
        """Format every table with all its rows, as ``qqcover run --full`` prints them.

        Returns
        -------
        str
        """
        return format_all_tables(self._study_tables)

    def plot(self, *names: str) -> list[Figure]:
        """Draw the report's figures.

        Parameters
        ----------
        *names : str
            Only the figures whose names have one of these prefixes, such as "coverage".

        Returns
        -------
        list of matplotlib.figure.Figure
            A notebook shows them all. `get_label()` gives each one's name.
        """
        self._validate_replicates()
        charts = [
            chart for part in build_sections(self._study_tables).values() for chart in part.charts
        ]
        for name in names:
            if not any(chart.name.startswith(name) for chart in charts):
                raise create_unknown_name_error("figure", name, [chart.name for chart in charts])
        with use_report_style():
            return NotebookFigureList(
                draw_chart(c) for c in charts if c.name.startswith(names or "")
            )

    def report(self, export: str | Path | None = None) -> Path:
        """Write report.html in the study's directory.

        A report.html that has been edited is first renamed to report-edited-N.html.

        Parameters
        ----------
        export : str or Path, optional
            A directory that receives each table as CSV, Markdown and LaTeX, and each figure as
            PNG, SVG and PDF.

        Returns
        -------
        Path
            The path of report.html.
        """
        self._validate_replicates()
        path = self.folder / REPORT_FILE
        export_directory = Path(export) if export else None
        with write_atomically(path) as temporary_path:
            write_report(self._study_tables, self.metadata, temporary_path, export_directory)
            append_digest(temporary_path)
            preserve_if_edited(path)
        return path

    def _validate_replicates(self) -> None:
        """Raise InputError if a later run has replaced replicates.parquet since it was loaded."""
        path = self._study_tables.replicates
        if path and path.exists():
            validate_same_run(path, self.metadata)
