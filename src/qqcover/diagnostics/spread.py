"""Heteroscedasticity: a residual variance that changes along a covariate or between groups."""

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Design, GroupingFactor
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.diagnostics.smoother import PolynomialDiagnostic
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Array, Integers, kernel, summing_kernel
from qqcover.numerics.rank import find_independent_terms

MIN_GROUP_SIZE = 2  # A smaller group's variance is not tested.
MIN_VARIANCE_RATIO = 1e-12  # Replaces the ratio of a group with no variance.
COUNT_ALPHA_WEIGHT = 0.3  # For counts, the dispersion diagnostic detects most departures.


class VarianceDiagnostic(Diagnostic):
    """The base of the two tests of constant variance, which share one alpha weight."""

    aspect = "spread"

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether `model` is a regression whose response is not 0/1."""
        is_binary = model.discrete and model.is_binary(design)
        return not (is_binary or isinstance(model, SampleModel))


class HeteroscedasticityDiagnostic(PolynomialDiagnostic, VarianceDiagnostic):
    """Polynomials in each covariate fitted to the absolute residuals, as in Glejser's test."""

    y_name = "Absolute residual"
    limit_multipliers = 0.0, 1.0, 1.3  # A monotone change is the most common.

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for all covariates, if there are any."""
        if not context.covariates:
            return []
        diagnostic = cls(context.covariates, np.ones(context.data.design.n))
        diagnostic.alpha_weight = _compute_alpha_weight(context)
        return [diagnostic]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the coefficients of each dataset's relative absolute residuals."""
        magnitudes = _compute_relative_magnitudes(np.ascontiguousarray(batch.residuals))
        return (self.basis @ magnitudes.T).astype(float).T

    def compute_plot_values(self, data: FittedBatch, curve: Array) -> tuple[Array, float, Array]:
        """Return the absolute residuals, with their mean as the baseline and as every scale."""
        magnitudes = np.abs(data.residuals[0])
        return magnitudes, magnitudes.mean(), np.full(len(curve), magnitudes.mean())

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the largest ratio of sds between the thirds of the most extreme covariate."""
        name, x = self.get_covariate(int(np.abs(scores).argmax()))
        thirds = np.array_split(data.residuals[0, np.argsort(x, kind="stable")], 3)
        sds = np.array([np.sqrt(np.mean(third**2)) for third in thirds])
        ratio = sds.max() / max(sds.min(), np.sqrt(MIN_VARIANCE_RATIO) * sds.max())
        values = {"max_third": int(sds.argmax()), "min_third": int(sds.argmin())}
        return EffectSize(name, ratio, "heteroscedasticity", values)


class GroupVarianceDiagnostic(VarianceDiagnostic):
    """For each group, the log ratio of its residual sd to that of all the other rows."""

    def __init__(self, factors: dict[str, GroupingFactor]) -> None:
        self.factors = factors
        self.sizes = {name: np.bincount(factor.codes) for name, factor in factors.items()}
        self.tested_codes = {
            name: np.flatnonzero(sizes >= MIN_GROUP_SIZE) for name, sizes in self.sizes.items()
        }
        # The factor's name and the group's label at each point of the curve.
        self.groups = [
            (name, factor.labels[code])
            for name, factor in factors.items()
            for code in self.tested_codes[name]
        ]

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance for all factors that have two groups to compare, if there are any."""
        factors = _select_factors(context.data.design)
        if not factors:
            return []
        diagnostic = cls(factors)
        diagnostic.alpha_weight = _compute_alpha_weight(context)
        return [diagnostic]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the log sd ratios of `batch`, with shape (dataset_count, group_count)."""
        log_ratios = []
        for name, factor in self.factors.items():
            sums = _sum_squares_by_group(batch.residuals, factor.codes, len(self.sizes[name]))
            tested_sums = sums[self.tested_codes[name]]
            other_sums = np.abs(sums.sum(axis=0) - tested_sums)
            sizes = self.sizes[name][self.tested_codes[name], None]
            with np.errstate(divide="ignore", invalid="ignore"):
                ratios = tested_sums / other_sums * (batch.design.n - sizes) / sizes
            log_ratios.append(np.log(ratios.clip(MIN_VARIANCE_RATIO, 1 / MIN_VARIANCE_RATIO)) / 2)
        return np.vstack(log_ratios).T

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return one panel for each factor, on the scale of the ratio."""
        panels = []
        y_name = "sd / other groups' sd"
        for name in self.factors:
            points = self._find_points(name)
            x = np.arange(len(points), dtype=float)
            ratios = (np.exp(values[points]) for values in (curve, lower, upper))
            labels = tuple(self.groups[point][1] for point in points)
            panels.append(
                DiagnosticPanel(self.aspect, "groups", name, y_name, x, *ratios, labels=labels)
            )
        return panels

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the sd ratio of the most extreme group, or of the wider one of two groups."""
        point = int(np.abs(scores).argmax())
        name = self.groups[point][0]
        other_label = None
        if len(self.sizes[name]) == 2:  # The two ratios are reciprocal.
            point, other_point = sorted(self._find_points(name), key=lambda i: -curve[i])
            other_label = self.groups[other_point][1]
        label = self.groups[point][1]
        values = {"factor": name, "label": label, "other_label": other_label}
        return EffectSize(f"{name} {label}", float(np.exp(curve[point])), "group_variance", values)

    def _find_points(self, factor_name: str) -> list[int]:
        """Return the indices of the curve's points that belong to the factor `factor_name`."""
        return [point for point, (name, _) in enumerate(self.groups) if name == factor_name]


def _select_factors(design: Design) -> dict[str, GroupingFactor]:
    """Return the factors of `design` with two groups of MIN_GROUP_SIZE rows, and one variance."""
    return {
        name: factor
        for name, factor in design.factors.items()
        if (np.bincount(factor.codes) >= MIN_GROUP_SIZE).sum() > 1
        and not _has_fitted_variances(design, factor)
    }


def _has_fitted_variances(design: Design, factor: GroupingFactor) -> bool:
    """Return whether the dispersion's terms give each group of `factor` its own variance."""
    if (terms := design.parameter_terms.get("dispersion")) is None:
        return False
    # If the terms span this irregular function of the groups, they span all functions of them.
    columns = np.vstack([terms.values[0], np.sin(1.0 + factor.codes) ** 3])
    return len(find_independent_terms(columns)) == len(terms.names)


def _compute_alpha_weight(context: DiagnosticContext) -> float:
    """Return the aspect's alpha weight, halved if both of its diagnostics test `context.data`."""
    weight = COUNT_ALPHA_WEIGHT if context.data.model.discrete else 1.0
    return weight / 2 if context.covariates and _select_factors(context.data.design) else weight


@summing_kernel
def _compute_relative_magnitudes(residuals: Array) -> NDArray[np.float32]:
    """Return |residuals| / mean(|residuals|) - 1 for each row of `residuals`."""
    dataset_count, n = residuals.shape
    magnitudes = np.empty((dataset_count, n), np.float32)
    for j in range(dataset_count):
        total = 0.0
        for i in range(n):
            total += abs(residuals[j, i])
        factor = n / total
        for i in range(n):
            magnitudes[j, i] = abs(residuals[j, i]) * factor - 1
    return magnitudes


@kernel
def _sum_squares_by_group(residuals: Array, codes: Integers, group_count: int) -> Array:
    """Return the sums of squared `residuals` by `codes`, of shape (group_count, dataset_count)."""
    sums = np.zeros((group_count, len(residuals)))
    for j in range(len(residuals)):
        for i in range(len(codes)):
            sums[codes[i], j] += residuals[j, i] ** 2
    return sums
