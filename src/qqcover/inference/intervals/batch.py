"""Run an interval method by name on a batch of fits. Checks and studies both call this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.dataset import Dataset
from qqcover.inference.intervals.results import (
    CoefficientInference,
    CoefficientIntervals,
    TermTests,
)
from qqcover.models.model import Fit, Model

# Under separation, a coefficient is infinite if its standard error is this many times that of a
# single row with unit information.
INFINITE_SE_RATIO = 30


@dataclass(frozen=True)
class BatchInference:
    """One method's intervals and tests, with the cases that it cannot answer marked as such."""

    method: CoefficientInference
    is_separated: NDArray[np.bool_]  # (dataset_count, k), whether the true estimate is infinite

    @classmethod
    @np.errstate(all="ignore")  # A failed fit is NaN.
    def from_fit(
        cls,
        method: str | None,
        model: Model,
        dataset: Dataset,
        fit: Fit,
        rng: np.random.Generator,
        **options: int,
    ) -> Self:
        """Prepare `method`, by default the recommended one, for the `fit` of `dataset`.

        A bootstrap takes the option `draws`. Raise InputError if the method does not apply.
        """
        name = resolve_name("interval method", method or RECOMMENDED, INTERVAL_METHODS)
        infer = INTERVAL_METHODS[name].load()
        return cls(
            infer(model, dataset, fit, rng, **options),
            find_separated_coefficients(model, dataset, fit),
        )

    @np.errstate(all="ignore")
    def compute_intervals(self, level: float) -> CoefficientIntervals:
        """Return each coefficient's confidence interval at `level`, and its test of 0."""
        estimate, se, df, low, high, p_value = self.method.compute_intervals(level)
        has_failed = np.isnan(estimate)
        is_unbounded = self.is_separated | np.isinf(se)
        return CoefficientIntervals(
            estimate,
            *(
                np.where(has_failed, np.nan, np.where(is_unbounded, unbounded, values))
                for values, unbounded in zip(
                    (se, df, low, high, p_value),
                    (np.inf, np.nan, -np.inf, np.inf, np.nan),
                    strict=True,
                )
            ),
        )

    @np.errstate(all="ignore")
    def test_terms(self, term_columns: Sequence[Sequence[int]]) -> TermTests:
        """Test each term, given as the indices of its coefficients, against all being 0."""
        results = np.full((4, len(self.is_separated), len(term_columns)), np.nan)
        for index, columns in enumerate(map(list, term_columns)):
            denominator_df, statistic, p_value = self.method.test_coefficients(columns)
            is_valid = ~self.is_separated[:, columns].any(axis=1) & ~np.isnan(p_value)
            results[0, :, index] = len(columns)
            for row, values in enumerate((denominator_df, statistic, p_value), 1):
                results[row, :, index] = np.where(is_valid, values, np.nan)
        return TermTests(*results)


def compute_intervals(
    method: str | None,
    model: Model,
    dataset: Dataset,
    fit: Fit,
    level: float,
    rng: np.random.Generator,
) -> CoefficientIntervals:
    """Return the intervals of `method` at `level` for each response of `dataset`."""
    return BatchInference.from_fit(method, model, dataset, fit, rng).compute_intervals(level)


def find_separated_coefficients(model: Model, dataset: Dataset, fit: Fit) -> NDArray[np.bool_]:
    """Return a mask, (dataset_count, k), of the coefficients whose estimates diverge."""
    has_separation = model.detect_separation(dataset, fit)
    if not has_separation.any():
        return np.zeros(fit.coefficients.shape, bool)
    design = dataset.design
    unit_se = np.sqrt(design.n) * design.basis.compute_standard_errors()
    is_finite = model.compute_standard_errors(dataset, fit) < INFINITE_SE_RATIO * unit_se
    # If the optimizer stopped early, no coefficient stands out, and all count as infinite.
    is_finite &= ~is_finite.all(axis=1, keepdims=True)
    return has_separation[:, None] & ~is_finite
