"""Autocorrelation along a numeric predictor, as from a seasonal wave or serial errors in a year."""

import numpy as np
from numpy.polynomial.legendre import legvander

from qqcover.dataset import Design
from qqcover.diagnostics.autocorrelation import AutocorrelationDiagnostic, select_series_groups
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

# An evenly spaced predictor is probably a time, so it has more weight.
REGULAR_ALPHA_WEIGHT = 0.5
IRREGULAR_ALPHA_WEIGHT = 0.05
MIN_REGULAR_GAP_FRACTION = 0.7  # Of the gaps between distinct values, within 20% of their median.
MIN_DISTINCT_COUNT = 12  # The nonlinearity diagnostic covers a predictor with fewer values.
MAX_PREDICTOR_COUNT = 3  # Each needs a pass over every simulation.
MAX_LAG = 3
SMOOTH_DEGREE = 10


class NeighbourCorrelationDiagnostic(AutocorrelationDiagnostic):
    """The first lags of the correlogram of the residuals, in the order of one predictor."""

    lower_limit_multiplier = 1.3

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `design` has a predictor with many values, and no time."""
        counts = (len(np.unique(x)) for x in design.predictors.values())
        return design.time is None and any(count >= MIN_DISTINCT_COUNT for count in counts)

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for each of the most evenly spaced predictors."""
        design = context.data.design
        regularity = _score_regularity(design)
        names = sorted(regularity, key=lambda name: -regularity[name])
        names = names[:MAX_PREDICTOR_COUNT]
        diagnostics: list[Diagnostic] = []
        for name in names:
            values = design.predictors[name][0]
            _, groups = select_series_groups(design, values) or (None, None)
            is_regular = regularity[name] >= MIN_REGULAR_GAP_FRACTION
            diagnostic = cls(name, values, groups, MAX_LAG if is_regular else 1, has_lag_zero=False)
            weight = REGULAR_ALPHA_WEIGHT if is_regular else IRREGULAR_ALPHA_WEIGHT
            diagnostic.alpha_weight = weight / len(names)
            if diagnostic.prepare_for_design(design):
                diagnostics.append(diagnostic)
        return diagnostics

    def compute_detrended_score(self, data: FittedBatch) -> float:
        """Return the approximate normal score at lag 1 of `data`, without a smooth curve."""
        _, ranks = np.unique(data.design.predictors[self.name][0], return_inverse=True)
        degree = min(SMOOTH_DEGREE, int(ranks.max()) // 6 + 2)
        basis = legvander(2 * ranks / ranks.max() - 1, degree)
        residuals = data.scores[0] - basis @ np.linalg.lstsq(basis, data.scores[0])[0]
        correlation = self.pairs.correlate_scores(residuals[None], np.ones((1, len(ranks))))[0, 1]
        bias = degree / ranks.max()
        return float((correlation + bias) * np.sqrt(self.pairs.cells.max()))


def _score_regularity(design: Design) -> dict[str, float]:
    """Return the fraction of even gaps in each predictor of `design` that has enough values."""
    gaps: dict[str, Array] = {name: np.diff(np.unique(x)) for name, x in design.predictors.items()}
    return {
        name: float(np.mean(np.abs(values / np.median(values) - 1) < 0.2))
        for name, values in gaps.items()
        if len(values) + 1 >= MIN_DISTINCT_COUNT
    }
