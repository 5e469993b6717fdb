"""Stochastic root finding: the value of a parameter at which a simulated measure reaches a target.

A search scans the bounds and bisects with few replicates. It then spends the full count on one
point at the estimated root, and a fraction on two flanks that give the slope and the curvature.
The root of the quadratic through those three points is the solution, and the delta method gives
its Monte Carlo error. Every decision depends on the results alone, so a search is repeatable.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from qqcover.study.config.parameter import normalize_number
from qqcover.study.generate.blocks import floor_power_of_two

MIN_PILOT_COUNT = 64
MAX_PILOT_COUNT = 1024
SCAN_POINT_COUNTS = 5, 9  # The finer grid is evaluated only if the first one brackets no root.
CRITICAL_Z = 3.0  # For the side of the target on which a point lies, and for a slope.
MAX_INSIGNIFICANT_POINTS = 3  # With more of these in a scan and no bracket, the curve is flat.
MAX_BISECTIONS = 20
MAX_REFINEMENTS = 5  # In each of the two stages.
FLANK_DISTANCE = 14.0  # In standard errors of the central point; the slope's error is then 10%.
MAX_PROBIT_FLANK_DISTANCE = 0.45  # Farther from the target, a rate may reach a plateau.

type Scale = Literal["probit", "log", "identity"]
type Status = Literal["solved", "below", "above", "flat", "failed"]
type Requests[Result] = Generator[dict[float, int], None, Result]


class CurvePoint(NamedTuple):
    """The measure at one value of the parameter, from `analysed` of `replicates` datasets."""

    estimate: float
    mcse: float
    replicates: int
    analysed: int


class Solution(NamedTuple):
    """The result of a search. `solution` is `root`, rounded up to a multiple of any step."""

    status: Status
    solution: float = math.nan
    mcse: float = math.nan
    root: float = math.nan


class LocalFit(NamedTuple):
    """The root and the slope of a local polynomial, in transformed units, with their errors."""

    root: float
    root_se: float
    slope: float
    slope_se: float


@dataclass(frozen=True)
class SearchInterval:
    """The values from `lower` to `upper`; with a `step`, only its multiples, as both bounds are."""

    lower: float
    upper: float
    step: float | None = None

    @property
    def is_logarithmic(self) -> bool:
        return 0 < 4 * self.lower <= self.upper

    def transform(self, value: float) -> float:
        """Return the coordinate of `value` on the scale of interpolation."""
        return math.log(value) if self.is_logarithmic else value

    def invert(self, coordinate: float) -> float:
        """Return the value at `coordinate`, clipped to the bounds."""
        if coordinate <= self.transform(self.lower):
            return self.lower
        if coordinate >= self.transform(self.upper):
            return self.upper
        return math.exp(coordinate) if self.is_logarithmic else coordinate

    def select_value(self, coordinate: float, tolerance: float) -> float:
        """Return a round admissible value, within `tolerance` of `coordinate` if there is one."""
        value = self.invert(coordinate)
        if value in (self.lower, self.upper):
            return value
        unit = self.step or 1
        quantum = 10.0 ** math.floor(math.log10(2 * tolerance * self.get_derivative(value) / unit))
        quantum = unit * max(quantum, 1) if self.step else quantum
        return normalize_number(min(max(round(value / quantum) * quantum, self.lower), self.upper))

    def get_derivative(self, value: float) -> float:
        """Return the derivative of the parameter with respect to its coordinate, at `value`."""
        return value if self.is_logarithmic else 1

    def create_grid(self, point_count: int) -> list[float]:
        """Return up to `point_count` admissible values, about evenly spaced, with both bounds."""
        lower, upper = self.transform(self.lower), self.transform(self.upper)
        coordinates = np.linspace(lower, upper, point_count)
        return sorted({self.select_value(u, (upper - lower) / 32) for u in coordinates.tolist()})


class RootSearch:
    """A search of `domain` for the value at which the measure equals `target`.

    The measure is interpolated on `scale`. The central point gets the first of `final_counts`
    that achieves `target_mcse`, or else the last. `run` yields the replicate count that it needs
    at each value, and the caller stores the results in `points` before resuming it.
    """

    def __init__(
        self,
        domain: SearchInterval,
        points: Mapping[float, CurvePoint],
        target: float,
        scale: Scale,
        final_counts: Sequence[int],
        target_mcse: float | None = None,
    ) -> None:
        self.domain = domain
        self.target = target
        self.scale = scale
        self.final_counts = final_counts
        self.target_mcse = target_mcse
        self.points = points
        self.pilot_count = get_pilot_count(final_counts[0])

    def run(self) -> Requests[Solution]:
        """Find the lowest root that the scan of the bounds detects."""
        bracket = yield from self._find_bracket()
        if isinstance(bracket, str):
            return Solution(bracket)
        lower, upper = yield from self._bisect(*bracket)
        fit = self._fit_polynomial([lower, upper], degree=1)
        return (yield from self._refine(fit.root, fit.slope))

    def _find_bracket(self) -> Requests[tuple[float, float] | Status]:
        """Return two values on opposite sides of the target, or the reason why there are none."""
        for point_count in SCAN_POINT_COUNTS:
            grid = self.domain.create_grid(point_count)
            yield dict.fromkeys(grid, self.pilot_count)
            if bracket := self._find_crossing(list(filter(self._is_significant, grid))):
                return bracket
        grid = list(filter(self._is_usable, grid))
        while requests := {
            value: min(4 * point.replicates, final_count)
            for value in grid
            if not self._is_significant(value)
            and (point := self.points[value]).replicates < (final_count := self._get_count(point))
        }:
            yield requests
            grid = list(filter(self._is_usable, grid))
            if bracket := self._find_crossing(list(filter(self._is_significant, grid))):
                return bracket
        significant = list(filter(self._is_significant, grid))
        if not grid:
            return "failed"
        if not significant or len(grid) - len(significant) > MAX_INSIGNIFICANT_POINTS:
            return "flat"
        # A root near a bound has no significant point beyond it.
        is_above = self._is_above(significant[0])
        opposite = [value for value in grid if self._is_above(value) != is_above]
        bracket = self._find_crossing(sorted(significant + opposite))
        return bracket or ("above" if is_above else "below")

    def _find_crossing(self, values: list[float]) -> tuple[float, float] | None:
        """Return the first consecutive pair of `values` on opposite sides of the target."""
        pairs = pairwise(values)
        return next(((a, b) for a, b in pairs if self._is_above(a) != self._is_above(b)), None)

    def _bisect(self, lower: float, upper: float) -> Requests[tuple[float, float]]:
        """Halve the bracket until its midpoint cannot be distinguished from the target."""
        for _ in range(MAX_BISECTIONS):
            start, stop = self.domain.transform(lower), self.domain.transform(upper)
            midpoint = self.domain.select_value((start + stop) / 2, (stop - start) / 8)
            if not lower < midpoint < upper:
                break
            yield {midpoint: self.pilot_count}
            if not self._is_significant(midpoint):
                break
            if self._is_above(midpoint) == self._is_above(lower):
                lower = midpoint
            else:
                upper = midpoint
        return lower, upper

    def _refine(self, root: float, slope: float) -> Requests[Solution]:
        """Improve `root` and `slope` with an eighth of the final count, then with all of it."""
        is_rising = slope > 0
        for is_final in False, True:
            requests: dict[float, int] = {}
            for _ in range(MAX_REFINEMENTS):
                previous_requests = requests
                requests, distance = self._choose_points(root, slope, is_final)
                if requests == previous_requests:
                    break
                yield requests
                values = list(filter(self._is_usable, requests))
                if len(values) < 2:
                    return Solution("failed")
                fit = self._fit_polynomial(values, degree=len(values) - 1 if is_final else 1)
                has_slope = (fit.slope if is_rising else -fit.slope) > CRITICAL_Z * fit.slope_se
                if not has_slope:
                    slope /= 2  # The next flanks are twice as far apart.
                    continue
                center = self.points[values[0]]
                has_converged = (
                    abs(fit.root - root) < distance / (2 if is_final else 1)
                    and 0.5 < fit.slope / slope < 2
                    and (not is_final or center.replicates >= self._get_count(center))
                )
                root, slope = fit.root, fit.slope
                if has_converged:
                    break
        return self._create_solution(fit) if has_slope else Solution("flat")

    def _choose_points(
        self, root: float, slope: float, is_final: bool
    ) -> tuple[dict[float, int], float]:
        """Return the counts of a central point at `root` and of its flanks, and their distance."""
        domain = self.domain
        root = domain.transform(domain.invert(root))
        nearest = self.points[
            min(filter(self._is_usable, self.points), key=lambda x: abs(domain.transform(x) - root))
        ]
        count = self._get_count(nearest)
        error = self._get_null_error(nearest) * math.sqrt(nearest.replicates / count)
        difference = FLANK_DISTANCE * error * self._transform(self.target)[1]
        flank_count = count // 4
        if self.scale == "probit" and difference > MAX_PROBIT_FLANK_DISTANCE:
            flank_count = min(
                count, int(flank_count * (difference / MAX_PROBIT_FLANK_DISTANCE) ** 2)
            )
            difference = MAX_PROBIT_FLANK_DISTANCE
        width = domain.transform(domain.upper) - domain.transform(domain.lower)
        distance = min(max(difference / abs(slope), width / 2**MAX_BISECTIONS), width)
        center = domain.select_value(root, distance / FLANK_DISTANCE)
        counts = {center: count}
        for sign, bound in (-1, domain.lower), (1, domain.upper):
            coordinate = domain.transform(center) + sign * distance
            flank = domain.select_value(coordinate, distance / 8)
            if domain.step and abs(flank - center) < 1.5 * domain.step and center != bound:
                # The root may be as near to this flank as to the central point.
                counts[normalize_number(center + sign * domain.step)] = count
            elif flank != bound:
                counts[flank] = flank_count
            elif abs(domain.transform(bound) - domain.transform(center)) > distance / 4:
                counts[bound] = count
        if len(counts) == 1:
            counts |= dict.fromkeys([domain.lower, domain.upper], count)
        counts = counts if is_final else dict.fromkeys(counts, count // 8)
        return {value: max(count, self.pilot_count) for value, count in counts.items()}, distance

    def _fit_polynomial(self, values: list[float], degree: int) -> LocalFit:
        """Fit the transformed measure at `values`, and return the root nearest to the first."""
        coordinates = np.array([self.domain.transform(value) for value in values])
        origin, width = coordinates[0], np.ptp(coordinates)
        measures, errors = np.array([self._transform_point(self.points[x]) for x in values]).T
        powers = np.vander((coordinates - origin) / width, degree + 1, increasing=True)
        influence = np.zeros((3, len(values)))  # It maps the measures to the coefficients.
        influence[: degree + 1] = np.linalg.pinv(powers)
        constant, linear, quadratic = influence @ (measures - self._transform(self.target)[0])
        if (discriminant := linear**2 - 4 * quadratic * constant) <= 0:
            if degree > 1:
                return self._fit_polynomial(values, degree=1)
            return LocalFit(origin, math.inf, 0.0, math.inf)
        slope = math.copysign(math.sqrt(discriminant), linear)
        root = -2 * constant / (linear + slope)
        measure_se = math.hypot(*np.array([1, root, root**2]) @ influence * errors)
        slope_se = math.hypot(*np.array([0, 1, 2 * root]) @ influence * errors)
        return LocalFit(
            origin + root * width, measure_se / abs(slope) * width, slope / width, slope_se / width
        )

    def _create_solution(self, fit: LocalFit) -> Solution:
        domain = self.domain
        root = domain.invert(fit.root)
        overshoot = fit.root - domain.transform(root)
        if root in (domain.lower, domain.upper) and not math.isclose(
            fit.root, fit.root - overshoot
        ):
            return Solution("below" if overshoot * fit.slope > 0 else "above")
        solution = root
        if domain.step:
            solution = normalize_number(math.ceil(round(root / domain.step, 9)) * domain.step)
        return Solution("solved", solution, fit.root_se * domain.get_derivative(root), root)

    def _get_count(self, point: CurvePoint) -> int:
        """Return the final replicate count for a point whose variance is that of `point`."""
        if not self.target_mcse:
            return self.final_counts[-1]
        required_count = point.replicates * (self._get_null_error(point) / self.target_mcse) ** 2
        return next((c for c in self.final_counts if c >= required_count), self.final_counts[-1])

    def _is_usable(self, value: float) -> bool:
        point = self.points.get(value)
        return point is not None and math.isfinite(point.estimate + point.mcse)

    def _is_above(self, value: float) -> bool:
        return self.points[value].estimate > self.target

    def _is_significant(self, value: float) -> bool:
        if not self._is_usable(value):
            return False
        point = self.points[value]
        return abs(point.estimate - self.target) > CRITICAL_Z * self._get_null_error(point)

    def _get_null_error(self, point: CurvePoint) -> float:
        """Return the standard error of `point`, which for a rate is at least that at the target."""
        if self.scale != "probit":
            return point.mcse
        return max(point.mcse, math.sqrt(self.target * (1 - self.target) / point.analysed))

    def _transform(self, measure: float) -> tuple[float, float]:
        """Return `measure` on the scale of interpolation, and the transformation's derivative."""
        if self.scale == "probit":
            z = float(ndtri(measure))
            return z, math.sqrt(2 * math.pi) * math.exp(z**2 / 2)
        return (math.log(measure), 1 / measure) if self.scale == "log" else (measure, 1)

    def _transform_point(self, point: CurvePoint) -> tuple[float, float]:
        """Return the transformed estimate of `point` and its error. Both are finite at 0 and 1."""
        estimate, error = point.estimate, point.mcse
        if self.scale == "probit":
            margin = min(0.5 / point.analysed, self.target / 2, (1 - self.target) / 2)
            estimate = min(max(estimate, margin), 1 - margin)
            error = max(error, math.sqrt(estimate * (1 - estimate) / point.analysed))
        elif self.scale == "log":
            estimate = estimate or self.target / 1000
        transformed, derivative = self._transform(estimate)
        return transformed, error * derivative


def get_pilot_count(final_count: int) -> int:
    """Return the replicate count of the scan and the bisection: about 1/32 of `final_count`."""
    count = min(max(floor_power_of_two(final_count / 32), MIN_PILOT_COUNT), MAX_PILOT_COUNT)
    return min(count, final_count)
