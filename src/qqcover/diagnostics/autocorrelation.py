"""Autocorrelation: residuals that resemble their neighbours along a time or another ordering."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.correlation import (
    NAMED_ASPECT_WEIGHT,
    CorrelationDiagnostic,
    has_fixed_effects,
)
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.diagnostics.pairs import MIN_PAIR_COUNT, create_lag_pairs
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.models.series import select_series_groups
from qqcover.numerics.kernel import Array, Integers

MAX_LAG = 14  # It covers a week of days and a year of months.
HIGHER_LAG_LIMIT_MULTIPLIER = 1.45  # Most dependence is strongest at lags 0 and 1.
MIN_CELLS_PER_GROUP = 3  # Two residuals without their mean always have a correlation of -1.
PANEL_WEIGHT_FRACTION = 0.25  # for the mean series of groups that share their times
INTERLEAVED_WEIGHT_FRACTION = 0.5  # for the series within groups that take turns in one series
MIN_INTERLEAVED_FRACTION = 0.3  # of the neighbours in time that are from different groups


class AutocorrelationDiagnostic(CorrelationDiagnostic):
    """The correlogram of the residuals along `values`, of shape (n,), which is labelled `name`.

    With `groups`, it is computed within them, after subtracting their means. Lag 0 is the
    correlation between rows that have the same value, and is tested if `has_lag_zero`.
    """

    aspect = "autocorrelation"
    lower_limit_multiplier = 1.1

    def __init__(
        self,
        name: str,
        values: Array,
        groups: Integers | None = None,
        max_lag: int = MAX_LAG,
        has_lag_zero: bool = True,
    ) -> None:
        self.name = name
        self.pairs = create_lag_pairs(values, groups, max_lag)
        self.is_within_groups = groups is not None
        cell_groups = np.zeros(self.pairs.cells.max() + 1, np.int64)
        cell_groups[self.pairs.cells] = self.pairs.groups
        series_length = np.bincount(cell_groups).max()
        lags = np.append(0, self.pairs.distances).astype(int)
        is_tested = (lags <= max(series_length / 2, 1)) & (series_length >= MIN_CELLS_PER_GROUP)
        is_tested[0] = has_lag_zero and self.pairs.tie_count >= MIN_PAIR_COUNT and series_length > 1
        self.columns = np.flatnonzero(is_tested)
        self.lags = lags[is_tested]

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has a time."""
        return design.time is not None

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return the correlogram within any groups, and that across them."""
        design = context.data.design
        assert design.time is not None
        _, groups = select_series_groups(design, design.time) or (None, None)
        within, across = cls("time", design.time, groups), cls("time", design.time)
        if groups is None:
            candidates = [(across, 1.0)]
        elif 2 * len(np.unique(design.time)) <= design.n:
            across.pairs = across.pairs.with_groups(groups)
            candidates = [(within, 1.0), (across, PANEL_WEIGHT_FRACTION)]
        elif _are_interleaved(design.time, groups):
            across.pairs = across.pairs.with_groups(groups)
            candidates = [(within, INTERLEAVED_WEIGHT_FRACTION), (across, 1.0)]
        else:  # Consecutive groups form one series, unless a random effect separates them.
            candidates = [(within if design.random_terms else across, 1.0)]
        diagnostics: list[Diagnostic] = []
        for diagnostic, fraction in candidates:
            diagnostic.alpha_weight = NAMED_ASPECT_WEIGHT * fraction
            if diagnostic.prepare_for_design(design):
                diagnostics.append(diagnostic)
        return diagnostics

    def prepare_for_design(self, design: Design) -> bool:
        """Omit what the terms of `design` allow for, and return whether any lag remains."""
        self.pairs = self.pairs.merge_random_groups(design)
        if not self.pairs.tie_count:
            self.columns, self.lags = self.columns[self.lags > 0], self.lags[self.lags > 0]
        return len(self.lags) > 0 and not has_fixed_effects(design, self.pairs.cells)

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the correlation at each of `lags`."""
        return self.pairs.compute_correlations(batch)[:, self.columns]

    def inflate_variance(self, variance: Array) -> Array:
        """Return `variance`, increased beyond lag 1."""
        return variance * np.where(self.lags > 1, HIGHER_LAG_LIMIT_MULTIPLIER**2, 1)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the correlogram."""
        x_name = f"Lag in {self.name}" + (", within groups" if self.is_within_groups else "")
        x = self.lags.astype(float)
        return [
            DiagnosticPanel(
                self.aspect, "correlogram", x_name, "Correlation", x, curve, lower, upper
            )
        ]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the correlation at the most extreme lag."""
        point = int(np.abs(scores).argmax())
        values = {
            "lag": int(self.lags[point]),
            "is_excess": bool(scores[point] > 0),
            "is_within_groups": self.is_within_groups,
            "has_ties": self.pairs.cells.max() + 1 < len(self.pairs.cells),
        }
        return EffectSize(self.name, float(np.clip(curve[point], -1, 1)), self.aspect, values)


def _are_interleaved(time: Array, groups: Integers) -> bool:
    """Return whether neighbours in `time`, (n,), are often from different `groups`."""
    changes = np.diff(groups[np.lexsort([groups, time])]) != 0
    return bool(changes.mean() >= MIN_INTERLEAVED_FRACTION)
