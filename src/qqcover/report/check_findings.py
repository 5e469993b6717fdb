"""The findings of one check as data, from which its text and figures are rendered."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd

from qqcover.dataset import DroppedRow
from qqcover.diagnostics.diagnostic import DiagnosticPanel
from qqcover.goodness_of_fit.procedure import Procedure
from qqcover.goodness_of_fit.result import GoodnessOfFitResult
from qqcover.notes import Note
from qqcover.options import Options
from qqcover.report.departure import Departure
from qqcover.report.notes import format_note

RANDOM_EFFECT_COLUMNS = ["effect", "group", "quantile", "standardized", "lower", "upper", "outside"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CheckFindings:
    """What a check found. `qqcover.Check` documents the public attributes."""

    options: Options
    procedure: Procedure
    test_result: GoodnessOfFitResult
    points: pd.DataFrame
    intercept: float
    slope: float
    aspects: pd.DataFrame
    untested_aspects: list[str]  # those that apply to the model, but that `options` excludes
    departure: Departure
    coefficients: dict[str, float]
    parameters: dict[str, float]
    log_likelihood: float
    aic: float
    dropped: list[DroppedRow]
    raw_notes: list[Note]
    response_name: str | None
    is_regression: bool  # False for a univariate sample
    is_saturated: bool  # whether the fit reproduces every 0/1 response, so that no test has power

    @property
    def n(self) -> int:
        """The number of rows that were used."""
        return len(self.points)

    @property
    def p_value(self) -> float:
        """The p-value of the simultaneous test of all aspects."""
        return float(self.test_result.p_value)

    @property
    def consistent(self) -> bool:
        """Whether the model is not rejected."""
        return self.p_value > self.test_result.alpha

    @property
    def outside(self) -> int:
        """The number of points of the Q-Q plot that are outside its band."""
        return int(self.test_result.outside.sum())

    @property
    def outside_rows(self) -> list[Hashable]:
        """The labels of the rows that are outside the band of the Q-Q plot."""
        return self.points["row"][self.points["outside"]].tolist()

    @property
    def dropped_rows(self) -> list[Hashable]:
        """The labels of the rows that were not used."""
        return [dropped.row for dropped in self.dropped]

    @property
    def notes(self) -> list[str]:
        """The sentence of each of `raw_notes`."""
        return [format_note(note) for note in self.raw_notes]

    @property
    def resolution(self) -> float:
        """The rounding step of the response, or 0."""
        return self.test_result.resolution

    @property
    def simulations(self) -> int:
        """The number of parametric bootstrap datasets."""
        return self.test_result.stats.simulation_count

    @property
    def failed_simulations(self) -> int:
        """The number of parametric bootstrap datasets whose refit failed."""
        return self.test_result.stats.failure_count

    @property
    def other_verdicts(self) -> float | None:
        """The fraction of other randomizations of the residuals that give the opposite result."""
        return self.test_result.other_verdicts

    @property
    def random_effect_panels(self) -> list[DiagnosticPanel]:
        """The Q-Q panel of each random effect."""
        return [
            panel
            for result in self.test_result.diagnostic_results
            if result.diagnostic.aspect == "random_effects"
            for panel in result.create_panels()
        ]

    @property
    def random_effects(self) -> pd.DataFrame:
        """The points of `random_effect_panels`, with one row for each effect and group."""
        rows = []
        for panel in self.random_effect_panels:
            columns = panel.labels, panel.x, panel.values, panel.lower, panel.upper, panel.outside
            rows += [(panel.y_name, *point) for point in zip(*columns, strict=True)]
        return pd.DataFrame(rows, columns=RANDOM_EFFECT_COLUMNS).astype({"outside": bool})
