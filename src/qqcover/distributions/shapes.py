"""Estimating a reference's shapes from each dataset, by the gaps between its order statistics.

A gap D that spans m ranks is nearly a gamma variable of shape m, with the mean scale * d, where d
is the same gap between the candidate's quantiles. With d scaled so that
sum(m log d) = 0, the maximum likelihood shapes minimize sum(m D / d). The two end gaps are the
least like gamma variables, so their m is reduced, and the cost is tempered to
sum(m (D / d)^POWER). It needs no moments and no location, and exact quantiles recover their shapes.

A fixed location or scale carries information on the shapes: for a gamma sample that starts at 0,
mean / spread determines the shape. So the cost includes half the squared distance, in standard
errors, of the candidate's trimmed mean and spread, or their ratio, from the data's. These
statistics are called anchors.

As log D has a variance near 1 / m, two distributions are sqrt(sum(m (log d - log d')^2)) standard
errors apart. The estimates lie on a lattice whose spacing is a fixed fraction of a standard error:
first a grid over all shapes, then, where that is too coarse, finer local lattices made on demand.
"""

import time
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from qqcover.distributions.axis import compute_trimmed_weights
from qqcover.distributions.reference import Reference
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array, Integers, kernel

# Shapes are searched in asinh(shape / SHAPE_UNIT): logarithmic, except near 0.
GRID_STEP = 0.4
SHAPE_UNIT = 1 / np.sinh(9 * GRID_STEP)  # puts the shape 1 on the grid
MAX_GRID_STEP_COUNT = 32  # Gaps cannot distinguish shapes above about 10,000.
# A fixed location can, in these families: values of 1000 +/- 1 have a gamma shape of a million.
MAX_ANCHORED_STEP_COUNTS = frozendict(gamma=64, invgamma=64, chi2=64, chi=64, nakagami=64, beta=48)
# The lattice's spacing in standard errors, by the number of shapes. Coarser makes a test
# conservative for a nearly normal t; finer for two shapes leaves a study too many bands to draw.
RESOLUTION = {1: 0.3, 2: 1.0}
# Of two candidates closer than this fraction of the spacing, only the first is kept.
MIN_SPACING_FRACTION = 0.7
# A local lattice is this many times finer than its parent, and has this radius in points.
REFINEMENT_FACTOR = 3
POWER = 0.75  # chosen by simulation, for the calibrated band's type I error
END_WEIGHT = 0.5
SPREAD_ERROR = 0.8  # the standard error of a normal sample's log trimmed spread, times sqrt(n)
MIN_GAP = 1e-9  # added to each gap, in interquartile ranges, to mask floating-point error
MAX_RANGE = 1e13  # the largest quantile, in interquartile ranges, for which a line can be computed
MAX_OFFSET = 1e5  # the distance from 0, in the same unit, at which rounding error exceeds MIN_GAP
# A shape is not identifiable if a unit change in it moves the log gaps by less than this.
MIN_SENSITIVITY = 1e-3
GRID_TIMEOUT = 10  # seconds of processor time for the grid


class ShapeLattice(NamedTuple):
    """Candidate shapes. A dataset's best one is refined at its `next_spacing`, if that is not 0."""

    points: Array
    weights: Array  # m / d^POWER
    anchors: Array  # the two coordinates that a fixed location or scale adds
    units: Array  # that turn a difference in the second into standard errors
    next_spacing: Array


