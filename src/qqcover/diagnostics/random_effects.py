"""The normality of random effects: a Q-Q plot of the groups, for each column of each random term.

Predicted effects are shrunk toward 0, most of all for small groups, so each is first divided by its
own sd. The plot is then standardized by its own line, so it hardly depends on the variances.
"""

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Design, RandomTerm
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.distributions.axis import ReferenceQuantiles, r_positions
from qqcover.distributions.families import NORMAL
from qqcover.envelope.limits import Limits
from qqcover.envelope.lines.adaptive import (
    NORMAL_L_KURTOSIS,
    compute_l_moment_ratios,
    compute_soft_sign,
)
from qqcover.envelope.lines.line import ReferenceLine, fit_moments_line
from qqcover.envelope.normal_scores import PILOT_PROBABILITIES, NormalScoreTransform
from qqcover.envelope.statistic import compute_rank_weights
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array
from qqcover.numerics.sorting import sort_rows
lazy from qqcover.models.mixed import MixedFit
lazy from qqcover.models.mixed.fit import format_sd_name
lazy from qqcover.models.mixed.linear import LinearMixedModel

MIN_GROUP_COUNT = 3  # Two points always lie on a line.
ALPHA_WEIGHT = 2.6  # For all effects together. It is large, since groups are far fewer than rows.
# A group of a few small counts says little about its effect. The weight is halved at this Fisher
# information per group, which for Poisson counts is the group's total.
HALF_WEIGHT_INFORMATION = 5.0
WINSORIZING_FACTOR = 1.4  # The line winsorizes effects at this multiple of the last quantile.
# Skewness is the most common departure, and the mean hides it. As in `lines.adaptive`, the line
# moves by up to MAX_LINE_SHIFT standard errors once the scaled L-skewness exceeds 1.
MAX_LINE_SHIFT = 3.0
SKEWNESS_SCALE = 0.85
MIN_SLOPE = 1e-6  # Counts can give every group the same effect.
# Winsorized groups are outliers if they are few, and the others are not skewed in their direction.
MAX_OUTLYING_GROUP_COUNT = 3
MAX_OTHERS_SKEWNESS = 0.6


