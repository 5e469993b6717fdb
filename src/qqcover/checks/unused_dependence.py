"""The search for an unused column, an identifier or a time, on which the residuals depend.

It uses approximate tests at a strict level, simulates nothing, and never changes the verdict.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from qqcover.checks.diagnosis import Diagnosis
from qqcover.data.aliases import find_candidate_names
from qqcover.data.assembly import get_row_column_names
from qqcover.data.from_statsmodels import get_fitted_table, is_statsmodels
from qqcover.data.unused_columns import CandidateColumn, find_candidate_columns
from qqcover.data.values import Columns, as_columns, has_labels
from qqcover.dataset import Dataset, Design, GroupingFactor
from qqcover.diagnostics.pairs import CellPairs, create_lag_pairs
from qqcover.models.series import select_series_groups
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.options import Options
lazy from qqcover.checks.advice.call import CheckCall

MAX_P_VALUE = 0.001  # for all candidate columns together
MIN_CORRELATION = 0.2
# A smaller intraclass correlation counts if it has this design effect.
MIN_DESIGN_EFFECT, MIN_INFLATING_CORRELATION = 1.5, 0.02
MAX_SCORE = 4.0  # Scores are clipped at this many standard deviations.


class DependenceEvidence(NamedTuple):
    """The strength of one correlation. The score is its ratio to its standard error."""

    correlation: float
    score: float
    p_value: float
    is_large: bool


def add_unused_dependence(
    diagnosis: Diagnosis, data: Any, formula: str | None, row_columns: Mapping[str, Any]
) -> Diagnosis:
    """Return `diagnosis` with the unused columns of `data` that show strong dependence.

    A predictor along which the check found autocorrelation counts as an unused time.
    """
    fitted = diagnosis.fitted
    design = fitted.design
    if "cluster" in row_columns or design.cluster or design.coordinates is not None:
        return diagnosis
    table, names = _find_unused_columns(data, formula, row_columns, diagnosis.dataset)
    candidates = list(find_candidate_columns(table, names, design.input_positions)) if table else []
    columns, notes = _test_candidates(candidates, diagnosis) if candidates else ({}, [])
    cause = diagnosis.aspects.iloc[0]
    is_autocorrelated = cause["flagged"] and cause["aspect"] == "autocorrelation"
    is_along_predictor = design.time is None and cause["where"] in design.predictors
    if is_autocorrelated and is_along_predictor and "time" not in columns:
        columns["time"] = design.predictors[cause["where"]][0]
        values = frozendict(column=cause["where"], keyword="time", correlation=float(cause["size"]))
        notes.append(Note("unused_dependence", frozendict(values, is_predictor=True)))
    return replace(
        diagnosis,
        unused_dependence=columns,
        raw_notes=diagnosis.raw_notes + notes,
        fitted=replace(fitted, dataset=fitted.dataset.with_notes(*notes)),
    )


def _test_candidates(
    candidates: list[CandidateColumn], diagnosis: Diagnosis
) -> tuple[dict[str, Any], list[Note]]:
    """Return the values and the note of the cluster and the time with the strongest dependence."""
    fitted = diagnosis.fitted
    design = fitted.design
    scores = diagnosis.test_result.data.scores[0]
    scores = np.clip((scores - scores.mean()) / (scores.std() or 1), -MAX_SCORE, MAX_SCORE)
    information = np.atleast_2d(fitted.model.compute_information(design, fitted.fit))
    root_weights = np.broadcast_to(np.sqrt(information[0]), design.n)
    columns, notes = {}, []
    for keyword in ("cluster", "time") if design.time is None else ("cluster",):
        findings = [
            (evidence, candidate)
            for candidate in candidates
            if candidate.keyword == keyword
            for evidence in _measure_dependence(candidate, design, scores, root_weights)
            if evidence.is_large and evidence.p_value <= MAX_P_VALUE / len(candidates)
        ]
        if findings:
            evidence, candidate = max(findings, key=lambda finding: finding[0].score)
            columns[keyword] = candidate.values
            design = replace(design, **columns)  # type: ignore[arg-type]
            values = {"column": candidate.name, "correlation": evidence.correlation}
            notes.append(Note("unused_dependence", frozendict(values, keyword=keyword)))
    return columns, notes


def _find_unused_columns(
    data: Any, formula: str | None, row_columns: Mapping[str, Any], dataset: Dataset
) -> tuple[Columns | None, list[str]]:
    """Return the table whose rows `dataset` indexes, if any, and its unused columns' names."""
    if is_statsmodels(data):
        _, table = get_fitted_table(data.model, dataset.metadata.row_labels)
        text = str(getattr(data.model, "formula", ""))
        used_names = {*find_candidate_names(text), *get_row_column_names(row_columns)}
        names = [name for name in table.names if name not in used_names] if table else []
        return table or as_columns(pd.DataFrame(index=dataset.metadata.row_labels)), names
    if formula:
        table = as_columns(data)
        return table, CheckCall(table, formula, row_columns, Options()).get_unused_columns()
    return as_columns(pd.DataFrame(index=data.index)) if has_labels(data) else None, []