class ShapeEstimator:
    """An estimator that compares profiles: the log gaps of quantiles, followed by two anchors."""

    def __init__(
        self, reference: Reference, positions: Array, tested_ranks: Integers | None = None
    ) -> None:
        """Prepare for datasets at `positions`, or for only their values at `tested_ranks`."""
        n = len(positions)
        shape_count = len(reference.estimated)
        self._reference = reference
        self._n = n
        if shape_count > 2:
            raise self._create_error("at most two shapes can be estimated")
        if n < (min_size := len(reference.free) + 1 + bool(reference.known)):
            raise self._create_error(f"that takes at least {min_size} values, and there are {n}")
        if reference.family.name == "erlang":  # SciPy warns of its other shapes, and goes on
            raise self._create_error("a shape of this family must be an integer")
        self._ranks = select_spaced_ranks(n)
        self._columns = (
            self._ranks if tested_ranks is None else np.searchsorted(tested_ranks, self._ranks)
        )
        self._positions = positions[self._ranks]
        self._spans = np.diff(self._ranks).astype(float)
        self._spans[[0, -1]] *= END_WEIGHT
        self._quartile = int(np.abs(self._ranks - (n - 1) / 4).argmin())
        self._mean_weights, contrast = compute_trimmed_weights(self._positions)
        self._contrast = contrast / (contrast @ ndtri(self._positions))  # gives a normal's sd
        self._is_anchored = (reference.location, reference.scale) != (None, None)
        self._max_step_count = (MAX_ANCHORED_STEP_COUNTS if self._is_anchored else {}).get(
            reference.family.name, MAX_GRID_STEP_COUNT
        )
        self._resolution = RESOLUTION[shape_count]
        self._get_lattice = cache(self._create_local_lattice)
        self._get_profile = cache(
            lambda values: self._compute_candidate_profiles(
                np.arcsinh(np.array([values]) / SHAPE_UNIT)
            )[0]
        )
        self._grid = self._create_initial_lattice()

    def __call__(self, x: Array) -> Array:
        """Return the shapes of the sorted datasets `x`, as (dataset_count, shape_count)."""
        reference = self._reference
        x = x[:, self._columns]
        with np.errstate(all="ignore"):
            if self._is_anchored:
                x = self._restrict_to_support(x) - (reference.location or 0)
            profiles = self._compute_profiles(x / (reference.scale or 1))
            gaps = np.ascontiguousarray(np.exp(POWER * profiles[:, :-2]))
        anchors = np.ascontiguousarray(profiles[:, -2:])
        total_span = self._spans.sum()
        points = np.empty((len(x), len(reference.estimated)))
        pending = [(self._grid, np.arange(len(x)))]
        while pending:
            lattice, datasets = pending.pop()
            best = _minimize_cost(gaps, anchors, datasets, lattice, total_span)
            points[datasets] = lattice.points[best]
            for index in np.unique(best[lattice.next_spacing[best] > 0]):
                finer = self._get_lattice(tuple(lattice.points[index]), lattice.next_spacing[index])
                pending.append((finer, datasets[best == index]))
        return _to_shapes(points)

    def _restrict_to_support(self, x: Array) -> Array:
        """Return the sorted datasets `x` with the quantiles of their values within the support.

        Values that were only clipped would be ties, and give a shape too extreme to simulate.
        """
        clipped = x.clip(*self._reference.bounds)
        is_inside = clipped == x
        for index in np.flatnonzero(~is_inside.all(axis=1) & (is_inside.sum(axis=1) > 2)):
            positions = self._positions[is_inside[index]]
            rescaled = positions[0] + self._positions * np.ptp(positions)
            clipped[index] = np.interp(rescaled, positions, x[index, is_inside[index]])
        return clipped

    def compute_distance(self, shapes: tuple[float, ...], other: tuple[float, ...]) -> float:
        """Return the distance between `shapes` and `other`, in standard errors."""
        return float(
            np.linalg.norm(
                self._compute_differences(self._get_profile(shapes), self._get_profile(other))
            )
        )

    def _create_initial_lattice(self) -> ShapeLattice:
        steps = range(-self._max_step_count, self._max_step_count + 1)
        points = GRID_STEP * np.array(list(product(steps, repeat=len(self._reference.estimated))))
        # Moderate shapes go first, to be kept in place of extreme ones that look the same.
        points = points[
            np.abs(np.arcsinh(_to_shapes(points)) - 1).sum(axis=1).argsort(kind="stable")
        ]
        deadline = time.thread_time() + GRID_TIMEOUT
        rows = []
        # Few at a time, and fewer at first, so that a slow family does not overrun by much.
        for chunk in np.split(points, [1, 2, 4, 8, 16, *range(32, len(points), 32)]):
            rows.append(self._compute_candidate_profiles(chunk))
            if time.thread_time() > deadline:
                raise self._create_error("SciPy is too slow to compute this family's quantiles")
        profiles = np.concatenate(rows)
        valid = points[~np.isnan(profiles[:, 0])]
        if not len(valid):
            raise self._create_error("no value is valid with the specified shapes")
        if (_to_shapes(valid) % 1 == 0).all(axis=0).any():
            raise self._create_error("a shape of this family must be an integer")
        min_sensitivity = MIN_SENSITIVITY * np.sqrt(self._spans.sum())
        if not any(
            self._compute_sensitivity(point, 1e-5)[0][-1] > min_sensitivity for point in valid[:20]
        ):
            raise self._create_error("a change of shape is confounded with location and scale")
        return self._deduplicate(points, profiles, np.full(len(points), np.inf))

    def _create_local_lattice(
        self, center: tuple[float, ...], parent_spacing: float
    ) -> ShapeLattice:
        """Return a lattice around `center` that is square in standard errors.

        The optimum may lie beyond its edge, so an edge point keeps the spacing `parent_spacing`.
        """
        rates, directions = self._compute_sensitivity(np.array(center), GRID_STEP / 4)
        parent_spacing = min(parent_spacing, rates[0] * GRID_STEP)
        spacing = max(parent_spacing / REFINEMENT_FACTOR, self._resolution)
        radius = REFINEMENT_FACTOR if parent_spacing > 1.5 * self._resolution else 0
        offsets = np.array(list(product(range(-radius, radius + 1), repeat=len(center))))
        offsets = offsets[(offsets**2).sum(axis=1).argsort(kind="stable")]
        points = center + (offsets * spacing / np.maximum(rates, spacing / GRID_STEP)) @ directions
        on_edge = np.abs(offsets).max(axis=1) == REFINEMENT_FACTOR
        next_spacing = np.where(
            on_edge, parent_spacing, spacing if spacing > self._resolution else 0
        )
        return self._deduplicate(points, self._compute_candidate_profiles(points), next_spacing)

    @np.errstate(over="ignore")  # The spreads can differ by many orders of magnitude.
    def _deduplicate(self, points: Array, profiles: Array, next_spacing: Array) -> ShapeLattice:
        """Return a lattice of the valid `points` that are distinguishable from earlier ones."""
        selected = []
        remaining = np.flatnonzero(~np.isnan(profiles[:, 0]))
        while len(remaining):
            selected.append(remaining[0])
            distances = np.linalg.norm(
                self._compute_differences(profiles[remaining], profiles[remaining[0]]), axis=1
            )
            remaining = remaining[distances > MIN_SPACING_FRACTION * self._resolution]
        profiles = profiles[selected]
        weights = np.ascontiguousarray(self._spans * np.exp(-POWER * profiles[:, :-2]))
        anchors = np.ascontiguousarray(profiles[:, -2:])
        return ShapeLattice(
            points[selected],
            weights,
            anchors,
            self._compute_units(profiles),
            next_spacing[selected],
        )

    def _compute_sensitivity(self, point: Array, step: float) -> tuple[Array, Array]:
        """Return (standard errors per unit step, directions) for the principal axes at `point`."""
        offsets = step * np.eye(len(point))
        profiles = self._compute_candidate_profiles(
            np.vstack([point, point + offsets, point - offsets])
        )
        forward, backward = np.split(
            np.nan_to_num(self._compute_differences(profiles[1:], profiles[0])), 2
        )
        sides = np.isfinite(profiles[1:, :1]).reshape(2, -1, 1).sum(axis=0)  # 1 at a domain's edge
        slopes = (forward - backward) / (step * np.maximum(sides, 1))
        return np.linalg.svd(slopes.T, full_matrices=False)[1:]

    def _compute_differences(self, profiles: Array, other: Array) -> Array:
        """Return the differences between `profiles` and `other`, in standard errors."""
        return (profiles - other) * np.append(np.sqrt(self._spans), [1, self._compute_units(other)])

    def _compute_units(self, profiles: Array) -> Array:
        """Return 1 / spread for each of `profiles`, which standardizes the second anchor."""
        log_spread = profiles[..., -2] * SPREAD_ERROR / np.sqrt(self._n)
        return np.exp(-log_spread if self._reference.known else 0 * log_spread)

    def _compute_profiles(self, x: Array) -> Array:
        """Return the profiles of `x`, sorted values on the standard scale at the spaced ranks."""
        log_gaps = np.log(self._compute_gaps(x))
        log_gaps -= np.average(log_gaps, axis=1, weights=self._spans)[:, None]
        anchors = np.zeros((len(x), 2))
        if self._is_anchored:
            mean = (x * self._mean_weights).sum(1)
            spread = ((x - x[:, :1]) * self._contrast).sum(1)
            if self._reference.scale is None:  # asinh gives the ratio a steady variance
                anchors[:, 0] = np.arcsinh(SPREAD_ERROR * mean / spread) / SPREAD_ERROR
            else:
                anchors[:, 0] = np.log(spread) / SPREAD_ERROR
            anchors[:, 1] = mean if self._reference.known else 0
        return np.hstack([log_gaps, np.sqrt(self._n) * anchors])

    def _compute_candidate_profiles(self, points: Array) -> Array:
        """Return the profile of each of `points`, or NaN where its quantiles are unreliable."""
        with np.errstate(all="ignore"):
            z = self._compute_quantiles(points)
            profiles = self._compute_profiles(z)
            spread = self._compute_spread(z)
            is_reliable = np.abs(z).max(axis=1) < MAX_RANGE * spread
            is_reliable &= np.abs(z[:, self._quartile]) < MAX_OFFSET * spread
        is_reliable &= z[:, 0] != 0  # which only an underflow gives
        is_reliable &= (np.abs(points) <= GRID_STEP * self._max_step_count).all(axis=1)
        return np.where(is_reliable[:, None], profiles, np.nan)

    def _compute_quantiles(self, points: Array) -> Array:
        reference = self._reference
        free = dict(zip(reference.estimated, _to_shapes(points).T[..., None], strict=True))
        try:
            return reference.family.freeze(**dict(reference.shapes), **free).ppf(self._positions)
        except ArithmeticError, RuntimeError, ValueError, Warning:  # SciPy fails at some shapes.
            if len(points) == 1:
                return np.full((1, len(self._ranks)), np.nan)
            return np.concatenate(
                [self._compute_quantiles(half) for half in np.array_split(points, 2)]
            )

    def _compute_spread(self, x: Array) -> Array:
        return x[:, -1 - self._quartile] - x[:, self._quartile]

    def _compute_gaps(self, x: Array) -> Array:
        """Return the gaps between the sorted values `x`, as fractions of their range."""
        return (np.diff(x) + MIN_GAP * self._compute_spread(x)[:, None]) / (x[:, -1:] - x[:, :1])

    def _create_error(self, reason: str) -> InputError:
        family = self._reference.family.name
        names = self._reference.estimated
        return InputError(
            f"cannot estimate {' and '.join(names)} for the {family} reference: {reason}. "
            f"Give {'its value' if len(names) == 1 else 'one or more of them'} with the reference."
        )