class RandomEffectsDiagnostic(Diagnostic):
    """The sorted, standardized effects in `column` of the random term at `term_index`."""

    aspect = "random_effects"

    def __init__(self, term: RandomTerm, term_index: int, column: int, is_symmetric: bool) -> None:
        self.term = term
        self.term_index = term_index
        self.column = column
        self.is_symmetric = is_symmetric
        self.axis = ReferenceQuantiles(NORMAL, r_positions(len(term.labels)))

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `model` is a mixed model."""
        if not design.random_terms:
            return False
        return model.has_random_effects

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for each effect of each term with MIN_GROUP_COUNT groups."""
        data = context.data
        effects = [
            cls(term, term_index, column, is_symmetric=isinstance(data.model, LinearMixedModel))
            for term_index, term in enumerate(data.design.random_terms)
            if len(term.labels) >= MIN_GROUP_COUNT
            for column in range(len(term.names))
        ]
        total_information = data.model.compute_information(data.design, data.fit).sum()
        for diagnostic in effects:
            weight = ALPHA_WEIGHT
            if data.model.discrete:
                information = total_information / len(diagnostic.term.labels)
                weight *= information / (information + HALF_WEIGHT_INFORMATION)
            diagnostic.alpha_weight = weight / len(effects)
        return [*effects]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the sorted effects on the axis's scale, as (dataset_count, group_count)."""
        x = sort_rows(self._get_effects(batch).copy())
        origin, unit = self._compute_scale(batch, x)
        return (x - origin) / unit

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Fit the quantiles of `pilot`, since the end ranks' tails are too heavy for moments."""
        if self.is_symmetric:
            pilot = np.vstack([pilot, -pilot[:, ::-1]])
        lower, median, upper = np.quantile(pilot, PILOT_PROBABILITIES, axis=0)
        weights = compute_rank_weights(self.axis.n)
        return NormalScoreTransform.from_quantiles(lower, median, upper, weights)

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return the Q-Q plot of the standardized effects, with the groups' labels."""
        x, labels = self._sort_effects(data)
        (origin,), (unit,) = self._compute_scale(data, x[None])
        limits = Limits(lower, upper).make_monotone()
        lines = (origin + unit * values for values in (curve, *limits))
        names = "Normal quantiles", f"{self.term.names[self.column]} | {self.term.name}"
        z = self.axis.quantiles
        return [DiagnosticPanel(self.aspect, "sorted", *names, z, *lines, labels=labels)]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the distance of an outlying group, or else the more extreme L-moment ratio."""
        x, labels = self._sort_effects(data)
        where = self.term.name
        values = {
            "effect": self.term.names[self.column],
            "has_zero_variance": bool(self._has_zero_variance(data)[0]),
        }
        if self._is_noise(data, x[None])[0]:
            return EffectSize(where, float(x.std()), "random_effects_noise", values)
        is_winsorized = x != self._winsorize(x[None])[0]
        rank = np.abs(scores).argmax()
        others = x[~is_winsorized]
        are_few = is_winsorized.sum() <= MAX_OUTLYING_GROUP_COUNT and len(others) > MIN_GROUP_COUNT
        if is_winsorized[rank] and are_few:
            distance = (x[rank] - others.mean()) / (others.std(ddof=1) + MIN_SLOPE)
            if np.sign(distance) * _compute_scaled_skewness(others[None])[0] < MAX_OTHERS_SKEWNESS:
                values |= {"label": labels[rank], "is_above": bool(distance > 0)}
                return EffectSize(where, abs(distance), "random_effects_outlier", values)
        (skewness,), (kurtosis,) = np.nan_to_num(compute_l_moment_ratios(x[None]))
        # The standard error of the L-skewness is about 1.5 times that of the L-kurtosis.
        if abs(skewness) > 1.5 * abs(kurtosis - NORMAL_L_KURTOSIS):
            return EffectSize(where, skewness, "random_effects_skewness", values)
        values["is_heavy_tailed"] = bool(kurtosis > NORMAL_L_KURTOSIS)
        return EffectSize(where, kurtosis, "random_effects_kurtosis", values)

    def _has_zero_variance(self, batch: FittedBatch) -> NDArray[np.bool_]:
        """Return a mask of the datasets of `batch` whose estimate of the effect's variance is 0."""
        return batch.fit.parameters[format_sd_name(self.term, self.column)] == 0

    def _is_noise(self, batch: FittedBatch, x: Array) -> NDArray[np.bool_]:
        """Return which datasets have a variance of 0, and no effect in `x` beyond the axis."""
        return self._has_zero_variance(batch) & (np.abs(x).max(axis=1) <= self.axis.quantiles[-1])

    def _compute_scale(self, batch: FittedBatch, x: Array) -> tuple[Array, Array]:
        """Return the origin and unit that turn the sorted effects `x` into curves near the axis.

        Where the variance is 0, `x` is noise with a standard deviation of 1. Its distances from its
        line are then measured in that unit, or groups that are nearly identical would stand out.
        If no group lies further out than noise puts it, there is no departure at all.
        """
        z = self.axis.quantiles
        intercept, slope = (values[:, None] for values in self._fit_line(x))
        unit = np.maximum(slope, self._has_zero_variance(batch)[:, None])
        line = np.where(self._is_noise(batch, x)[:, None], x, intercept + slope * z)
        return line - unit * z, unit

    def _get_effects(self, batch: FittedBatch) -> Array:
        """Return the standardized effects of `batch`, with shape (dataset_count, group_count)."""
        assert isinstance(batch.fit, MixedFit)
        return batch.fit.standardized_effects[self.term_index][:, self.column]

    def _sort_effects(self, data: FittedBatch) -> tuple[Array, tuple[str, ...]]:
        """Return the sorted effects of the one dataset in `data`, and their groups' labels."""
        x = self._get_effects(data)[0]
        order = np.argsort(x, kind="stable")
        return x[order], tuple(self.term.labels[group] for group in order)

    def _winsorize(self, x: Array) -> Array:
        """Clip each sorted row of `x` to a range set by the line through its central 80%."""
        z = self.axis.quantiles
        trimmed_count = max(len(z) // 10, 1 if len(z) > 4 else 0)
        central = slice(trimmed_count, len(z) - trimmed_count)
        center = x[:, central].mean(axis=1, keepdims=True)
        slope = x[:, central] @ z[central, None] / np.square(z[central]).sum()
        # The slope is 0 if most groups tie, as with counts of 0.
        max_distance = WINSORIZING_FACTOR * z[-1] * np.where(slope > MIN_SLOPE, slope, np.inf)
        return x.clip(center - max_distance, center + max_distance)

    def _fit_line(self, x: Array) -> ReferenceLine:
        """Return the moments line of each winsorized row of `x`, shifted against its skewness."""
        winsorized = np.asfortranarray(self._winsorize(x))
        mean, sd = fit_moments_line(winsorized, self.axis)
        direction = compute_soft_sign(_compute_scaled_skewness(winsorized))
        shift = direction * MAX_LINE_SHIFT / np.sqrt(self.axis.n + 20)
        return ReferenceLine(mean - sd * shift, sd + MIN_SLOPE)


def _compute_scaled_skewness(x: Array) -> Array:
    """Return the L-skewness of each sorted row of `x`, scaled to be unusual beyond -1 and 1."""
    return SKEWNESS_SCALE * np.sqrt(x.shape[1] - 2) * np.nan_to_num(compute_l_moment_ratios(x)[0])
