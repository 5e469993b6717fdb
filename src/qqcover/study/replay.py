"""Regenerate one dataset of a study, with every result that the study recorded for it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from pprint import pformat
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from qqcover.catalogue.entry import resolve_name
from qqcover.envelope.limits import FAILED
from qqcover.errors import InputError, make_printable
from qqcover.inference.methods.data import RESULT_FIELDS
from qqcover.report.plots.qq_data import QQPlotData
from qqcover.report.serialization import format_table
from qqcover.study.config.document import Document, locate_errors
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.plan import Cell
from qqcover.study.execute.executor import limit_blas_threads
from qqcover.study.execute.tasks import Job
from qqcover.study.generate.blocks import iterate_blocks
from qqcover.study.generate.sources import DatasetBlock, get_source
from qqcover.study.measures import outcomes
from qqcover.study.measures.analyses import Analysis
from qqcover.study.measures.recorders import get_recorder
from qqcover.study.measures.rejections import BandPlot, RejectionRecorder
from qqcover.study.results.store import get_run_directory, load, read_inputs
from qqcover.study.results.study import Study
from qqcover.study.results.verification import select_cell_rows, verify_data_files, verify_datasets
from qqcover.study.solve import plan_stored_cells
lazy from qqcover.report.plots.estimates import draw_estimates
lazy from qqcover.report.plots.qq import draw_overlay, draw_panels
lazy from qqcover.study.generate.formula_data import create_table

MAX_LISTED_CELLS = 30
MAX_PRINTED_ROWS = 200

logger = logging.getLogger("qqcover")


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """One dataset of a study, with every result that the study recorded for it.

    Attributes
    ----------
    title : str
        The dataset's cell and replicate index.
    data : DataFrame or object
        The response `y`, and the terms and groupings of a regression. For a `generator` it is what
        that returned, or None if it raised.
    outside : dict
        For each band, the number of points outside; for a test or a check, 1 if it rejects. It is
        None where the dataset could not be tested.
    aspects : dict
        For each check, the aspects that it rejected.
    estimates : DataFrame
        For each `model` or method and each `term`: `truth`, `estimate`, `se`, `low`, `high` and
        `p_value`. A method has no row if its `given` excluded this dataset.
    statistics : DataFrame
        For each `model` and `name`, the `value` of any other number that a method returned.
    measures : dict
        The value of each measure of lines.
    errors : dict
        For each band or method that failed on this dataset, the error message.
    drawings : dict
        The data that `plot` draws for each band.
    check_options : dict
        For each check, the `draws` and `seed` with which `qqcover.check` repeats it.

    Examples
    --------
    >>> import qqcover, tempfile
    >>> config = {"n": 10, "distributions": {"skewed": "expon"}, "methods": {"student": "t"}}
    >>> study = qqcover.run(config, out=tempfile.mkdtemp(), replicates=100)
    >>> replay = qqcover.replay(study, "skewed", 10, 42)
    >>> bool(abs(replay.estimates["estimate"][0] - replay.data["y"].mean()) < 1e-12)
    True
    """

    title: str
    data: Any
    outside: dict[str, int | None]
    aspects: dict[str, list[str]]
    estimates: pd.DataFrame
    statistics: pd.DataFrame
    measures: dict[str, float]
    errors: dict[str, str]
    drawings: dict[str, QQPlotData]
    check_options: dict[str, dict[str, int]]

    def __repr__(self) -> str:
        parts = [make_printable(self.title)]
        if self.outside:
            rows = [[band, self._format_outside(band)] for band in self.outside]
            parts.append(format_table(["band", "points outside"], rows))
        estimates = self.estimates.dropna(axis=1, how="all")
        if len(estimates):
            rows = [[*map(_format_value, row)] for row in estimates.itertuples(index=False)]
            parts.append(format_table(list(estimates.columns), rows, left_aligned_count=2))
        if len(self.statistics):
            rows = [[*map(_format_value, row)] for row in self.statistics.itertuples(index=False)]
            parts.append(format_table(list(self.statistics.columns), rows, left_aligned_count=2))
        if self.measures:
            rows = [[name, _format_value(value)] for name, value in self.measures.items()]
            parts.append(format_table(["measure", "value"], rows))
        if self.errors:
            lines = [f"{label} failed: {message}" for label, message in self.errors.items()]
            parts.append("\n".join(map(make_printable, lines)))
        if isinstance(self.data, pd.DataFrame):
            data = self.data.rename(columns=lambda name: make_printable(str(name)))
            parts.append(data.to_string(max_rows=MAX_PRINTED_ROWS, float_format="{:.10g}".format))
        elif self.data is not None:
            lines = pformat(self.data, sort_dicts=False).splitlines()[:MAX_PRINTED_ROWS]
            parts.append("\n".join(map(make_printable, lines)))
        return "\n\n".join(parts)

    def to_frame(self) -> pd.DataFrame:
        """Return `data` as a table.

        Returns
        -------
        DataFrame

        Raises
        ------
        InputError
            If a generator's data are neither a table, an array nor a dict of columns.
        """
        if self.data is None:
            raise InputError("there is no dataset, because the generator raised an exception.")
        try:
            return pd.DataFrame(self.data)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"the dataset is not a table ({error}). In Python, it is qqcover.replay(...).data."
            ) from None

    def _format_outside(self, band: str) -> str:
        if (count := self.outside[band]) is None:
            return "failed"
        return ", ".join(self.aspects.get(band, ())) or str(count)

    def plot(self, overlay: bool = False) -> Figure:
        """Draw the dataset with its bands or, if it has none, beside its methods' intervals.

        Parameters
        ----------
        overlay : bool, default False
            Whether the bands share one plot. Otherwise each has its own.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if not self.drawings:
            numbers = pd.DataFrame()
            if isinstance(self.data, pd.DataFrame):
                numbers = self.data.select_dtypes("number")
            y = numbers["y"].dropna().to_numpy(float) if "y" in numbers else None
            return draw_estimates(y, self.estimates, self.title)
        if overlay:
            return draw_overlay(self.drawings, self.title)
        figure = draw_panels(self.drawings)
        figure.suptitle(make_printable(self.title), parse_math=False)
        return figure


