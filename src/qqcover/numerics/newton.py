"""Newton's method for a batch of log-likelihoods.

The estimates are the k coordinates of a linear predictor eta, followed by m bounded parameters such
as a dispersion. Each dataset has a separate step length and convergence test.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers, kernel, summing_kernel

# Convergence threshold for the Newton decrement, the squared step in standard errors. The last step
# is still taken, which squares the error again. If the maximum is at infinity, the fitted means end
# within this distance of their limits.
TOLERANCE = 1e-8
# With `stop_early`, also stop when the decrement extrapolated from the last two is below this.
PREDICTED_STEP_TOLERANCE = 1e-13
MAX_EVALUATIONS = 300
MAX_STEP = 2.0  # for a bounded parameter; all are on a logarithmic scale
BOUND_TOLERANCE = 1e-12
MAX_CHUNK_SIZE = 2**15  # keeps the likelihood's temporary arrays in the CPU cache


class LikelihoodDerivatives(NamedTuple):
    """A log-likelihood with its first derivatives and negated second derivatives."""

    value: Array  # (dataset_count,)
    score: Array  # (dataset_count, n), d/d eta
    curvature: Array  # (dataset_count, n), -d2/d eta2
    gradient: Array = np.empty((0, 0))  # (dataset_count, m), d/d parameter
    information: Array = np.empty((0, 0, 0))  # (dataset_count, m, m), -d2/d parameter2
    mixed: Array = np.empty((0, 0, 0))  # (m, dataset_count, n), -d2/(d parameter d eta)

    def reparameterize(
        self, first_derivative: Array, second_derivative: Array
    ) -> LikelihoodDerivatives:
        """Apply the chain rule for a change of parameters.

        `first_derivative` and `second_derivative`, each of shape (dataset_count, m), are the
        derivatives of the old parameters with respect to the new ones.
        """
        information = self.information * first_derivative[:, None] * first_derivative[:, :, None]
        diagonal = np.arange(first_derivative.shape[1])
        information[:, diagonal, diagonal] -= self.gradient * second_derivative
        mixed = np.multiply(self.mixed, first_derivative.T[:, :, None], order="C")
        return self._replace(
            gradient=self.gradient * first_derivative, information=information, mixed=mixed
        )


@dataclass(frozen=True)
class VarianceInflationScale:
    """The transform t = log(1 + unit / x), used to optimize x = theta, precision or df.

    The log-likelihood is flat in x as x grows, but nearly quadratic in t down to t = 0. The methods
    match those of a link function.
    """

    unit: Array | float

    def link(self, x: Array | float) -> Array:
        return np.log1p(self.unit / x)

    def inverse(self, t: Array) -> Array:
        return self.unit / np.expm1(t)

    def compute_derivatives(self, x: Array) -> tuple[Array, Array]:
        """Return dx/dt and d2x/dt2 at `x`."""
        first_derivative = -x * (1 + x / self.unit)
        return first_derivative, -first_derivative * (1 + 2 * x / self.unit)


# Maps (dataset_indices, eta, parameters) to the log-likelihood and its derivatives.
Likelihood = Callable[[Integers, Array, Array], LikelihoodDerivatives]


@np.errstate(all="ignore")  # A step that overflows is halved.
def maximize_likelihood(
    likelihood: Likelihood,
    basis: WeightedQR,
    offset: Array,
    start: Array,
    bounds: Array | None = None,
    stop_early: bool = False,
) -> tuple[Array, Array]:
    """Maximize `likelihood` for each dataset from `start`, of shape (dataset_count, k + m).

    `bounds`, of shape (dataset_count, m, 2), holds each parameter's lower and upper bound.
    `stop_early` saves about one evaluation and ends within 1e-6 standard errors of the maximum.

    Return the estimates and the maximized log-likelihood, both NaN for a dataset that does not
    converge.
    """
    dataset_count = len(start)
    k = basis.vectors.shape[1]
    bounds = np.empty((dataset_count, 0, 2)) if bounds is None else np.ascontiguousarray(bounds)
    trial = start.copy()
    step = np.zeros(start.shape)
    best_values = np.full(dataset_count, -np.inf)
    decrements = np.zeros(dataset_count)
    chunk_count = dataset_count * len(offset) // MAX_CHUNK_SIZE + 1
    chunk_size = max(-(-dataset_count // chunk_count), 1)
    for chunk_start in range(0, dataset_count, chunk_size):
        dataset_indices = np.arange(chunk_start, min(chunk_start + chunk_size, dataset_count))
        for _ in range(MAX_EVALUATIONS):
            estimates = trial.take(dataset_indices, axis=0)
            derivatives = likelihood(
                dataset_indices,
                basis.compute_linear_predictor(estimates, offset, dataset_indices),
                estimates[:, k:],
            )
            system = _assemble_system(
                basis.vectors, dataset_indices, *derivatives[1:], start.shape[1]
            )
            state = trial, step, best_values, decrements
            dataset_indices = dataset_indices[
                : _update_estimates(
                    derivatives.value, system, bounds, stop_early, dataset_indices, *state
                )
            ]
            if not len(dataset_indices):
                break
        best_values[dataset_indices] = np.nan
    trial[np.isnan(best_values)] = np.nan
    return trial, best_values


def select_best_optimum(*optima: tuple[Array, Array]) -> Array:
    """Return each dataset's estimates with the highest log-likelihood among `optima`.

    Each optimum is a pair (estimates, log_likelihood).
    """
    estimates, log_likelihood = optima[0]
    for other_estimates, other_log_likelihood in optima[1:]:
        estimates = np.where(
            ((other_log_likelihood > log_likelihood) | np.isnan(log_likelihood))[:, None],
            other_estimates,
            estimates,
        )
        log_likelihood = np.fmax(log_likelihood, other_log_likelihood)
    return estimates


# These kernels index the full arrays, because slicing per dataset costs more than the arithmetic.


@summing_kernel
def _assemble_system(
    vectors: Array,
    dataset_indices: Integers,
    score: Array,
    curvature: Array,
    gradient: Array,
    information: Array,
    mixed: Array,
    size: int,
) -> Array:
    """Return the Newton systems, with shape (size + 1, size, len(dataset_indices)).

    The first `size` rows hold the lower triangle of the information matrix, and the last row holds
    the gradient.
    """
    design_count, k, n = vectors.shape
    system = np.zeros((size + 1, size, len(dataset_indices)))
    for j in range(len(dataset_indices)):
        d = dataset_indices[j] if design_count > 1 else 0
        for a in range(k):
            for b in range(0, a + 1, 3):  # Three sums per pass share their loads.
                b1 = min(b + 1, a)
                b2 = min(b + 2, a)
                score_sum = 0.0
                sum0 = 0.0
                sum1 = 0.0
                sum2 = 0.0
                for i in range(n):
                    weighted = vectors[d, a, i] * curvature[j, i]
                    score_sum += vectors[d, a, i] * score[j, i]
                    sum0 += weighted * vectors[d, b, i]
                    sum1 += weighted * vectors[d, b1, i]
                    sum2 += weighted * vectors[d, b2, i]
                system[size, a, j] = score_sum
                system[a, b, j] = sum0
                system[a, b1, j] = sum1
                system[a, b2, j] = sum2
        for p in range(size - k):
            system[size, k + p, j] = gradient[j, p]
            for b in range(k):
                total = 0.0
                for i in range(n):
                    total += vectors[d, b, i] * mixed[p, j, i]
                system[k + p, b, j] = total
            for q in range(p + 1):
                system[k + p, k + q, j] = information[j, p, q]
    return system


@kernel
def _update_estimates(
    values: Array,
    system: Array,
    bounds: Array,
    stop_early: bool,
    dataset_indices: Integers,
    trial: Array,
    step: Array,
    best_values: Array,
    decrements: Array,
) -> int:
    """Update `trial` by a Newton step, or halve the previous step if the likelihood decreased.

    Move the unconverged datasets to the front of `dataset_indices`, and return their count.
    """
    size = trial.shape[1]
    active_count = 0
    k = size - bounds.shape[1]
    _fix_active_bounds(system, bounds, dataset_indices, trial)
    new_decrements = _solve_system(system)
    for j in range(len(dataset_indices)):
        dataset_index = dataset_indices[j]
        value = values[j]
        if np.isfinite(value) and value >= best_values[dataset_index] - 1e-7 - 1e-12 * abs(value):
            step_fraction = 1.0  # The step is truncated at the first bound that it reaches.
            for a in range(k, size):
                length = system[size, a, j]
                bound_distance = abs(
                    bounds[dataset_index, a - k, 1 if length > 0 else 0] - trial[dataset_index, a]
                )
                if bound_distance < BOUND_TOLERANCE:
                    system[size, a, j] = 0.0
                else:
                    step_fraction = min(step_fraction, min(bound_distance, MAX_STEP) / abs(length))
            for a in range(size):
                step[dataset_index, a] = step_fraction * system[size, a, j]
                trial[dataset_index, a] += step[dataset_index, a]
            decrement = new_decrements[j]
            previous_decrement = decrements[dataset_index]
            best_values[dataset_index] = value
            decrements[dataset_index] = min(decrement, 1.0) if step_fraction == 1 else 0.0
            predicts_convergence = (
                stop_early
                and step_fraction == 1
                and decrement**3 < PREDICTED_STEP_TOLERANCE * previous_decrement**2
            )
            if decrement < TOLERANCE or predicts_convergence:
                continue
        elif best_values[dataset_index] > -np.inf:
            decrements[dataset_index] = 0.0
            for a in range(size):
                step[dataset_index, a] /= 2
                trial[dataset_index, a] -= step[dataset_index, a]
        else:
            best_values[dataset_index] = np.nan
            continue
        dataset_indices[active_count] = dataset_index
        active_count += 1
    return active_count


@kernel
def _fix_active_bounds(
    system: Array, bounds: Array, dataset_indices: Integers, trial: Array
) -> None:
    """Zero the row and column of `system` for each parameter whose bound is active."""
    size = trial.shape[1]
    m = bounds.shape[1]
    for a in range(size - m, size):
        for j in range(len(dataset_indices)):
            bound = bounds[dataset_indices[j], a - size + m, 1 if system[size, a, j] > 0 else 0]
            if abs(trial[dataset_indices[j], a] - bound) < BOUND_TOLERANCE:
                system[size, a, j] = 0.0
                for b in range(size):
                    system[a, b, j] = 0.0
                    system[b, a, j] = 0.0


@kernel
def _solve_system(system: Array) -> Array:
    """Replace each gradient in `system` by its Newton step, using in-place Cholesky factorization.

    Return the Newton decrements, gradient @ step. A negative pivot is replaced by its absolute
    value, so the step is an ascent direction where the log-likelihood is not concave. A pivot at
    the level of rounding error marks a flat direction, whose step is 0.
    """
    _, size, dataset_count = system.shape
    decrements = np.zeros(dataset_count)
    diagonal = np.empty(dataset_count)
    for b in range(size):
        for j in range(dataset_count):
            diagonal[j] = abs(system[b, b, j])
        for a in range(b, size + 1):
            for c in range(b):
                for j in range(dataset_count):
                    system[a, b, j] -= system[a, c, j] * system[b, c, j]
        for j in range(dataset_count):
            pivot = abs(system[b, b, j])
            system[b, b, j] = 0.0 if pivot <= 1e-14 * diagonal[j] else 1 / np.sqrt(pivot)
        for a in range(b + 1, size + 1):
            for j in range(dataset_count):
                system[a, b, j] *= system[b, b, j]
        for j in range(dataset_count):
            decrements[j] += system[size, b, j] ** 2
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            for j in range(dataset_count):
                system[size, a, j] -= system[b, a, j] * system[size, b, j]
        for j in range(dataset_count):
            system[size, a, j] *= system[a, a, j]
    return decrements
