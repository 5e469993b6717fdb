"""Run a config's `solve`: one root search for each cell, method and term, on shared cells."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd

from qqcover.catalogue.entry import resolve_name
from qqcover.errors import InputError
from qqcover.study.config.document import Document
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.parameter import DesignVariant, ParameterPlanner, normalize_number
from qqcover.study.config.plan import Cell, Plan, make_plan
from qqcover.study.config.specs import AnalysisSpec, RejectionSpec
from qqcover.study.execute.executor import TaskExecutor
from qqcover.study.execute.preflight import run_preflight
from qqcover.study.execute.runner import StudyRunner, iter_target_counts
from qqcover.study.results.performance import MEASURES, RATES
from qqcover.study.results.tables import describe_cells, get_swept_column_name, make_tables
from qqcover.study.solve_search import (
    CurvePoint,
    Requests,
    RootSearch,
    Scale,
    SearchInterval,
    Solution,
    get_pilot_count,
)

BAND_MEASURE = "rate"
PROBABILITIES = BAND_MEASURE, *RATES, "bias_eliminated_coverage"
POSITIVE_MEASURES = "empirical_se", "mse", "rmse", "model_se", "width", "median_width"


@dataclass(eq=False)
class CellSeries:
    """The cells that differ only in the parameter, and the search for each of their measures."""

    template: Cell  # It is one of the cells, without the parameter in `swept`.
    column: str
    variant: DesignVariant
    domain: SearchInterval
    cells: dict[float, Cell] = field(default_factory=dict)
    counts: dict[float, int] = field(default_factory=dict)  # The replicates run at each value.
    curves: dict[tuple[str, str], dict[float, CurvePoint]] = field(default_factory=dict)


class StudySolver:
    """A solver of the `solve` section that `planner` holds. It validates that section at once.

    `executor` runs the preflight of each new cell, unless it is None. `constant_plan` has the cells
    of distributions that do not take the parameter, which are run as in any other study.
    """

    def __init__(self, planner: ParameterPlanner, executor: TaskExecutor | None) -> None:
        self.planner = planner
        self.executor = executor
        self.plan = planner.bounds_plan
        self.solve = planner.solve
        self.series: dict[Hashable, CellSeries] = {}
        self.constant_plan = replace(self.plan, cells=[])
        self._planned_values: set[tuple[DesignVariant, float]] = set()
        self.measure, self.scale = self._resolve_measure()
        self.labels = self._resolve_labels()
        is_integer = self._requires_integers()
        for variant in planner.variants:
            domain = SearchInterval(variant.lower, variant.upper, 1 if is_integer else variant.step)
            for cell in planner.make_plan(variant.data, [variant.lower]).cells:
                if column := planner.get_column(cell):
                    template = self._remove_parameter(cell, column)
                    self.series[_get_key(template)] = CellSeries(template, column, variant, domain)
                else:
                    self.constant_plan.cells.append(cell)

    def run(self, runner: StudyRunner) -> tuple[Plan, pd.DataFrame]:
        """Run the searches on `runner`. Return the plan of all cells, and the table `solutions`."""
        final_counts = list(iter_target_counts(self.plan))
        pilot_count = get_pilot_count(final_counts[0])
        self._evaluate(  # The results at the bounds name the terms.
            runner,
            {
                (series, bound): pilot_count
                for series in self.series.values()
                for bound in (series.domain.lower, series.domain.upper)
            },
        )
        searches: dict[tuple[CellSeries, str, str], Requests[Solution]] = {}
        for series, label, term in self._list_targets():
            search = RootSearch(
                series.domain,
                series.curves[label, term],
                self.solve.value,
                self.scale,
                final_counts,
                self.plan.config.target_mcse,
            )
            searches[series, label, term] = search.run()
        solutions: dict[tuple[CellSeries, str, str], Solution] = {}
        while pending := [target for target in searches if target not in solutions]:
            requests: dict[tuple[CellSeries, float], int] = defaultdict(int)
            for target in pending:
                try:
                    for value, count in next(searches[target]).items():
                        requests[target[0], value] = max(requests[target[0], value], count)
                except StopIteration as stop:
                    solutions[target] = stop.value
            self._evaluate(runner, requests)
        self._run_preflight(runner, self.constant_plan.cells)
        cells = [s.cells[value] for s in self.series.values() for value in sorted(s.counts)]
        table = self._create_table({target: solutions[target] for target in searches})
        return replace(self.plan, cells=cells + self.constant_plan.cells), table

    def _resolve_measure(self) -> tuple[str, Scale]:
        """Return the measure's name and scale, after validating the target value on that scale."""
        annotate_errors = self.planner.document.annotate_errors
        with annotate_errors("solve", "measure"):
            measure = resolve_name("measure", self.solve.measure, [*MEASURES, BAND_MEASURE])
        value = self.solve.value
        with annotate_errors("solve", "value"):
            if measure in PROBABILITIES and not 0 < value < 1:
                raise InputError(f"{measure} needs a value between 0 and 1, not {value:g}.")
            if measure in POSITIVE_MEASURES and value <= 0:
                raise InputError(f"{measure} needs a positive value, not {value:g}.")
        if measure in PROBABILITIES:
            return measure, "probit"
        return measure, "log" if measure in POSITIVE_MEASURES else "identity"

    def _resolve_labels(self) -> list[str]:
        """Return the labels of the methods, models or bands to solve for."""
        annotate_errors = self.planner.document.annotate_errors
        is_band = self.measure == BAND_MEASURE
        labels = {
            measure.label: None
            for cell in self.plan.cells
            for measure in cell.measures
            if isinstance(measure.spec, RejectionSpec if is_band else AnalysisSpec)
        }
        if not labels:
            section, other = ("bands", "rejection") if is_band else ("methods", BAND_MEASURE)
            with annotate_errors("solve", "measure"):
                raise InputError(
                    f"{self.measure} is measured for `{section}`, and the config has none. The "
                    f"rejection rate of what it has is `{other}`."
                )
        with annotate_errors("solve", "model"):
            model = self.solve.model
            return [resolve_name("model", model, labels)] if model else list(labels)

    def _requires_integers(self) -> bool:
        """Return whether the bounds are integers, and the study refuses a fraction between them."""
        variant = self.planner.variants[0]
        if variant.step or variant.lower % 1 or variant.upper % 1:
            return False
        try:
            plan = self.planner.make_plan(variant.data, [variant.upper - 0.5])
            run_preflight(plan, self.executor or TaskExecutor(), self.planner.inputs.reads)
        except InputError:
            return True
        return False

    def _list_targets(self) -> list[tuple[CellSeries, str, str]]:
        """Return the series, label and term of each search."""
        targets = [(series, *key) for series in self.series.values() for key in series.curves]
        if not self.solve.term:
            return targets
        with self.planner.document.annotate_errors("solve", "term"):
            term = resolve_name("term", self.solve.term, dict.fromkeys(t for *_, t in targets))
        return [target for target in targets if target[-1] == term]

    def _evaluate(self, runner: StudyRunner, requests: dict[tuple[CellSeries, float], int]) -> None:
        """Bring each series and value in `requests` to its count, and update the curves."""
        requests = {
            (series, value): count
            for (series, value), count in requests.items()
            if count > series.counts.get(value, 0)
        }
        if not requests:
            return
        for series, value in requests:
            self._plan_cells(series.variant, value)
        self._run_preflight(runner, [s.cells[x] for s, x in requests if x not in s.counts])
        cells_by_count = defaultdict(list)
        for (series, value), count in requests.items():
            cells_by_count[count].append(series.cells[value])
            series.counts[value] = count
        for count, cells in sorted(cells_by_count.items()):
            runner.advance_cells(cells, count)
        cells = [series.cells[value] for series, value in requests]
        points = {(cell.scenario, cell.n): key for cell, key in zip(cells, requests, strict=True)}
        tables = make_tables(replace(self.plan, cells=cells), runner.accumulators)
        for scenario, n, label, term, *figures in self._iter_rows(tables):
            series, value = points[scenario, n]
            if label in self.labels:
                series.curves.setdefault((label, term), {})[value] = CurvePoint(*figures)

    def _iter_rows(self, tables: dict[str, pd.DataFrame]) -> Iterator[tuple]:
        """Yield the scenario, n, label, term and CurvePoint fields of each result in `tables`."""
        if self.measure == BAND_MEASURE:  # A band's first row has its lowest threshold p.
            rows = tables["rates"].drop_duplicates(["scenario", "n", "band"])
            rows = rows.assign(term="", analysed=rows["replicates"] - rows["failures"])
            label, error = "band", "mcse"
        elif "estimates" in tables:
            rows, label, error = tables["estimates"], "model", f"{self.measure}_mcse"
        else:
            return
        columns = ["scenario", "n", label, "term", self.measure, error, "replicates", "analysed"]
        yield from rows[columns].itertuples(index=False, name=None)

    def _plan_cells(self, variant: DesignVariant, value: float) -> None:
        """Give every series of `variant` its cell at `value`."""
        if (variant, value) in self._planned_values:
            return
        self._planned_values.add((variant, value))
        for cell in self.planner.make_plan(variant.data, [value]).cells:
            if column := self.planner.get_column(cell):
                self.series[_get_key(self._remove_parameter(cell, column))].cells[value] = cell

    def _remove_parameter(self, cell: Cell, column: str) -> Cell:
        swept = {name: value for name, value in cell.swept.items() if name != column}
        return replace(cell, swept=swept, n=0 if self.planner.is_sample_size else cell.n)

    def _run_preflight(self, runner: StudyRunner, cells: list[Cell]) -> None:
        """Add the digests of `cells` to the checkpoint keys of `runner`."""
        if not cells or self.executor is None:
            return
        # With the bounds included, a method that fails only at these values is not refused.
        plan = replace(self.plan, cells=[*cells, *self.plan.cells])
        dependencies = run_preflight(plan, self.executor, runner.dependencies.file_digests)
        runner.dependencies.output_digests |= dependencies.output_digests

    def _create_table(self, solutions: dict[tuple[CellSeries, str, str], Solution]) -> pd.DataFrame:
        is_n = self.planner.is_sample_size
        cells = describe_cells([series.template for series, *_ in solutions])
        rows = [
            {
                "model": label,
                "term": term,
                "parameter": "n" if is_n else get_swept_column_name(series.column),
                "measure": self.measure,
                "value": float(self.solve.value),
                "solution": float(solution.solution),
                "mcse": solution.mcse,
                "root": float(solution.root),
                "status": solution.status,
                "total_replicates": sum(series.counts.values()),
            }
            for (series, label, term), solution in solutions.items()
        ]
        if all(solution.status != "solved" for solution in solutions.values()):
            lower, upper = self.solve.bounds
            logging.getLogger("qqcover").warning(
                f"Found no solution: no {self.solve.parameter} within the bounds, {lower:g} to "
                f"{upper:g}, was identified at which {self.measure} is {self.solve.value:g}. The "
                "column `status` of `solutions` gives the reason."
            )
        if is_n:
            cells = cells.drop(columns="n")
        return pd.concat([cells, pd.DataFrame(rows)], axis=1)


