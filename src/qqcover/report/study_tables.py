"""A study's stored tables, and derived values that the report's tables and figures share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqcover.catalogue.methods import TESTS
from qqcover.report.table import format_count, format_range, format_setting

CELL_COLUMNS = ["scenario", "n"]
MAX_FACTOR_COLUMNS = 6  # with more swept factors, the scenario's name is the more compact
MIN_SWEEP_LENGTH = 3  # fewer values are not plotted as a curve


class SweepPoint(NamedTuple):
    """A scenario's position on its distribution's longest numeric parameter sweep."""

    parameter: str
    value: float
    curve: str  # the other factors, formatted


@dataclass(frozen=True)
class StudyTables:
    """A study's result tables by name, with its config. An absent table reads as empty."""

    tables: Mapping[str, pd.DataFrame]
    config: Mapping[str, Any]
    replicates: Path | None = None  # the per-dataset results, if stored
    directory: Path = Path()

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables.get(name, pd.DataFrame())

    @property
    def bands(self) -> list[str]:
        return list(self.config["bands"])

    @property
    def estimators(self) -> list[str]:
        """The labels of the models and the methods."""
        return list(self["estimates"]["model"].unique())

    def get_level(self, row: Mapping[str, Any], section: str = "bands") -> float:
        """Return the confidence level of `row`'s band, or of its method if `section` is "methods".

        A swept level is read from `row` itself.
        """
        label = row["band" if section == "bands" else "model"]
        entry_level = self.config.get(section, {}).get(label, {}).get("level")
        if not isinstance(level := entry_level or self.config["level"], list):
            return level
        names = [f"{section}_{label}_level", f"{label}_level"] if entry_level else []
        row_levels = (row[name] for name in [*names, "param_level", "level"] if name in row)
        return next(row_levels, level[0])

    def get_nominal_rate(self, row: Mapping[str, Any], section: str = "bands") -> float:
        return round(1 - self.get_level(row, section), 12)

    @cached_property
    def tests(self) -> set[str]:
        """The labels of the bands that are hypothesis tests, and so have no count of points."""
        if "test" in (rates := self["rates"]):
            return set(rates["band"][rates["test"].astype(bool)])
        return {label for label, band in self.config["bands"].items() if band["method"] in TESTS}

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row per cell: distribution, scenario, n, replicate count and swept settings."""
        cell_tables = [
            table
            for name, table in self.tables.items()
            if name != "solutions" and "replicates" in table and len(table)
        ]
        # A scenario's name gives each swept setting, as in "t (df=5)".
        names = " ".join(pd.concat([table["scenario"] for table in cell_tables]).unique())
        swept = [
            column
            for column in cell_tables[0]
            if any(f"{prefix}{_get_setting_name(column)}=" in names for prefix in "( ")
            and f"param_{column}" not in cell_tables[0]
        ]
        columns = list(dict.fromkeys(["distribution", *CELL_COLUMNS, "replicates", *swept]))
        return pd.concat([table.reindex(columns=columns) for table in cell_tables]).drop_duplicates(
            CELL_COLUMNS
        )

    @property
    def summary(self) -> str:
        cells = len(self.cells)
        dataset_range = format_range(self.cells["replicates"], ",")
        return (
            f"{format_count(cells, 'cell')}, with {dataset_range} simulated datasets per cell. "
            f"Seed {self.config['seed']}."
        )

    @cached_property
    def settings(self) -> pd.DataFrame:
        """The distribution and each swept factor, indexed by scenario. NaN where not swept."""
        settings = self.cells.drop_duplicates("scenario").set_index("scenario")
        return settings.drop(columns=["n", "replicates"]).rename(columns=_get_setting_name)

    @cached_property
    def factors(self) -> pd.DataFrame:
        """The `settings` as text, without the distribution if it is the only one beside factors."""
        settings = self.settings.iloc[:, 1:].dropna(axis=1, how="all")
        if len(settings.columns) > MAX_FACTOR_COLUMNS:
            return self.settings.index.to_frame(name="distribution")
        factors = settings.astype(object).map(format_setting, na_action="ignore").fillna("")
        distributions = self.settings.iloc[:, 0]
        if factors.columns.empty or distributions.nunique() > 1:
            factors.insert(0, "distribution", distributions, allow_duplicates=True)
        return factors

    def format_scenario(self, scenario: str, without: str | None = None) -> str:
        """Format the factors of `scenario` other than `without`, as in "t, df = 5"."""
        return ", ".join(
            level if name == "distribution" else f"{name}\N{NBSP}=\N{NBSP}{level}"
            for name, level in self.factors.loc[scenario].items()
            if level and name != without
        )

    def format_cell_name(self, rows: pd.DataFrame) -> str:
        """Format the factors and the n of the first of `rows`."""
        return format_panel_title(self.format_scenario(rows["scenario"].iloc[0]), rows["n"].iloc[0])

    @cached_property
    def sweeps(self) -> dict[str, SweepPoint]:
        """The sweep position of each swept scenario, keyed by scenario."""
        sweeps = {}
        for _, rows in self.settings.groupby(self.settings.iloc[:, 0]):
            value_counts = rows.dropna(axis=1).select_dtypes("number").nunique()
            if not (value_counts >= MIN_SWEEP_LENGTH).any():
                continue
            parameter = value_counts.idxmax()
            for scenario, value in rows[parameter].items():
                curve = self.format_scenario(scenario, without=parameter)
                sweeps[scenario] = SweepPoint(parameter, value, curve)
        return sweeps

    @cached_property
    def truth_sources(self) -> dict[str, list[str]]:
        """The labels of the methods that are scored against each source of the truth."""
        if "truth_source" not in (estimates := self["estimates"]):
            return {}
        labels = estimates.groupby("truth_source", sort=False)["model"].unique()
        return {source: list(models) for source, models in labels.items()}

    @cached_property
    def first_rates(self) -> pd.DataFrame:
        """The rows of `rates` at the smallest threshold of each band in each cell."""
        if self["rates"].empty:
            return pd.DataFrame(columns=[*CELL_COLUMNS, "band", "kind", "p", "rate"])
        return self["rates"].drop_duplicates([*CELL_COLUMNS, "band"])

    @property
    def first_threshold(self) -> str:
        p = self.first_rates["p"].unique()
        return f"p = {p[0]}" if len(p) == 1 else "the smallest p that was tabulated"

    @cached_property
    def _count_rows(self) -> dict[tuple[str, int, str], np.ndarray]:
        return self["counts"].groupby([*CELL_COLUMNS, "band"]).indices

    def get_outside_histogram(self, scenario: str, n: int, band: str) -> OutsideCountHistogram:
        rows = self._count_rows[scenario, n, band]
        return OutsideCountHistogram(
            *(self["counts"][name].to_numpy()[rows] for name in OutsideCountHistogram._fields)
        )


def format_panel_title(factors: str, n: int) -> str:
    """Join the formatted `factors`, which may be empty, and the sample size `n`."""
    return ", ".join(filter(None, [factors, f"n\N{NBSP}=\N{NBSP}{n:,}"]))


def _get_setting_name(column: str) -> str:
    """Strip the prefix that `column` has if its setting shares a name with a result column."""
    return column.removeprefix("param_")


class OutsideCountHistogram(NamedTuple):
    """The number of datasets at each count of points outside, in ascending order of count."""

    outside: np.ndarray
    datasets: np.ndarray

    def compute_rate(self, p: np.ndarray) -> np.ndarray:
        """Return the fraction of datasets with >= `p` points outside, interpolated linearly."""
        tail_counts = np.append(self.datasets[::-1].cumsum()[::-1], 0)
        below, above = tail_counts[np.searchsorted(self.outside, [np.floor(p), np.ceil(p)])]
        return (below + p % 1 * (above - below)) / tail_counts[0]

    def find_threshold(self, rate: float) -> int:
        """Return the smallest p at which the rejection rate is below `rate`."""
        return int(self.outside[self.compute_rate(self.outside) >= rate][-1]) + 1