def _format_value(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return "" if np.isnan(value) else f"{value:.6g}"


def replay(
    study: Study | str | Path, distribution: str, n: int, replicate: float, **swept: Any
) -> Replay:
    """Regenerate one dataset of a study, with the results of its bands and methods.

    Any user function that the cell needs is run from the copy saved with the results.

    Parameters
    ----------
    study : Study, str or Path
        The results, or their directory.
    distribution : str
        A distribution's label, or a swept cell's `scenario`, such as ``"t (df=5)"``.
    n : int
        The sample size.
    replicate : int
        The dataset's index, from 0. `Study.extremes` lists those that are extreme or failed.
    **swept
        The swept values that select one cell of the label, such as ``df=5``.

    Returns
    -------
    Replay

    Raises
    ------
    InputError
        If there is no such dataset, or if it cannot be regenerated as it was recorded, because
        qqcover's random streams or a file that a function reads have changed.

    Examples
    --------
    >>> import qqcover, tempfile
    >>> config = {"n": 20, "distributions": {"t": {"family": "t", "df": [3, 5]}}}
    >>> study = qqcover.run(config, out=tempfile.mkdtemp(), replicates=1000)
    >>> worst = study.extremes.iloc[0]
    >>> replay = qqcover.replay(study, worst.scenario, worst.n, worst.replicate)
    >>> bool(replay.outside[worst.measure] == worst.value)
    True
    """
    study = study if isinstance(study, Study) else load(study)
    cell, inputs = _rebuild_cell(study, str(distribution), n, swept)
    replicate_count = max(
        select_cell_rows(table, cell)["replicates"].max()
        for table in study.tables.values()
        if "replicates" in table and len(select_cell_rows(table, cell))
    )
    if isinstance(replicate, bool) or not (0 <= replicate < replicate_count and replicate % 1 == 0):
        raise InputError(
            f"the replicate must be from 0 to {replicate_count - 1}, not {replicate:.15g}."
        )
    replicate = int(replicate)
    with limit_blas_threads():
        verify_datasets(study, cell, replicate)
        result = _replay_dataset(cell, replicate)
    verify_data_files(study, inputs.reads)
    return result


@np.errstate(all="ignore")
def _replay_dataset(cell: Cell, replicate: int) -> Replay:
    """Generate the dataset `replicate` of `cell`, and apply each of the cell's measures."""
    datasets = next(iterate_blocks(replicate, replicate + 1, cell.block_size))
    block = get_source(cell.source).get_block(datasets)
    index = replicate - datasets.start
    subset = slice(index, index + 1)
    outside: dict[str, int | None] = {}
    aspects = {}
    estimate_rows = []
    statistic_rows = []
    measures = {}
    errors = {}
    drawings = {}
    check_options = {}
    for measure in cell.measures:
        label = measure.label
        recorder = get_recorder(measure.spec)
        with locate_errors(measure.location):
            rows = pd.DataFrame(recorder.get_rows(block, subset)).drop(columns="replicate")
        if isinstance(recorder, RejectionRecorder):
            results = recorder.get_rejections(block, subset)
            has_failed = results.outside[0] == FAILED
            outside[label] = None if has_failed else int(results.outside[0])
            if results.aspects:
                aspects[label] = [name for name, flags in results.aspects.items() if flags[0] > 0]
            for plot_label, plot in recorder.create_plots(label, block, index).items():
                drawings[plot_label] = _label_plot(plot)
            if options := recorder.get_check_options(block, index):
                check_options[label] = options
        elif isinstance(recorder, Analysis):
            analysed = recorder.get_outcomes(block, subset)
            has_failed = (analysed.status == outcomes.FAILED).any()
            statistic_rows += [
                (label, name, value)
                for name, (value,) in sorted(analysed.statistics.items())
                if not np.isnan(value)
            ]
            estimate_rows += [{"model": label} | row for row in rows.to_dict("records")]
        else:
            measures[label] = float(rows["value"][0])
            has_failed = not np.isfinite(measures[label])
        if has_failed:
            errors[label] = recorder.get_error(block, index) or "it has no result for this dataset."
    return Replay(
        title=f"{cell.scenario}, n = {cell.n}, replicate {replicate}",
        data=block.get_table(index) if block.generated else _create_data_table(cell, block, index),
        outside=outside,
        aspects=aspects,
        estimates=pd.DataFrame(estimate_rows, columns=["model", "term", "truth", *RESULT_FIELDS]),
        statistics=pd.DataFrame(statistic_rows, columns=["model", "name", "value"]),
        measures=measures,
        errors=errors,
        drawings=drawings,
        check_options=check_options,
    )


def _rebuild_cell(
    study: Study, raw_name: str, n: int, swept: dict[str, Any]
) -> tuple[Cell, Inputs]:
    """Plan only the distribution `raw_name`, so that no other distribution's code is run."""
    labels: dict[str, str] = {}
    for table in (table for key, table in study.tables.items() if key != "solutions"):
        pairs = table[["distribution", "scenario"]].drop_duplicates()
        for label, scenario in pairs.itertuples(index=False):
            labels |= {label: label, scenario: label}
    name = resolve_name("distribution", raw_name, labels)
    label = labels[name]
    document = Document(
        study.config | {"distributions": {label: study.config["distributions"][label]}}
    )
    inputs = Inputs(
        get_run_directory(study) / study.metadata.get("origin", "."), read_inputs(study)
    )
    cell = _find_cell(plan_stored_cells(document, inputs, study.tables, name, n), name, n, swept)
    functions = Job(cell, cell.measures).functions
    if function_names := dict.fromkeys(function.name for function in functions):
        logger.info(f"Using the stored copy of {', '.join(map(repr, function_names))}.")
    return cell, inputs


def _find_cell(cells: list[Cell], name: str, n: int, swept: dict[str, Any]) -> Cell:
    """Return the only cell with the distribution or scenario `name`, `n` and the `swept` values."""
    cells_with_name = [cell for cell in cells if name in (cell.distribution, cell.scenario)]
    cells_with_n = [cell for cell in cells_with_name if cell.n == n]
    if not cells_with_n:
        sizes = ", ".join(map(str, sorted({cell.n for cell in cells_with_name})))
        raise InputError(f"the study has no n = {n}. It has {sizes}.")
    matches = [cell for cell in cells_with_n if swept.items() <= cell.swept.items()]
    if len(matches) != 1:
        choices = ", ".join(repr(cell.scenario) for cell in cells_with_n[:MAX_LISTED_CELLS])
        raise InputError(f"name just one cell of {name!r} as the distribution: {choices}.")
    return matches[0]


def _create_data_table(cell: Cell, block: DatasetBlock, index: int) -> pd.DataFrame:
    """Return the response, terms and group indices of the dataset at `index` in `block`.

    If a measure of `cell` has a formula, the table also has the factors that a formula can name.
    """
    columns = {"y": block.observed[index]}
    design = block.design.select_dataset(index)
    if design_spec := cell.source.design:
        columns |= dict(zip(design_spec.terms[1:], design.terms[0, 1:], strict=True))
    table = pd.DataFrame(columns | {term.name: term.codes for term in design.random_terms})
    if any(getattr(measure.spec, "formula", None) for measure in cell.measures):
        return table.assign(**create_table(block, slice(index, index + 1)))
    return table


def _label_plot(plot: BandPlot) -> QQPlotData:
    """Return `plot` with its title, legend and axis labels."""
    procedure = plot.procedure
    title = f"{plot.limits.is_outside(plot.sorted_residuals).sum()} outside"
    if np.isnan(plot.limits.lower).all():
        title = "Cannot be tested"
    return QQPlotData(
        plot.axis.quantiles,
        plot.sorted_residuals,
        *plot.limits,
        *plot.line,
        get_row_name=lambda rank: str(plot.row_indices[rank]),
        title=title,
        band_name=f"{100 * procedure.level:g}% band",
        line_name=f"{procedure.line} line",
        x_name="Theoretical quantiles",
        y_name=f"{procedure.qq.residual.capitalize()} residuals" if procedure.qq.k else "y",
    )
