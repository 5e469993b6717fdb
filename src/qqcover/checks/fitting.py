"""Selection and fitting of the model for a user's dataset, with errors in the user's terms."""

from dataclasses import dataclass, replace

import numpy as np

from qqcover.data.assembly import DEPENDENCE_COLUMNS, convert_to_regression, create_precision_error
from qqcover.dataset import Dataset
from qqcover.distributions.reference import as_reference
from qqcover.errors import InputError
from qqcover.goodness_of_fit.check import FittedDataset, fit_dataset
from qqcover.goodness_of_fit.factory import create_model
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array
from qqcover.options import Options


@dataclass(frozen=True)
class Fitted(FittedDataset):
    """A fitted dataset, with the summaries of the fit to `complete`, which has all usable rows."""

    coefficients: dict[str, float]
    log_likelihood: float
    parameter_count: int

    @property
    def y(self) -> Array:
        """The response of the rows that are tested, with shape (n,)."""
        return self.dataset.response[0]

    @property
    def regression(self) -> bool:
        """Whether the model is a regression, rather than the distribution of a sample."""
        return not self.dataset.metadata.is_sample


def fit_model(
    dataset: Dataset, options: Options, user_model: Model | None = None, means: Array | None = None
) -> Fitted:
    """Fit `user_model`, or the model that `options` specify, to `dataset`.

    `means` holds an imported fit's mean for each input row. The new fit must reproduce them.
    """
    complete, model = _select_model(dataset, options, user_model)
    fitted = fit_dataset(complete, model, options)
    dataset, fit = fitted.dataset, fitted.fit
    if means is not None:
        _require_same_means(dataset, fit, means)
    # Without rows of leverage 1, `dataset` is a permutation of `complete` and has the same fit.
    summarized = complete if dataset.design.n < complete.design.n else dataset
    summarized_fit = fit if summarized is dataset else model.fit(complete)
    coefficients = summarized_fit.coefficients[0].tolist()
    return Fitted(
        dataset=dataset.with_notes(*model.collect_notes(dataset, fit)),
        complete=complete,
        qq=fitted.qq,
        fit=fit,
        is_saturated=fitted.is_saturated,
        coefficients=dict(zip(complete.metadata.term_names, coefficients, strict=True)),
        log_likelihood=float(model.log_likelihood(summarized, summarized_fit)[0]),
        parameter_count=model.count_parameters(summarized_fit),
    )


def _select_model(
    dataset: Dataset, options: Options, user_model: Model | None
) -> tuple[Dataset, Model]:
    """Return `dataset`, with an intercept if a sample's options need one, and its model."""
    sample_options = replace(
        options,
        residual=None,
        half_normal=False,
        family=Options.family,
        link=None,
        censoring_limits=None,
        dispersion=None,
        zero_inflation=None,
        correlation=None,
    )
    model_columns = set(dataset.metadata.row_columns)
    if not as_reference(options.reference).is_normal:  # An intercept would free its location.
        model_columns.difference_update(DEPENDENCE_COLUMNS)
    if model_columns or options != sample_options:
        dataset = convert_to_regression(dataset)
    metadata = dataset.metadata
    model = user_model or create_model(
        options, not metadata.is_sample, bool(dataset.design.random_terms), "event" in model_columns
    )
    if "trials" in metadata.row_columns and not model.has_trials:
        raise InputError(f"{model.title} has no trials; they belong to the binomial family.")
    if metadata.origin and (
        model.link.scale
        or options.censoring_limits
        or model.support_lower > -np.inf
        or as_reference(options.reference).location is not None
    ):
        raise create_precision_error("the values")
    if not metadata.is_sample:
        _validate_row_count(dataset)
    return dataset, model


def _validate_row_count(dataset: Dataset) -> None:
    """Raise InputError unless `dataset` has at least two residual degrees of freedom."""
    design, dropped = dataset.design, dataset.metadata.dropped
    if design.n >= design.k + 2:
        return
    message = f"too few rows: {design.n}, for a model with {design.k} coefficients."
    for name, factor in design.factors.items():
        if len(factor.labels) > max(2, design.k / 2):
            message += f" {name!r} is read as labels, and has {len(factor.labels):,} levels."
    if dropped:
        reasons = ", ".join(dict.fromkeys(row.reason for row in dropped))
        message += f" {len(dropped)} more were dropped: {reasons}."
    raise InputError(message)


def _require_same_means(dataset: Dataset, fit: Fit, means: Array) -> None:
    """Raise InputError unless `fit` matches `means` to within 1% of the residuals' deviation."""
    differences = means[dataset.design.input_positions] - fit.mean[0]
    residual_sd = np.std(dataset.response[0] / dataset.design.trials - fit.mean[0])
    if not np.std(differences) + abs(np.mean(differences)) <= 0.01 * residual_sd:
        raise InputError(
            "cannot reproduce this fit: its means are not those of maximum likelihood. "
            "It may be penalized or constrained, or may not have converged."
        )
