"""Equal local levels: Beta limits of uniform order statistics, and their pointwise level."""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Integers, kernel

MAX_EXACT_N = 20_000
CHEBYSHEV_DEGREE = 128


@lru_cache(maxsize=1024)
def compute_local_level(n: int, alpha: float) -> float:
    """Return the pointwise level at which `n` Beta intervals have family-wise error `alpha`.

    The relative error in `alpha` is 1e-9. Above n = 20,000 the probability is extrapolated (see
    `_compute_hazard`), with a relative error of 1e-5 at n = 1e6 for `alpha` >= 0.001.
    """
    if not 1e-16 <= alpha <= 0.999999:  # Outside this range, rounding error dominates.
        raise InputError(f"equal local levels need alpha from 1e-16 to 0.999999, not {alpha}.")
    tolerance = 1e-9 if n <= MAX_EXACT_N else 1e-6
    # Secant steps on the scale log(-log(1 - p)), where the global level is almost linear in the
    # local one. The ranks act like about 1 + log(n)^2 independent tests.
    target = -math.log1p(-alpha)
    guess = math.log(target / (1 + math.log(n) ** 2))
    step = 0.0
    gap = 0.0
    for _ in range(50):
        local_alpha = -math.expm1(-math.exp(guess))
        hazard = _compute_hazard(n, local_alpha)
        if math.isclose(-math.expm1(-hazard), alpha, rel_tol=tolerance):
            return local_alpha
        previous = gap
        gap = math.log(hazard / target)
        step = -gap * step / (gap - previous) if step else -gap
        guess += step
    raise ArithmeticError(f"no local level was found for n = {n} and alpha = {alpha}.")


def compute_beta_limits(n: int, local_alpha: float) -> tuple[Array, Array]:
    """Return the local_alpha/2 and 1 - local_alpha/2 quantiles of Beta(i, n + 1 - i), i = 1..n."""

    def logit_quantile(log_ratio: Array) -> Array:
        a, b = (n + 1) * special.expit([log_ratio, -log_ratio])
        return np.log(
            special.betaincinv(a, b, local_alpha / 2) / special.betainccinv(b, a, local_alpha / 2)
        )

    rank = np.arange(1, n + 1)
    log_ratio = np.log(rank / rank[::-1])
    if n <= CHEBYSHEV_DEGREE:
        logit = logit_quantile(log_ratio)
    else:
        # The function is so smooth that an interpolant is within about 1e-11, at any n.
        domain = log_ratio[[0, -1]]
        interpolant = np.polynomial.Chebyshev.interpolate(logit_quantile, CHEBYSHEV_DEGREE, domain)
        logit = interpolant(log_ratio)
    return special.expit(logit), special.expit(-logit[::-1])


