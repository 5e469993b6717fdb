"""The diagnostics of counts: overdispersion and zero inflation, and their opposites."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.diagnostic import (
    Diagnostic,
    DiagnosticContext,
    DiagnosticPanel,
    EffectSize,
)
from qqcover.envelope.normal_scores import NormalScoreTransform, TailTransform
from qqcover.models.model import Model
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array
lazy from qqcover.models.mixed.generalized import GeneralizedMixedModel

LOWER_LIMIT_MULTIPLIER = 1.25  # A deficit is much rarer than an excess.
MAX_ABSORBED_DISPERSION = 0.85  # Below 1, since no estimate can absorb underdispersion.


class CountDiagnostic(Diagnostic):
    """One number that a count model determines, with more power for an excess than a deficit."""

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether the response is a count. A 0/1 response is determined by its mean."""
        return is_count_model(model, design)

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Fit the normal scores to `pilot`, and widen the lower side."""
        transform = super().fit_transform(pilot)
        unit, curvature = transform.below
        below = TailTransform(LOWER_LIMIT_MULTIPLIER * unit, LOWER_LIMIT_MULTIPLIER * curvature)
        return transform._replace(below=below)


class DispersionDiagnostic(CountDiagnostic):
    """The log of Pearson's chi-square divided by its degrees of freedom."""

    aspect = "dispersion"

    @classmethod
    def create(cls, context: DiagnosticContext) -> list[Diagnostic]:
        """Return one instance, weighted by the fraction of overdispersion that it can detect."""
        diagnostic = cls()
        absorbed = estimate_absorbed_dispersion(context.data.model, context.data.design)
        diagnostic.alpha_weight = 1 - absorbed
        return [diagnostic]

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the log dispersion ratios of `batch`, with shape (dataset_count, 1)."""
        return np.log(compute_dispersion_ratio(batch) + 1e-12)[:, None]

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return one panel on the scale of the ratio."""
        ratios = np.exp(curve), np.exp(lower), np.exp(upper)
        y_name = "Dispersion ratio"
        return [DiagnosticPanel(self.aspect, "number", "", y_name, np.zeros(1), *ratios)]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the dispersion ratio of `data`, and its side of the simulations."""
        ratio = float(compute_dispersion_ratio(data)[0])
        return EffectSize("", ratio, "dispersion", {"is_excess": bool(scores[0] > 0)})


class ZeroCountDiagnostic(CountDiagnostic):
    """The observed number of zeros minus the expected number."""

    aspect = "zeros"
    min_variance = 0.05  # If no zero is expected, a single one has the score 4.5.

    @classmethod
    def applies_to(cls, model: Model, design: Design) -> bool:
        """Return whether the response is a count whose support starts at 0."""
        return is_count_model(model, design) and model.support_lower == 0

    def compute_statistic(self, batch: FittedBatch) -> Array:
        """Return the excess zeros of `batch`, with shape (dataset_count, 1)."""
        return ((batch.y == 0).sum(axis=1) - compute_expected_zeros(batch))[:, None]

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return one panel on the scale of the number of zeros."""
        expected = compute_expected_zeros(data)
        counts = (
            (curve + expected).round(),
            np.maximum(lower + expected, 0),
            np.minimum(upper + expected, data.design.n),
        )
        return [DiagnosticPanel(self.aspect, "number", "", "Zeros", np.zeros(1), *counts)]

    def measure_effect(self, data: FittedBatch, curve: Array, scores: Array) -> EffectSize:
        """Return the excess zeros of `data`, with the observed and expected numbers."""
        observed = int((data.y == 0).sum())
        expected = float(compute_expected_zeros(data)[0])
        values = {"observed": observed, "expected": expected, "is_excess": bool(scores[0] > 0)}
        return EffectSize("", observed - expected, "zeros", values)


def is_count_model(model: Model, design: Design) -> bool:
    """Return whether `model` with `design` has a discrete response with more than two values."""
    return model.discrete and not model.is_binary(design)


def estimate_absorbed_dispersion(model: Model, design: Design) -> float:
    """Return the approximate fraction of overdispersion that the estimates of `model` absorb.

    A dispersion parameter absorbs most of it, and so do random effects of small groups.
    """
    if model.fits_dispersion:
        return MAX_ABSORBED_DISPERSION
    if not (design.random_terms and isinstance(model, GeneralizedMixedModel)):
        return 0.0
    groups_per_row = max(len(term.labels) for term in design.random_terms) / design.n
    return min(1 - (1 - groups_per_row) ** 2, MAX_ABSORBED_DISPERSION)


def compute_dispersion_ratio(batch: FittedBatch) -> Array:
    """Return Pearson's chi-square over n - k for each dataset of `batch`."""
    return np.einsum("dn,dn->d", batch.scores, batch.scores) / (batch.design.n - batch.design.k)


def compute_expected_zeros(batch: FittedBatch, inflation: float = 1.0) -> Array:
    """Return the expected number of zeros in each dataset of `batch`.

    With `inflation` above 1, it is that of a negative binomial with that multiple of the variance.
    """
    probabilities = batch.model.predict_distribution(batch.design, batch.fit).zero_probability
    if inflation > 1:
        probabilities = probabilities ** (np.log(inflation) / (inflation - 1))
    return probabilities.sum(axis=1)