def _get_key(template: Cell) -> Hashable:
    return template.scenario, template.n


def plan_stored_cells(
    document: Document, inputs: Inputs, tables: dict[str, pd.DataFrame], name: str, n: int
) -> list[Cell]:
    """Return the cells of the saved config `document`, which has one distribution.

    With `solve`, they are the points in `tables` of the distribution or scenario `name`, and only
    those of size `n` if it has any.
    """
    (label,) = document.data["distributions"]
    solutions = tables.get("solutions")
    if solutions is None or not (is_solved := solutions["distribution"] == label).any():
        return make_plan(document, inputs).cells
    column = solutions["parameter"][is_solved].iloc[0]
    rows = tables["rates" if solutions["measure"].iloc[0] == BAND_MEASURE else "estimates"]
    rows = rows[rows["distribution"] == label]
    for mask_column, value in ("scenario", name), ("n", n):
        if (mask := rows[mask_column] == value).any():
            rows = rows[mask]
    evaluated = set(zip(rows["scenario"], rows["n"], strict=True))
    planner = ParameterPlanner(document, inputs)
    cells = []
    for variant in planner.variants:
        for value in sorted(set(rows[column])):
            with suppress(InputError):  # The value may be admissible only in another variant.
                cells += planner.make_plan(variant.data, [normalize_number(value)]).cells
    return [cell for cell in cells if (cell.scenario, cell.n) in evaluated]
