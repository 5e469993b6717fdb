"""Ranking of the flagged aspects by how likely each is the cause of the rejection.

One misspecification often makes several diagnostics reject.
"""

import numpy as np

from qqcover.diagnostics.counts import compute_dispersion_ratio, compute_expected_zeros
from qqcover.diagnostics.neighbours import NeighbourCorrelationDiagnostic
from qqcover.goodness_of_fit.result import DiagnosticResult, GoodnessOfFitResult

# A misspecified mean affects every other aspect, so a test of it with this much evidence (a score
# of about 5) ranks first whatever the others have.
MEAN_PRIORITY_THRESHOLD = 13.0
MEAN_ASPECTS = "trend", "interaction", "random_slopes"
# Dependence inflates every other statistic.
DEPENDENCE_PRIORITY_THRESHOLD = 13.0
DEPENDENCE_ASPECTS = "autocorrelation", "clustering", "spatial"
# A missing term causes a correlation of up to about the fraction of variance that it explains.
MAX_EXPLAINED_CORRELATION_RATIO = 1.5
MIN_DETRENDED_SCORE = 2.5
# Influential rows rank first if the strongest other aspect keeps under this fraction of its
# evidence without them, and they move the coefficients by this Cook's distance.
MAX_REMAINING_EVIDENCE_FRACTION = 0.35
MIN_COOKS_DISTANCE = 0.5
# Heavy tails mimic heteroscedasticity. It ranks before the shape if it keeps this much evidence (a
# score of about 2.8) after an adjustment for the variation of the absolute residuals.
MIN_ROBUST_HETEROSCEDASTICITY_EVIDENCE = 5.0
HALF_NORMAL_SQUARED_CV = np.pi / 2 - 1  # the squared coefficient of variation of |Z|
# in standard deviations of the number of zeros, beyond what overdispersion explains
MIN_EXCESS_ZEROS_SCORE = 1.0


def rank_diagnostics(result: GoodnessOfFitResult) -> dict[str, DiagnosticResult]:
    """Return the strongest diagnostic of each aspect but the shape, the likeliest cause first."""
    strongest: dict[str, DiagnosticResult] = {}
    for candidate in sorted(result.diagnostic_results, key=lambda item: -item.evidence):
        if candidate.diagnostic.aspect != "shape":
            strongest.setdefault(candidate.diagnostic.aspect, candidate)
    order = list(strongest)
    flagged = [aspect for aspect in order if result.flagged[aspect]]
    # Overdispersion causes excess zeros and a variance that grows with the mean, and excess zeros
    # cause overdispersion.
    count_aspects = [aspect for aspect in flagged if aspect in ("dispersion", "zeros")]
    if count_aspects and flagged[0] not in MEAN_ASPECTS:
        if len(count_aspects) == 1:
            order.insert(0, count_aspects[0])
        else:
            order.insert(0, "zeros" if _has_unexplained_zeros(strongest["zeros"]) else "dispersion")
    mean = next((strongest[aspect] for aspect in flagged if aspect in MEAN_ASPECTS), None)
    if mean and mean.evidence > MEAN_PRIORITY_THRESHOLD:
        order.insert(0, mean.diagnostic.aspect)
    dependence = next((strongest[a] for a in flagged if a in DEPENDENCE_ASPECTS), None)
    if dependence and mean:
        first = mean if _is_explained_by_mean(dependence, mean) else dependence
        order.insert(0, first.diagnostic.aspect)
    elif dependence and dependence.evidence > DEPENDENCE_PRIORITY_THRESHOLD and not count_aspects:
        order.insert(0, dependence.diagnostic.aspect)
    return {aspect: strongest[aspect] for aspect in order}


def rank_aspects(result: GoodnessOfFitResult, has_outliers: bool) -> list[str]:
    """Return the aspects of `result`: the flagged ones, the likeliest cause first, then the rest.

    Every misspecification shows in the shape, while a wrong shape hardly affects the other
    diagnostics. So the shape is the last of the flagged aspects, unless there are outliers, heavy
    tails or a point mass at a limit.
    """
    diagnostics = rank_diagnostics(result)
    has_pile = any(
        item.diagnostic.aspect == "shape" and item.p_value <= result.alpha
        for item in result.diagnostic_results
    )
    is_shape_first = has_pile or (has_outliers and result.p_values["shape"] <= result.p_value)
    order = ["shape", *diagnostics] if is_shape_first else [*diagnostics, "shape"]
    spread = diagnostics.get("spread")
    if spread and not has_outliers and _is_explained_by_tails(result, spread):
        order.remove("spread")
        order.append("spread")
    if result.flagged.get("influence"):
        order.remove("influence")
        is_first = _is_explained_by_rows(result, diagnostics["influence"])
        order.insert(0 if is_first else len(order), "influence")
    flagged = [aspect for aspect in order if result.flagged.get(aspect)]
    return flagged + [aspect for aspect in result.p_values if aspect not in flagged]


def _is_explained_by_mean(dependence: DiagnosticResult, mean: DiagnosticResult) -> bool:
    """Return whether the term that `mean` found missing accounts for `dependence`."""
    if mean.diagnostic.aspect == "random_slopes":
        return mean.evidence > dependence.evidence
    effect = mean.measure_effect()
    diagnostic = dependence.diagnostic
    correlation = dependence.measure_effect().size
    if abs(correlation) < MAX_EXPLAINED_CORRELATION_RATIO * effect.size**2:
        return True
    if isinstance(diagnostic, NeighbourCorrelationDiagnostic) and correlation > 0:
        return diagnostic.compute_detrended_score(dependence.data) < MIN_DETRENDED_SCORE
    return mean.evidence > 2 * dependence.evidence


def _is_explained_by_rows(result: GoodnessOfFitResult, influence: DiagnosticResult) -> bool:
    """Return whether the rows that `influence` found account for the other aspects of `result`."""
    others = {aspect: value for aspect, value in result.evidence.items() if aspect != "influence"}
    strongest = max(others.values(), default=0.0)
    remaining = result.evidence_without_influential_rows
    if remaining is None:
        return influence.evidence > strongest
    flagged = [remaining.get(aspect, 0.0) for aspect in others if result.flagged[aspect]]
    max_evidence = MAX_REMAINING_EVIDENCE_FRACTION * min(
        max(strongest, influence.evidence), 2 * influence.evidence
    )
    return max(flagged) < max_evidence and influence.measure_effect().size > MIN_COOKS_DISTANCE


def _is_explained_by_tails(result: GoodnessOfFitResult, spread: DiagnosticResult) -> bool:
    """Return whether heavy tails account for the evidence of heteroscedasticity in `spread`."""
    if result.p_values.get("shape", 1) > spread.p_value:
        return False
    sizes = np.abs(spread.data.residuals[0])
    robust_evidence = spread.evidence * HALF_NORMAL_SQUARED_CV * sizes.mean() ** 2 / sizes.var()
    return bool(robust_evidence < MIN_ROBUST_HETEROSCEDASTICITY_EVIDENCE)


def _has_unexplained_zeros(zeros: DiagnosticResult) -> bool:
    """Return whether `zeros` found more, or fewer, zeros than the dispersion accounts for."""
    data = zeros.data
    zero_count = (data.y == 0).sum()
    dispersion_ratio = float(compute_dispersion_ratio(data)[0])
    if zeros.curve[0] < 0:
        return not zero_count or dispersion_ratio > 1
    expected = float(compute_expected_zeros(data, dispersion_ratio)[0])
    return bool(zero_count > expected + MIN_EXCESS_ZEROS_SCORE * np.sqrt(expected) + 0.5)
