"""Intervals for mixed models that respect how few groups inform a between-group coefficient."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from qqcover.dataset import Dataset, Design, RandomTerm
from qqcover.inference.intervals.satterthwaite import create_df_function
from qqcover.inference.intervals.wald import WaldInference
from qqcover.inference.intervals.working_model import compute_row_information
from qqcover.models.mixed.fit import format_sd_name
from qqcover.models.mixed.groups import sum_group_products
from qqcover.models.mixed.linear import LinearMixedFit
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

# A column is between groups if the groups' random columns leave less than this fraction of it.
MAX_WITHIN_FRACTION = 0.02
CORRELATION_TOLERANCE = 1e-6
REFERENCE_PROBABILITY = 0.975  # At this quantile, no interval is narrower than Wald's z interval.


@dataclass(frozen=True)
class GroupStratum:
    """The coefficients that vary only between the groups of one random term."""

    term: RandomTerm
    is_between: NDArray[np.bool_]  # (1 or dataset_count, k)

    @property
    def df(self) -> Array:
        """The group count less the coefficients for each random effect, (1 or dataset_count, 1)."""
        coefficient_count = self.is_between.sum(axis=1, keepdims=True)
        return len(self.term.labels) - np.ceil(coefficient_count / len(self.term.names))


class StratumAdjustment(NamedTuple):
    """Each coefficient's variance multiplier and maximum df, with shape (dataset_count, k)."""

    inflation: Array
    max_df: Array


def infer_between_within(model: Model, dataset: Dataset, fit: Fit) -> WaldInference:
    """Use Satterthwaite's df after REML, and the df of each stratum after maximum likelihood."""
    design = dataset.design
    is_reml = isinstance(fit, LinearMixedFit)
    inflation, max_df = _adjust_strata(model, dataset, fit, is_reml)
    root = np.sqrt(inflation)
    covariance = model.compute_covariance(dataset, fit) * root[:, :, None] * root[:, None]
    compute_reml_df = create_df_function(dataset, fit) if isinstance(fit, LinearMixedFit) else None

    def compute_df(contrasts: Array) -> Array:
        df = np.where(contrasts != 0, max_df[:, None], design.n - design.k).min(axis=2)
        return df if compute_reml_df is None else np.minimum(df, compute_reml_df(contrasts))

    name = "satterthwaite" if is_reml else "between_within"
    return WaldInference(name, fit.coefficients, covariance, compute_df)


def _adjust_strata(model: Model, dataset: Dataset, fit: Fit, is_reml: bool) -> StratumAdjustment:
    """Correct the variance of between-group coefficients for its bias and its bound.

    Maximum likelihood divides the groups' sum of squares by their count and not by its df. An
    estimate of 0 hides that sum, and gives Satterthwaite's method the df of independent rows.
    """
    design = dataset.design
    shape = fit.coefficients.shape
    scores = model.compute_scores(dataset, fit)
    inflation = np.ones(shape)
    max_df = np.full(shape, float(design.n - design.k))
    if model.discrete and not model.fits_dispersion and not model.is_binary(design):
        inflation *= _estimate_overdispersion(design, scores)[:, None]
    for term in sorted(design.random_terms, key=lambda term: -len(term.labels)):
        stratum = GroupStratum(term, _find_between_columns(design, term))
        df = stratum.df
        sds = [fit.parameters[format_sd_name(term, a)] for a in range(len(term.names))]
        is_zero = (np.array(sds) == 0).T
        factor = np.ones_like(df) if is_reml else len(term.labels) / df
        if len(design.random_terms) == 1 and len(term.names) == 1 and is_zero.any():
            weighted = term.values * np.sqrt(compute_row_information(model, design, fit))[:, None]
            mean_square = _compute_explained_squares(weighted, scores[:, None], term) / df
            floor = (ndtri(REFERENCE_PROBABILITY) / stdtrit(df, REFERENCE_PROBABILITY)) ** 2
            factor = np.where(is_zero, np.maximum(mean_square, floor), factor)
        inflation = np.where(stratum.is_between, np.where(df > 0, factor, np.inf), inflation)
        is_limited = stratum.is_between & (_is_singular(term, fit, is_zero) | (not is_reml))
        max_df = np.where(is_limited, np.minimum(max_df, df), max_df)
    return StratumAdjustment(inflation, max_df)


def _is_singular(term: RandomTerm, fit: Fit, is_zero: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return whether the covariance of `term` is on its boundary, with shape (dataset_count, 1)."""
    correlations = [
        np.abs(values) > 1 - CORRELATION_TOLERANCE
        for name, values in fit.parameters.items()
        if name.startswith("cor(") and name.endswith(f"| {term.name})")
    ]
    return np.column_stack([is_zero, *correlations]).any(axis=1, keepdims=True)


def _estimate_overdispersion(design: Design, scores: Array) -> Array:
    """Return Pearson's dispersion within groups, at least 1, with shape (dataset_count,)."""
    effect_count = sum(len(term.labels) * len(term.names) for term in design.random_terms)
    df = design.n - design.k - effect_count
    if df < design.n / 2:  # The random effects absorb the dispersion.
        return np.ones(len(scores))
    return np.maximum(np.vecdot(scores, scores) / (df + 1), 1)


def _find_between_columns(design: Design, term: RandomTerm) -> NDArray[np.bool_]:
    """Return a mask of the design's columns that the columns of `term` span in each group."""
    columns = design.terms
    is_constant = np.ptp(columns, axis=2, keepdims=True) == 0
    if (np.ptp(term.values, axis=2) == 0).any():  # A random intercept spans every shift.
        columns = np.where(is_constant, columns, columns - columns.mean(axis=2, keepdims=True))
    explained = _compute_explained_squares(term.values, columns, term)
    return explained > (1 - MAX_WITHIN_FRACTION) * np.vecdot(columns, columns)


def _compute_explained_squares(predictors: Array, responses: Array, term: RandomTerm) -> Array:
    """Regress `responses`, (d, m, n), on `predictors` in each group, and return (d, m) sums."""
    predictors = Design.from_terms(predictors).basis.vectors
    gram, totals = (
        sum_group_products(predictors, right, term.codes, len(term.labels)).transpose(0, 3, 1, 2)
        for right in (predictors, responses)
    )
    inverse = np.linalg.pinv(np.nan_to_num(gram), rtol=1e-10, hermitian=True)
    return (inverse @ totals * totals).sum(axis=(1, 2))