def select_spaced_ranks(n: int) -> Integers:
    """Return ranks among `n` that are about half a unit apart in logit(P)."""
    logits = np.linspace(-np.log(n), 0, int(2 * np.log(n)) + 2)
    lower = np.round((n + 1) * expit(logits)).astype(np.int64) - 1
    return np.union1d(lower, n - 1 - lower)


def _to_shapes(points: Array) -> Array:
    return np.round(SHAPE_UNIT * np.sinh(points), 12)


@kernel
def _minimize_cost(
    gaps: Array, anchors: Array, datasets: Integers, lattice: ShapeLattice, total_span: float
) -> Integers:
    """Return each dataset's first candidate of minimum cost, or 0 if the dataset has NaN."""
    best = np.zeros(len(datasets), np.int64)
    weights = lattice.weights
    for j, dataset in enumerate(datasets):
        min_cost = best_anchor_cost = best_sum = np.inf
        for candidate in range(len(weights)):
            first = anchors[dataset, 0] - lattice.anchors[candidate, 0]
            second = (anchors[dataset, 1] - lattice.anchors[candidate, 1]) * lattice.units[
                candidate
            ]
            anchor_cost = (first * first + second * second) / 2
            if anchor_cost >= min_cost:  # the cost of the gaps is never negative
                continue
            total = 0.0
            for k in range(weights.shape[1]):
                total += weights[candidate, k] * gaps[dataset, k]
            if total < best_sum or anchor_cost < best_anchor_cost:
                cost = anchor_cost + total_span / POWER * np.log(total / total_span)
                if cost < min_cost:
                    min_cost = cost
                    best_anchor_cost = anchor_cost
                    best_sum = total
                    best[j] = candidate
    return best
