"""The model of a univariate sample: independent values from one distribution."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from qqcover.dataset import Dataset, Design
from qqcover.distributions.axis import AxisRule, ReferenceQuantiles
from qqcover.distributions.families import NORMAL, Distribution
from qqcover.distributions.reference import NORMAL_REFERENCE, Reference
from qqcover.distributions.reference_axes import create_sample_axis_rule
from qqcover.distributions.sampling import create_sorted_sampler
from qqcover.errors import InputError
from qqcover.models.model import Fit, Model
from qqcover.models.prediction import LocationScaleDistribution
from qqcover.notes import Note
from qqcover.numerics.kernel import Array

# If other values are within this relative distance of a bound of the support, a value exactly on
# the bound may be due to floating-point rounding.
BOUND_ROUNDING_TOLERANCE = 1e-4


@dataclass(frozen=True)
class SampleModel(Model):
    """A sample whose residuals are its values; the Q-Q line estimates location and scale.

    If the reference is a log-location-scale family, the residuals are the values' logarithms.
    """

    title = "a distribution"
    residual_kinds: ClassVar[dict[str, bool]] = {"raw": False}
    pivotal = True

    reference: Reference = NORMAL_REFERENCE
    # Simulated residuals are location + scale * z, where z is drawn from this distribution.
    distribution: Distribution = NORMAL
    location: float = 0.0
    scale: float = 1.0

    @property
    def support_lower(self) -> float:  # type: ignore[override]
        return self.reference.bounds[0]

    @property
    def support_upper(self) -> float:  # type: ignore[override]
        return self.reference.bounds[1]

    @property
    def origin(self) -> float:
        """The value that is subtracted before logarithms are taken."""
        return self.reference.location or 0.0

    def validate_data(self, dataset: Dataset) -> None:
        y = dataset.response[0]
        if y.min() == y.max():
            raise InputError(f"the sample is constant: every value is {y[0]:g}.")

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        y = dataset.response
        return Fit(np.empty((len(y), 0)), np.broadcast_to(0.0, y.shape), {})

    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        return np.full(len(dataset.response), np.nan)

    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        return np.empty((len(dataset.response), 0, 0))

    def predict_distribution(self, design: Design, fit: Fit) -> LocationScaleDistribution:
        """Return the distribution that `with_axis` set, which is the same for every row."""
        standard = self.distribution
        location = self.location
        scale = self.scale
        if self.reference.log_distribution:
            shapes, scale = self.convert_log_parameters(location, scale)
            standard = self.reference.create_distribution(**shapes)
            location = self.origin
        return LocationScaleDistribution(
            standard, np.full(fit.mean.shape, location), np.full(fit.mean.shape, scale)
        )

    def convert_log_parameters(
        self, log_location: float, log_scale: float
    ) -> tuple[dict[str, float], float]:
        """Return the reference's (estimated shapes, scale) for these parameters of logarithms."""
        reference = self.reference
        assert reference.log_distribution
        shapes = dict.fromkeys(reference.estimated, log_scale**reference.log_distribution.power)
        return shapes, reference.scale or float(np.exp(log_location))

    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        return self.transform_standard_values(
            create_sorted_sampler(self.distribution)(rng, (draws, design.n))
        )

    @property
    def simulates_sorted(self) -> bool:
        return not self.reference.log_distribution  # Exponentiation may overflow.

    def transform_standard_values(self, standard: Array) -> Array:
        """Map `standard` values to the fitted distribution, possibly overwriting them."""
        if (self.location, self.scale) != (0, 1):
            standard *= self.scale
            standard += self.location
        return self.exponentiate_values(standard) if self.reference.log_distribution else standard

    def cdf(self, y: Array) -> Array:
        """Return the fitted cumulative distribution function at `y`, which is in the support."""
        with np.errstate(divide="ignore"):
            x = np.log(y - self.origin) if self.reference.log_distribution else y
        return self.distribution.cdf((x - self.location) / self.scale)

    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        y = dataset.response
        return _compute_finite_logarithms(y - self.origin) if self.reference.log_distribution else y

    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        return dataset.response

    def create_axis_rule(self, residual: str, positions: Array, k: int) -> AxisRule:
        return create_sample_axis_rule(self.reference, positions)

    def find_out_of_support(self, y: Array, step: float = 0.0) -> NDArray[np.bool_] | None:
        """Return a mask of the values of `y` outside the support, allowing for rounding `step`."""
        lower_bound, upper_bound = self.reference.bounds
        if (lower_bound, upper_bound) == (-np.inf, np.inf):
            return None
        out_of_support = (y < lower_bound) | (y > upper_bound)
        if step and out_of_support.any():  # Rounding to a multiple of `step` can cross a bound.
            is_on_grid = np.isclose(y / step, np.rint(y / step), rtol=0, atol=1e-6)
            out_of_support &= (
                ~is_on_grid | (y <= lower_bound - step / 2) | (y >= upper_bound + step / 2)
            )
        for bound in () if step else self._find_unattainable_bounds():
            if (is_on_bound := y == bound).any():
                has_values_near_bound = (
                    (np.abs(y - bound) < BOUND_ROUNDING_TOLERANCE * abs(bound)) & ~is_on_bound
                ).any(axis=-1)
                out_of_support |= is_on_bound & ~has_values_near_bound[..., None]
        return out_of_support

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        y = dataset.response
        lower_bound, upper_bound = self.reference.bounds
        family = self.reference.family.name
        notes = []
        for side, bound, mask in (
            ("below", lower_bound, y < lower_bound),
            ("above", upper_bound, y > upper_bound),
        ):
            if count := int(mask.sum()):
                values = frozendict(count=count, side=side, bound=bound, family=family)
                notes.append(Note("outside_support", values))
        for bound in self._find_unattainable_bounds():
            if count := int((y == bound).sum()):
                values = frozendict(count=count, bound=bound, family=family)
                notes.append(Note("on_support_bound", values))
        return notes

    def with_reference(self, reference: Reference) -> SampleModel:
        return replace(self, reference=reference)

    def with_axis(
        self, axis: ReferenceQuantiles, location: float = 0.0, scale: float = 1.0
    ) -> SampleModel:
        fixed_location, fixed_scale = axis.fixed_location_scale
        location = location if fixed_location is None else fixed_location
        return replace(self, distribution=axis.law, location=location, scale=fixed_scale or scale)

    def _find_unattainable_bounds(self) -> list[float]:
        """Return the support's finite bounds, except those known to have positive density."""
        reference = self.reference
        bounds = [bound for bound in reference.bounds if np.isfinite(bound)]
        if reference.estimated or not bounds:
            return bounds
        standard = (np.array(bounds) - self.origin) / (reference.scale or 1)
        with np.errstate(all="ignore"):
            density = reference.create_distribution().pdf(
                standard.clip(*reference.create_distribution().support())
            )
        return [
            bound
            for bound, bound_density in zip(bounds, density, strict=True)
            if bound_density == 0
        ]

    def exponentiate_values(self, logarithms: Array) -> Array:
        """Return origin + exp(`logarithms`), which is in the data's units."""
        with np.errstate(over="ignore"):
            return self.origin + np.exp(logarithms)


def _compute_finite_logarithms(x: Array) -> Array:
    """Return log(x), first replacing the values of `x` <= 0 in an order-preserving way.

    They are mapped to between 1/3 and 1/2 of their row's smallest positive value.
    """
    if (x <= 0).any():
        min_positive = np.where(x > 0, x, np.inf).min(axis=1, keepdims=True)
        min_positive[np.isinf(min_positive)] = 1
        x = np.where(x <= 0, min_positive / (2 - x / (min_positive + np.abs(x))), x)
    return np.log(x)