def _measure_dependence(
    candidate: CandidateColumn, design: Design, scores: Array, root_weights: Array
) -> list[DependenceEvidence]:
    """Return the evidence of correlation within the cells of `candidate`, and at lag 1."""
    if isinstance(candidate.values, GroupingFactor):
        all_pairs = [CellPairs.from_classes(candidate.values.codes, [])]
        if candidate.is_numeric:
            scores = _subtract_trend(scores, candidate.values)
    else:
        all_pairs = [create_lag_pairs(candidate.values, None, 1)]
        if grouping := select_series_groups(design, candidate.values):
            _, groups = grouping
            all_pairs = [
                all_pairs[0].with_groups(groups),
                create_lag_pairs(candidate.values, groups, 1),
            ]
    return [
        evidence
        for pairs in all_pairs
        for evidence in _test_pairs(pairs.merge_random_groups(design), scores, root_weights)
    ]


def _subtract_trend(scores: Array, factor: GroupingFactor) -> Array:
    """Return `scores` without a polynomial in the codes of `factor`.

    Such a trend shows that the numbers are an omitted predictor, such as an age, and not labels.
    """
    degree = min(len(factor.labels) // 5, 2)
    return scores - np.polynomial.Polynomial.fit(factor.codes, scores, degree)(factor.codes)


def _test_pairs(pairs: CellPairs, scores: Array, root_weights: Array) -> list[DependenceEvidence]:
    """Test the ties and the first class of `pairs`, with variances that allow unequal spread."""
    correlations = pairs.correlate_scores(scores[None], root_weights[None])[0]
    weights = root_weights**2
    means = np.bincount(pairs.groups, root_weights * scores) / np.bincount(pairs.groups, weights)
    centered = root_weights * scores - weights * means[pairs.groups]
    cell_scales = np.maximum(np.bincount(pairs.cells, weights), 1e-300) ** -0.5
    unit_values = np.bincount(pairs.units, centered * cell_scales[pairs.cells])
    cell_sums = np.bincount(pairs.unit_cells, unit_values)
    evidence = []
    if pairs.tie_count:
        squares = np.bincount(pairs.unit_cells, unit_values**2)
        variance = 2 * float(squares @ squares - (unit_values**4).sum())
        score = float(cell_sums @ cell_sums - squares.sum()) / max(variance, 1e-300) ** 0.5
        df = max(int((np.bincount(pairs.unit_cells) > 1).sum()) - 1, 1)
        p_value = chdtrc(df, max(df + score * np.sqrt(2 * df), 0))
        design_effect = 1 + correlations[0] * pairs.tie_count / len(cell_sums)
        is_inflating = design_effect >= MIN_DESIGN_EFFECT
        is_large = correlations[0] >= (
            MIN_INFLATING_CORRELATION if is_inflating else MIN_CORRELATION
        )
        evidence.append(DependenceEvidence(min(correlations[0], 1), score, p_value, is_large))
    if len(pairs.class_ends):
        products = cell_sums[pairs.pairs].prod(axis=0)
        # The larger of the robust and the homoscedastic variance guards against either's error.
        variance = len(products) * float(np.mean(cell_sums**2)) ** 2
        variance = max(variance, min(len(products) * float(products.var()), 2 * variance), 1e-300)
        score = products.sum() / np.sqrt(variance)
        is_large = correlations[1] >= MIN_CORRELATION
        evidence.append(DependenceEvidence(min(correlations[1], 1), score, ndtr(-score), is_large))
    return evidence