def _compute_hazard(n: int, local_alpha: float) -> float:
    """Return -log P(every order statistic is inside its limits at `local_alpha`).

    The standardized order statistics tend to a stationary process in logit(i / n), whose span grows
    as log n. For n > MAX_EXACT_N, a + b log n + (c + d log n) / n is fitted to four exact values.
    """
    if n <= MAX_EXACT_N:
        return -math.log1p(-min(_compute_crossing_probability(n, local_alpha), 1 - 1e-16))
    anchors = [MAX_EXACT_N // divisor for divisor in (1, 3, 9, 27)]
    *anchor_features, features = ([1, math.log(m), 1 / m, math.log(m) / m] for m in [*anchors, n])
    return float(
        np.linalg.solve(anchor_features, [_compute_hazard(m, local_alpha) for m in anchors])
        @ features
    )


def _compute_crossing_probability(n: int, local_alpha: float) -> float:
    """Return the probability that any of `n` order statistics is outside its limits.

    By symmetry it is 2 P(a limit below 1/2 is crossed) - P(one below and one above are). A uniform
    sample is a Poisson process of rate n conditioned on n points, and the halves of that process
    are independent. Summing crossings, unlike 1 - P(inside), is accurate for a tiny alpha.
    """
    lower, upper = compute_beta_limits(n, local_alpha)
    times = np.append(np.sort(np.concatenate([lower[lower < 0.5], upper[upper < 0.5]])), 0.5)
    min_counts = np.searchsorted(upper, times, side="right")
    max_counts = np.searchsorted(lower, times, side="left")
    count = np.arange(n + 1)
    log_falling = np.append(0, np.cumsum(np.log1p(-count[:-1] / n)))  # log of n! / (n - k)! / n^k
    first_half, inside = _propagate_counts(
        times, min_counts, max_counts, log_falling, 1e-13 * local_alpha
    )

    def poisson(k: Integers | int, mean: float) -> Array:
        return np.exp(k * np.log(mean) - mean - special.gammaln(k + 1))

    crossed = poisson(count, n / 2) - inside
    return float(2 * first_half - np.sum(crossed * crossed[::-1]) / poisson(n, n))


@kernel
def _propagate_counts(
    times: Array, min_counts: Integers, max_counts: Integers, log_falling: Array, tolerance: float
) -> tuple[float, Array]:
    """Propagate a Poisson count bounded by `min_counts` and `max_counts` at each of `times`.

    Return P(a bound is crossed | n points in total) and, for each k, P(no crossing and final count
    k).
    """
    n = len(log_falling) - 1
    mass = np.zeros(n + 1)
    next_mass = np.zeros(n + 1)
    mass[0] = 1.0
    low = 0
    high = 0
    crossing_probability = 0.0
    current_time = 0.0
    for step in range(len(times)):
        mean = n * (times[step] - current_time)
        current_time = times[step]
        increment = 0
        probability = math.exp(-mean)
        while low + increment <= n and (probability > tolerance or increment < mean):
            source = mass[low : high + 1]
            target = next_mass[low + increment : high + increment + 1]
            for k in range(len(target)):
                target[k] += probability * source[k]
            increment += 1
            probability *= mean / increment
        log_rest = math.log1p(-current_time)
        top = min(high + increment, n)
        for first, stop in ((low, min_counts[step]), (max_counts[step] + 1, top + 1)):
            for k in range(first, stop):
                crossing_probability += next_mass[k] * math.exp(
                    log_falling[k] + (n - k) * log_rest + n * current_time
                )
                next_mass[k] = 0.0
        mass[low : high + 1] = 0.0
        mass, next_mass = next_mass, mass
        low = min_counts[step]
        high = max_counts[step]
    return crossing_probability, mass


def compute_min_tail_probability(u: Array) -> Array:
    """Return twice the minimum over ranks of P(B < u(i)) and P(B > u(i)), B ~ Beta(i, n + 1 - i).

    This is the largest local level at which a sorted row of `u` is inside its Beta limits.
    """
    by_rank = np.ascontiguousarray(u.T)
    n = len(by_rank)
    rank = np.arange(1, n + 1)
    log_choose = -np.log(rank) - special.betaln(rank, rank[::-1])
    bound = _compute_deviance_bounds(by_rank)
    # Evaluate the rank with the largest bound first, then only the ranks whose bound allows a
    # smaller tail.
    tail = np.where(np.isnan(by_rank[0]), np.nan, 0.5)
    top = bound.max(axis=0)
    _reduce_tails(tail, by_rank, log_choose, bound, top, top)
    _reduce_tails(tail, by_rank, log_choose, bound, special.ndtri(tail) ** 2, np.nextafter(top, 0))
    return 2 * tail


@kernel
def _compute_divergence_bound(p: float, u: float) -> float:
    """Return an upper bound on p log(p / u) + (1 - p) log((1 - p) / (1 - u)), or 0 if u >= p.

    It follows from Pade bounds on the logarithm.
    """
    gap = p - u
    bound = gap * gap * ((2 * u + p) / (u * (2 * u + 4 * p)) + 1 / (2 - u - p))
    return bound if gap > 0 else 0.0


@kernel
def _compute_deviance_bounds(u: Array) -> Array:
    """Return, for each value of `u`, a z^2 such that both tail probabilities are >= Phi(-z).

    By Zubkov and Serov's inequality, P(Binomial(n, u) >= i) >= Phi(-sqrt(2n divergence(i/n, u))).
    """
    n, dataset_count = u.shape
    bound = np.empty((n, dataset_count))
    for i in range(n):
        for j in range(dataset_count):
            below = _compute_divergence_bound((i + 1) / n, u[i, j])
            above = _compute_divergence_bound((n - i) / n, 1 - u[i, j])
            bound[i, j] = 2 * n * max(below, above)
    return bound


@kernel
def _reduce_tails(
    tail: Array, u: Array, log_choose: Array, bound: Array, min_bound: Array, max_bound: Array
) -> None:
    """Lower `tail` in place to the tail probability of each `u` with `bound` in the given range."""
    n, dataset_count = u.shape
    for i in range(n):
        for j in range(dataset_count):
            if not min_bound[j] <= bound[i, j] <= max_bound[j]:
                continue
            # The tail on this side of the mean is P(Binomial(n, p) >= count), a short sum.
            count = i + 1
            p = u[i, j]
            q = 1 - u[i, j]
            if p * (n + 1) > count:
                count, p, q = n - i, q, p
            term = math.exp(log_choose[count - 1] + count * math.log(p) + (n - count) * math.log(q))
            total = term
            odds = p / q
            while term > 1e-16 * total:
                term *= odds * (n - count) / (count + 1)
                total += term
                count += 1
            tail[j] = min(tail[j], total, 1 - total)
