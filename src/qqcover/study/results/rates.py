"""Convert the counts in each fold to rejection rates and their Monte Carlo errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from qqcover.inference.methods.proportions import compute_score_limits
from qqcover.numerics.kernel import Array, Integers
from qqcover.study.config.measures import Measure
from qqcover.study.config.plan import Cell, Plan
from qqcover.study.config.specs import AnalysisSpec, PerGroupSpec, RejectionSpec
from qqcover.study.generate.blocks import get_fold_count
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.results.jackknife import compute_jackknife_error, leave_one_out
from qqcover.study.results.performance import compute_analysis_mcse

Accumulators = dict[tuple[Cell, Measure], Accumulator]


@dataclass(frozen=True)
class RateCurve:
    """The results of one band in one cell, at every threshold p from 0."""

    dataset_counts: Integers  # indexed by the number of points outside
    failure_count: int
    # The number of datasets with at least p points outside, with shape (p, 1 + fold_count), in
    # jackknife form. The last row is 0.
    positives: Integers
    is_simulated: bool

    @classmethod
    def from_accumulator(
        cls, spec: RejectionSpec, accumulator: Accumulator, key: str = "counts"
    ) -> Self:
        """Return the curve of the histogram that `accumulator` stores under `key`."""
        histogram = accumulator.get_counts(get_fold_count(spec.n), key)[:, : accumulator.replicates]
        counts = leave_one_out(histogram[1:])
        positives = np.zeros((len(counts) + 1, counts.shape[1]), np.int64)
        positives[:-1] = counts[::-1].cumsum(axis=0)[::-1]
        return cls(counts[:, 0], int(histogram[0].sum()), positives, spec.is_simulated)

    @property
    def tested_count(self) -> int:
        """The number of datasets that did not fail."""
        return self.positives[0, 0]

    def compute_rates(self, thresholds: Sequence[int] | Integers) -> Array:
        """Return the rate at each of `thresholds`, with shape (threshold_count, 1 + fold_count)."""
        return self.positives.take(thresholds, axis=0, mode="clip") / self.positives[0]

    def summarize(self, thresholds: Sequence[int] | Integers) -> dict[str, np.ndarray]:
        """Return the rate, its error and its 95% Wilson interval at each of `thresholds`."""
        jackknife_rates = self.compute_rates(thresholds)
        rate = jackknife_rates[:, 0]
        binomial_error = np.sqrt(rate * (1 - rate) / self.tested_count)
        mcse = binomial_error
        quantile = ndtri(0.975)
        df = jackknife_rates.shape[1] - 2
        if self.is_simulated and df:
            # Sharing a simulated band can only increase the error.
            mcse = np.fmax(binomial_error, compute_jackknife_error(jackknife_rates))
            quantile = stdtrit(df, 0.975)
        efficiency = np.where(binomial_error > 0, binomial_error / mcse, 1) ** 2
        low, high = compute_score_limits(rate, self.tested_count * efficiency, quantile)
        positives = self.positives[:, 0].take(thresholds, mode="clip")
        return {"rate": rate, "mcse": mcse, "ci_low": low, "ci_high": high, "positives": positives}


def get_thresholds(plan: Plan, spec: RejectionSpec) -> list[int]:
    """Return the numbers of points outside, p, at which `plan` reports the rates of `spec`."""
    if not spec.has_counts:
        return [1]
    n = min(group.n for group in spec.groups) if isinstance(spec, PerGroupSpec) else spec.n
    return plan.config.thresholds.compute_counts(n)


@np.errstate(divide="ignore", invalid="ignore")
def compute_worst_mcse(plan: Plan, cell: Cell, accumulators: Accumulators) -> float:
    """Return the largest Monte Carlo error among the measures of `cell`, for `target_mcse`.

    A rate of 0 or 1 has the error that one differing dataset would give. If the study has bands,
    its models only supply residuals, so their estimates are ignored.
    """
    errors = [0.0]
    for measure in cell.measures:
        spec = measure.spec
        accumulator = accumulators[cell, measure]
        supplies_residuals = plan.config.bands and measure.label in plan.config.models
        if isinstance(spec, RejectionSpec):
            curve = RateCurve.from_accumulator(spec, accumulator)
            if curve.tested_count:
                errors.append(1 / curve.tested_count)
                errors.extend(curve.summarize(get_thresholds(plan, spec))["mcse"])
        elif isinstance(spec, AnalysisSpec) and not supplies_residuals:
            errors.append(compute_analysis_mcse(cell, measure, accumulator))
    return max(errors)
