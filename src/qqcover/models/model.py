"""The interface between a model and the test procedure, which has no model-specific code.

To add a model, subclass `Model` and register an instance in the catalogue. Responses `y` have shape
(dataset_count, n), in C order, unless stated otherwise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from qqcover.dataset import Dataset, Design
from qqcover.distributions.axis import AxisRule, ReferenceQuantiles
from qqcover.distributions.families import NORMAL
from qqcover.distributions.reference import Reference
from qqcover.errors import InputError
from qqcover.models.links import Link, identity
from qqcover.models.prediction import ResponseDistribution
from qqcover.notes import Note
from qqcover.numerics.kernel import Array


@dataclass(frozen=True)
class Fit:
    """Parameter estimates for each dataset. All values of a failed fit are NaN."""

    coefficients: Array  # (dataset_count, k)
    mean: Array  # (dataset_count, n)
    parameters: dict[str, Array]  # such as scale, df, theta or shape, each (dataset_count,)
    effects: tuple[Array, ...] = ()  # predicted random effects of each term; axis 0 is the dataset

    def select_datasets(self, dataset_indices: list[int]) -> Fit:
        """Return the fits of the datasets at `dataset_indices`."""
        return Fit(
            self.coefficients[dataset_indices],
            self.mean[dataset_indices],
            {name: values[dataset_indices] for name, values in self.parameters.items()},
            tuple(values[dataset_indices] for values in self.effects),
        )


@dataclass(frozen=True)
class Model(ABC):
    """A model that fits a batch of datasets, predicts, simulates and gives a covariance."""

    title: ClassVar[str]  # completes "the data are consistent with ..."
    # Maps each residual type, default first, to whether it has unit scale under the model.
    residual_kinds: ClassVar[dict[str, bool]]
    links: ClassVar[tuple[str, ...]] = ("identity",)  # names of the supported links
    discrete: ClassVar[bool] = False
    fits_dispersion: ClassVar[bool] = False  # whether it estimates the dispersion of counts
    has_trials: ClassVar[bool] = False
    has_random_effects: ClassVar[bool] = False
    has_serial_errors: ClassVar[bool] = False
    # False if the model is specific to the observed rows and their order, as a user's model is.
    can_refit_subset: ClassVar[bool] = True
    is_thread_safe: ClassVar[bool] = True
    # The bounds of the response's support.
    support_lower = -np.inf
    support_upper = np.inf
    # Whether the residuals' distribution, given the design and axis, is free of the parameters.
    pivotal: ClassVar[bool] = False
    # The parameters that a study passes to `draw_responses`, or None if it adds errors itself.
    response_parameters: ClassVar[tuple[str, ...] | None] = None
    # Names of the other response or error distributions under which this model is correct.
    nested_distributions: ClassVar[tuple[str, ...]] = ()

    link: Link = identity
    # Limits on simulation, each None if the model sets none:
    max_batch_size: int | None = field(default=None, kw_only=True)  # maximum simulations per batch
    default_draws: int | None = field(default=None, kw_only=True)
    max_simulation_count: int | None = field(default=None, kw_only=True)

    # Fitting

    @abstractmethod
    def validate_data(self, dataset: Dataset) -> None:
        """Raise InputError if `dataset`, which has one response, cannot be modeled."""

    @abstractmethod
    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        """Fit each response of `dataset`. `start` is the fit they were simulated from, if any."""

    @abstractmethod
    def log_likelihood(self, dataset: Dataset, fit: Fit) -> Array:
        """Return each dataset's log-likelihood, including constants, or NaN if it is undefined."""

    @abstractmethod
    def compute_covariance(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the coefficients' covariance, (dataset_count, k, k), NaN for a failed fit."""

    def compute_standard_errors(self, dataset: Dataset, fit: Fit) -> Array:
        """Return the coefficients' standard errors, with shape (dataset_count, k)."""
        return np.sqrt(self.compute_covariance(dataset, fit).diagonal(axis1=1, axis2=2))

    def get_residual_df(self, design: Design) -> float:
        """Return the degrees of freedom of the t distribution used for confidence intervals."""
        return np.inf

    def compute_confidence_intervals(
        self, dataset: Dataset, fit: Fit, level: float
    ) -> tuple[Array, Array]:
        """Return the coefficients' lower and upper confidence limits at `level`.

        Each has shape (dataset_count, k).
        """
        quantile = stdtrit(self.get_residual_df(dataset.design), (1 + level) / 2)
        margin = quantile * self.compute_standard_errors(dataset, fit)
        return fit.coefficients - margin, fit.coefficients + margin

    def detect_separation(self, dataset: Dataset, fit: Fit) -> NDArray[np.bool_]:
        """Return a mask of the datasets in which a maximum likelihood coefficient is infinite.

        An example is a group whose counts are all 0.
        """
        return np.zeros(len(dataset.response), bool)

    def count_parameters(self, fit: Fit) -> int:
        """Return the number of estimated parameters in `fit`, as used by AIC."""
        return fit.coefficients.shape[1] + len(fit.parameters)

    def collect_notes(self, dataset: Dataset, fit: Fit) -> list[Note]:
        """Return the facts about one dataset's `fit` that the user should be told."""
        return []

    # Prediction and simulation

    @abstractmethod
    def predict_distribution(self, design: Design, fit: Fit) -> ResponseDistribution:
        """Return each row's distribution under `fit`, given any predicted random effects."""

    def predict_linear_predictor(self, design: Design, fit: Fit) -> Array:
        """Return the linear predictor without random effects, with shape (dataset_count, n)."""
        return design.offset + (fit.coefficients[:, None] @ design.terms)[:, 0]

    @abstractmethod
    def simulate_responses(
        self, design: Design, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Array:
        """Return responses of shape (draws, n), simulated from one dataset's `design` and `fit`."""

    def simulate_datasets(
        self, observed: Dataset, fit: Fit, rng: np.random.Generator, draws: int
    ) -> Dataset:
        """Return `draws` simulations from `fit`, censored as the one `observed` dataset is."""
        return observed.with_response(self.simulate_responses(observed.design, fit, rng, draws))

    def is_censored(self, design: Design) -> bool:
        """Return whether responses to `design` can be censored."""
        return False

    @property
    def simulates_sorted(self) -> bool:
        """Whether the residuals of unrounded simulations are already sorted and finite."""
        return False

    def draw_responses(
        self, rng: np.random.Generator, design: Design, predictor: Array, **parameters: float
    ) -> Array:
        """Draw a study's responses at the linear `predictor`, of shape (dataset_count, n)."""
        raise NotImplementedError

    def get_bias_corrected_fit(self, dataset: Dataset, fit: Fit) -> Fit:
        """Return the fit to simulate from, such that refits are centered on one dataset's `fit`."""
        return fit

    def select_conditional_replicates(self, fit: Fit, refit: Fit) -> NDArray[np.bool_] | None:
        """Return a mask of the simulations whose `refit` is close to `fit`, or None to use all.

        The residuals' distribution can depend on an estimate, such as theta. Conditioning on it
        keeps the type I error rate close to alpha at small n.
        """
        return None

    # Residuals

    @abstractmethod
    def compute_residuals(
        self, kind: str, dataset: Dataset, fit: Fit, rng: np.random.Generator
    ) -> Array:
        """Return the residuals of type `kind` in row order, with NaN for failed fits."""

    @abstractmethod
    def compute_scores(self, dataset: Dataset, fit: Fit) -> Array:
        """Return each observation's score for eta, standardized to variance 1.

        For a GLM these are the Pearson residuals. The nonlinearity and dispersion diagnostics use
        them.
        """

    def compute_information(self, design: Design, fit: Fit) -> Array:
        """Return each observation's Fisher information for eta, up to a constant factor.

        The shape is (1, n) or (dataset_count, n).
        """
        return design.weights[None]

    def is_binary(self, design: Design) -> bool:
        """Return whether the response is binomial with one trial in every row of `design`."""
        return self.has_trials and bool((design.trials == 1).all())

    def create_axis_rule(self, residual: str, positions: Array, k: int) -> AxisRule:
        """Return the rule for the reference quantiles of residuals of type `residual`.

        `positions` are the plotting positions, and `k` is the number of coefficients.
        """
        known_location_scale = (0.0, 1.0) if self.residual_kinds[residual] else None
        return AxisRule.from_axis(
            ReferenceQuantiles(NORMAL, positions, known_location_scale, name="Normal"), normal=True
        )

    def find_out_of_support(self, y: Array, step: float = 0.0) -> NDArray[np.bool_] | None:
        """Return a mask of the values of `y` outside the support, or None if it is not checked.

        `step` is the rounding step of `y`, or 0 if it is not rounded.
        """
        return None

    # Variants

    def with_link(self, link: Link) -> Model:
        """Return a copy that uses `link`, or raise InputError if the link is unsupported."""
        if link.name not in self.links:
            raise InputError(
                f"{self.title} takes the link {' or '.join(self.links)}, not link={link.name!r}."
            )
        return replace(self, link=link)

    def with_reference(self, reference: Reference) -> Model:
        """Return a copy with the distribution `reference`, or raise InputError if unsupported."""
        if not reference.is_normal:
            raise InputError(f"{self.title} sets the reference; do not give one.")
        return self

    def with_axis(
        self, axis: ReferenceQuantiles, location: float = 0.0, scale: float = 1.0
    ) -> Model:
        """Return a copy that simulates from the distribution fitted to one dataset's Q-Q plot.

        `axis` gives its shape, and `location` and `scale` give the reference line.
        """
        return self


def create_fit_masking_failures(coefficients: Array, mean: Array, **parameters: Array) -> Fit:
    """Return a Fit, setting all values of a dataset to NaN in place if any is not finite."""
    is_nonfinite = ~np.isfinite(np.column_stack([coefficients, *parameters.values(), mean[:, 0]]))
    failed_datasets = is_nonfinite.any(axis=1)
    for values in (coefficients, mean, *parameters.values()):
        values[failed_datasets] = np.nan
    return Fit(coefficients, mean, parameters)
