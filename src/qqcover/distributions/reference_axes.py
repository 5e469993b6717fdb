"""The Q-Q plot axes of a reference distribution, for a sample or for a model's errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qqcover.distributions.axis import RANK_SUBSET_LINE, AxisRule, EstimatedAxes, ReferenceQuantiles
from qqcover.distributions.families import get_family
from qqcover.distributions.reference import Reference
from qqcover.distributions.shapes import ShapeEstimator
from qqcover.numerics.kernel import Array, Integers

# How far a simulation's shapes may lie from the data's, in standard errors for each. Less makes a
# test liberal for t, and more makes it conservative for Pareto tails.
MAX_SHAPE_DISTANCE = 1.5


class EstimatedShapeAxes(EstimatedAxes):
    """The axes of a reference whose shape parameters are estimated from each dataset."""

    has_sd = True
    may_be_bounded = True

    def __init__(
        self,
        reference: Reference,
        positions: Array,
        tested_ranks: Integers | None = None,
        **traits: Any,
    ) -> None:
        tested_positions = positions if tested_ranks is None else positions[tested_ranks]
        super().__init__(
            tested_positions, reference.known, **{"preferred_line": "l_moments"} | traits
        )
        self._reference = reference
        self._estimator = ShapeEstimator(reference, positions, tested_ranks)

    def select_ranks(self, ranks: Integers) -> EstimatedShapeAxes:
        return EstimatedShapeAxes(
            self._reference, self.positions, ranks, preferred_line=RANK_SUBSET_LINE
        )

    def estimate(self, ordered: Array, parameters: Mapping[str, Array], simulated: bool) -> Array:
        return self._estimator(ordered)

    def axis(self, shapes: tuple[float, ...]) -> ReferenceQuantiles:
        estimates = dict(zip(self._reference.estimated, shapes, strict=True))
        return create_axis(self._reference, self.positions, estimates)

    def is_near(self, shapes: tuple[float, ...], origin: tuple[float, ...]) -> bool:
        # With no line to absorb their differences, two shapes must be held closer.
        max_distance = MAX_SHAPE_DISTANCE * (np.sqrt(len(shapes)) if self.known else len(shapes))
        return not self._estimator.compute_distance(shapes, origin) > max_distance


def create_axis(
    reference: Reference, positions: Array, shapes: dict[str, float]
) -> ReferenceQuantiles:
    """Return the axis of `reference` at `positions`, with the estimated `shapes`."""
    name = "Normal" if reference.is_normal else reference.free_location_and_scale().describe(shapes)
    fixed_location_scale = reference.location, reference.scale
    return ReferenceQuantiles(
        reference.create_distribution(**shapes),
        positions,
        reference.known,
        shapes,
        name,
        fixed_location_scale,
    )


def create_error_axis_rule(reference: Reference, positions: Array) -> AxisRule:
    """Return the axis rule for residuals, whose line may ignore the limits of the support."""
    if reference.estimated:
        return EstimatedShapeAxes(reference, positions)
    return AxisRule.from_axis(create_axis(reference, positions, {}), normal=reference.is_normal)


def create_sample_axis_rule(reference: Reference, positions: Array) -> AxisRule:
    """Return the axis rule for a sample, on the log scale for a log-location-scale family."""
    if logarithms := reference.log_distribution:
        location = np.log(reference.scale) if reference.scale else None
        reference = Reference(get_family(logarithms.family), (), location)
    is_fully_specified = bool(reference.known)
    is_partly_specified = not is_fully_specified and (reference.location, reference.scale) != (
        None,
        None,
    )
    traits: dict[str, Any] = {
        "is_fully_specified": is_fully_specified,
        "is_partly_specified": is_partly_specified,
    }
    # The fitted support must contain every value; the sd of skewed logs estimates a shape poorly.
    if is_partly_specified or reference.may_be_bounded or (logarithms and not reference.is_normal):
        traits["preferred_line"] = "trimmed"
    if reference.estimated:
        return EstimatedShapeAxes(reference, positions, **traits)
    axis = create_axis(reference, positions, {})
    return AxisRule(
        axis, axis.known, normal=reference.is_normal, in_logs=bool(logarithms), **traits
    )
