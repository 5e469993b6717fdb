"""Tests and confidence intervals for means and least squares coefficients."""

import numpy as np

from qqcover.envelope.lines.line import compute_mean_and_sd
from qqcover.inference.methods.data import MethodData, MethodResults
from qqcover.inference.methods.student import compute_t_results
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array


def run_t_test(data: MethodData, level: float, rng: np.random.Generator) -> MethodResults:
    """Run the one-sample t test, or the least squares t test (the pooled t test for groups)."""
    n = data.y.shape[1]
    if data.is_one_sample:
        mean, variance = compute_mean_and_variance(data.y)
        return compute_t_results(mean, np.sqrt(variance / n), n - 1, level)
    basis = data.basis
    df = n - len(data.names)
    coordinates, _, norm = basis.project_responses(data.y)
    se = norm / np.sqrt(df) * basis.compute_standard_errors()[:, data.target_index]
    return compute_t_results(
        basis.to_coefficients(coordinates)[:, data.target_index], se, df, level
    )


def run_welch_test(data: MethodData, level: float, rng: np.random.Generator) -> MethodResults:
    """Run the unequal-variance t test, with Welch-Satterthwaite degrees of freedom."""

    def compare_means(baseline: Array, group: Array) -> MethodResults:
        mean_1, var_1 = compute_mean_and_variance(baseline)
        mean_2, var_2 = compute_mean_and_variance(group)
        n_1 = baseline.shape[1]
        n_2 = group.shape[1]
        variance = var_1 / n_1 + var_2 / n_2
        variance_fraction = var_1 / n_1 / variance
        df = (
            (n_1 - 1)
            * (n_2 - 1)
            / (variance_fraction**2 * (n_2 - 1) + (1 - variance_fraction) ** 2 * (n_1 - 1))
        )
        return compute_t_results(mean_2 - mean_1, np.sqrt(variance), df, level)

    return data.compare_groups(compare_means)


def run_hc3_test(data: MethodData, level: float, rng: np.random.Generator) -> MethodResults:
    """Run the t test on n - k df with MacKinnon and White's HC3 standard errors."""
    n = data.y.shape[1]
    if data.is_one_sample:
        mean, variance = compute_mean_and_variance(data.y)
        return compute_t_results(mean, np.sqrt(variance / (n - 1)), n - 1, level)
    coordinates, residuals, norm = data.basis.project_responses(data.y)
    changes = compute_dfbeta(data.basis, residuals, data.target_index)
    # 0 * norm propagates the NaN of a perfect fit.
    se = np.sqrt(np.einsum("dn,dn->d", changes, changes)) + 0 * norm
    estimate = data.basis.to_coefficients(coordinates)[:, data.target_index]
    return compute_t_results(estimate, se, n - len(data.names), level)


@np.errstate(divide="ignore", invalid="ignore")
def compute_dfbeta(basis: WeightedQR, residuals: Array, column: int) -> Array:
    """Return the decrease in coefficient `column` when each row is deleted, (dataset_count, n).

    The squares sum to the HC3 variance. A row with leverage 1 gives NaN.
    """
    influence = np.einsum("dk,dkn->dn", basis.r_inverse[:, column], basis.vectors)
    leverage_complement = 1 - basis.leverage
    return residuals * (
        basis.weights
        * influence
        / np.where(leverage_complement > 1e-10, leverage_complement, np.nan)
    )


def compute_mean_and_variance(x: Array) -> tuple[Array, Array]:
    """Return the mean and the variance (divisor n - 1) of each row of `x`."""
    mean, sd = compute_mean_and_sd(np.asfortranarray(x))
    return mean, sd * sd
