"""The result of the goodness-of-fit test of one dataset."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticPanel, EffectSize
from qqcover.distributions.axis import ReferenceQuantiles
from qqcover.envelope.limits import Limits
from qqcover.envelope.normal_scores import NormalScoreTransform
from qqcover.envelope.null import SimulationStats
from qqcover.models.observation import FittedBatch, ObservationProcess
from qqcover.numerics.kernel import Array


class DiagnosticResult(NamedTuple):
    """The observed curve of one diagnostic, with its band and its p-value."""

    diagnostic: Diagnostic
    data: FittedBatch
    curve: Array
    limits: Limits
    transform: NormalScoreTransform | None  # None for a classical band.
    p_value: float  # Adjusted for multiple testing.
    evidence: float

    def create_panels(self) -> list[DiagnosticPanel]:
        """Return the panels that show the curve within its limits."""
        return self.diagnostic.create_panels(self.data, self.curve, *self.limits)

    def measure_effect(self) -> EffectSize:
        """Return the largest departure of the curve."""
        scores = self.transform.compute_scores(self.curve) if self.transform else self.curve
        return self.diagnostic.measure_effect(self.data, self.curve, scores)


@dataclass(frozen=True)
class GoodnessOfFitResult:
    """The results of all diagnostics, and the Q-Q plot as it is displayed.

    Attributes
    ----------
    data : FittedBatch
        The observed response as it was given, with its fit.
    axis : ReferenceQuantiles
    x, lower, upper : ndarray of shape (n,)
        The sorted residuals and their limits.
    judged : ndarray of shape (n,)
        The sorted values that were tested, which differ from `x` for rounded data.
    results : list of DiagnosticResult
        The Q-Q plot's is the first.
    alpha : float
    process : ObservationProcess
    stats : SimulationStats
    other_verdicts : float or None
        For randomized residuals, the fraction of randomizations that give the opposite decision.
    evidence_without_influential_rows : dict or None
        The `evidence` of a second test without them, if they and another aspect are flagged.
    """

    data: FittedBatch
    axis: ReferenceQuantiles
    x: Array
    judged: Array
    lower: Array
    upper: Array
    results: list[DiagnosticResult]
    alpha: float
    process: ObservationProcess
    stats: SimulationStats
    other_verdicts: float | None = None
    evidence_without_influential_rows: dict[str, float] | None = None

    @property
    def diagnostic_results(self) -> list[DiagnosticResult]:
        """The results whose panels are drawn beside the Q-Q plot."""
        return self.results[1:]

    @property
    def shape_p_value(self) -> float | None:
        """The Q-Q plot's adjusted p-value, or None if it was not tested."""
        return self.results[0].p_value if self.results[0].diagnostic.alpha_weight else None

    @property
    def resolution(self) -> float:
        """The step to which the response was rounded, or 0."""
        return self.process.step

    @cached_property
    def p_values(self) -> dict[str, float]:
        """The smallest adjusted p-value of each aspect that was tested."""
        p_values: dict[str, float] = {}
        for result in self.results:
            aspect = result.diagnostic.aspect
            if result.diagnostic.alpha_weight:
                p_values[aspect] = min(result.p_value, p_values.get(aspect, 1.0))
        return p_values

    @property
    def evidence(self) -> dict[str, float]:
        """The strongest evidence of each aspect that was tested."""
        tested = [result for result in self.results if result.diagnostic.alpha_weight]
        ascending = sorted(tested, key=lambda result: result.evidence)
        return {result.diagnostic.aspect: float(result.evidence) for result in ascending}

    @property
    def p_value(self) -> float:
        """The p-value of the global test."""
        return min(self.p_values.values())

    @property
    def flagged(self) -> dict[str, bool]:
        """Whether each tested aspect is rejected at `alpha`."""
        return {aspect: p_value <= self.alpha for aspect, p_value in self.p_values.items()}

    @property
    def outside(self) -> NDArray[np.bool_]:
        """A mask of the Q-Q plot's points that are outside the band."""
        return Limits(self.lower, self.upper).is_outside(self.x)

    def rescale_band(self, x: Array, scale: float = 1.0) -> GoodnessOfFitResult:
        """Return a copy that displays `x`, with `scale` times the distance to each limit."""
        lower = x + scale * (self.lower - self.x)
        upper = x + scale * (self.upper - self.x)
        # The limits become monotone wherever that excludes no point that was inside.
        monotone = Limits(lower, upper).make_monotone()
        lower = np.where(lower > x, lower, np.minimum(monotone.lower, x))
        upper = np.where(upper < x, upper, np.maximum(monotone.upper, x))
        return replace(self, x=x, lower=lower, upper=upper)

    def reject_out_of_support(self, is_impossible: NDArray[np.bool_]) -> GoodnessOfFitResult:
        """Return a copy with p = 0 and the rows of the mask `is_impossible` outside, if any."""
        if not is_impossible.any():
            return self
        by_rank = is_impossible[np.argsort(self.data.y[0], kind="stable")]
        has_low_values = self.data.y.min() <= self.data.model.support_lower
        is_below = np.logical_and.accumulate(by_rank) & has_low_values
        raised_lower = np.maximum(self.lower, np.nextafter(self.x, np.inf))
        reduced_upper = np.minimum(self.upper, np.nextafter(self.x, -np.inf))
        return replace(
            self,
            lower=np.where(is_below, raised_lower, self.lower),
            upper=np.where(by_rank & ~is_below, reduced_upper, self.upper),
            results=[self.results[0]._replace(p_value=0.0), *self.diagnostic_results],
        )
