"""AIC on the scale of the original response, across transformations and families."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from qqcover.checks.advice.transforms import TRANSFORMS
from qqcover.checks.fitting import Fitted
from qqcover.distributions.reference import Reference
from qqcover.models.censored.model import CensoredModel
from qqcover.models.glm.model import GLM
from qqcover.models.mixed.generalized import GeneralizedMixedModel
from qqcover.models.mixed.linear import LinearMixedModel
from qqcover.models.sample import SampleModel
from qqcover.numerics.kernel import Array

QUADRATURE_NODE_COUNT = 12  # Gauss-Legendre nodes for a density's integral over a unit interval
MAX_FITTED_VALUES = 20_000  # SciPy's fit is slow, so it gets evenly spaced order statistics.


class ComparedFit(NamedTuple):
    """A fit, the response `y` of its rows before any transformation, and that key of TRANSFORMS."""

    fitted: Fitted
    y: Array
    transform: str | None = None


def compute_comparable_aic(fits: Sequence[ComparedFit], resolution: float) -> Array:
    """Return the AIC of each of `fits` on one scale, or NaN where it has none.

    `resolution` is the rounding step of the response, or 0. REML likelihoods are comparable, and
    so are kept, only if all `fits` have one and the same fixed terms.
    """
    as_counts = any(fit.fitted.model.discrete for fit in fits)
    use_reml = (
        all(_is_fitted_by_reml(fit.fitted) for fit in fits)
        and len({fit.fitted.complete.metadata.term_names for fit in fits}) == 1
    )
    return np.array([compute_aic(fit, resolution, as_counts, use_reml) for fit in fits])


@np.errstate(all="ignore")
def compute_aic(
    fit: ComparedFit,
    resolution: float,
    as_counts: bool = False,
    use_reml: bool = False,
    assume_normal: bool = False,
) -> float:
    """Return the AIC of `fit` as a model of the untransformed response, or NaN if it has none.

    `as_counts` scores a continuous model by its probability of rounding to the response.
    `assume_normal` gives the normal likelihood to least squares with another error distribution.
    """
    fitted, y, transform = fit
    model, design = fitted.model, fitted.design
    log_jacobian = _compute_log_jacobian(transform, y, resolution)
    if model.discrete or model.is_censored(design):
        log_likelihood = fitted.log_likelihood
    elif use_reml:  # REML is the likelihood of n - k contrasts.
        log_likelihood = fitted.log_likelihood + log_jacobian * (1 - design.k / design.n)
    elif (is_reml := _is_fitted_by_reml(fitted)) or design.random_terms:
        log_likelihood = _convert_reml_likelihood(fitted) if is_reml else fitted.log_likelihood
        if as_counts:  # Add the effect of rounding, given the predicted random effects.
            log_likelihood += _compute_rounded_likelihood(fitted, transform, y)
            log_likelihood -= _create_log_density(fitted)(fitted.y).sum()
        else:
            log_likelihood += log_jacobian
    elif as_counts:
        log_likelihood = _compute_rounded_likelihood(fitted, transform, y)
    elif not fitted.regression or (assume_normal and np.isnan(fitted.log_likelihood)):
        log_likelihood = _create_log_density(fitted)(fitted.y).sum() + log_jacobian
    else:
        log_likelihood = fitted.log_likelihood + log_jacobian
    parameter_count = (
        len(model.reference.free) if isinstance(model, SampleModel) else fitted.parameter_count
    )
    return 2 * (parameter_count - log_likelihood) if np.isfinite(log_likelihood) else np.nan


def _is_fitted_by_reml(fitted: Fitted) -> bool:
    return isinstance(fitted.model, LinearMixedModel) or fitted.model.has_serial_errors


def _convert_reml_likelihood(fitted: Fitted) -> float:
    """Return the ML log-likelihood of a model that was fitted by REML.

    It is maximized for one random intercept. Otherwise only the scale is, at the REML estimates of
    the variance ratios and correlations.
    """
    design = fitted.complete.design
    effects = [term.values for term in design.random_terms]
    if len(effects) == 1 and (effects[0] == 1).all() and len(fitted.fit.parameters) == 2:
        return _maximize_intercept_likelihood(fitted)
    n, k = design.n, design.k
    fit = fitted.fit if fitted.design.n == n else fitted.model.fit(fitted.complete)
    dataset = fitted.dataset if fitted.design.n == n else fitted.complete
    covariance = fitted.model.compute_covariance(dataset, fit)[0]
    log_determinant = np.linalg.slogdet(2 * np.pi * covariance).logabsdet
    return float(fitted.log_likelihood - (log_determinant + n * np.log1p(-k / n) + k) / 2)


def _maximize_intercept_likelihood(fitted: Fitted) -> float:
    """Return the ML (not REML) log-likelihood of a linear model with one random intercept."""
    design = fitted.complete.design
    weights, codes, n = design.weights, design.random_terms[0].codes, design.n
    columns = np.vstack([design.terms[0], fitted.complete.response[0] - design.offset])
    group_weights = np.bincount(codes, weights)
    means = np.array([np.bincount(codes, weights * column) / group_weights for column in columns])
    within = np.linalg.qr(((columns - means[:, codes]) * np.sqrt(weights)).T, mode="r")

    def compute_deviance(log_ratio: float) -> float:
        """Return the profile deviance at `log_ratio`, the log of the ratio of the variances."""
        inflation = 1 + np.exp(log_ratio) * group_weights / group_weights.mean()
        between = (means * np.sqrt(group_weights / inflation)).T
        squares = np.diag(np.linalg.qr(np.vstack([within, between]), mode="r"))[-1] ** 2
        return float(n * (1 + np.log(2 * np.pi * squares / n)) + np.log(inflation).sum())

    start = min(range(-20, 31), key=compute_deviance)  # unbalanced groups can give a second minimum
    min_deviance = minimize_scalar(
        compute_deviance, bounds=(start - 1, start + 1), method="bounded"
    ).fun
    return float(np.log(weights).sum() - min_deviance) / 2


def _compute_log_jacobian(name: str | None, y: Array, resolution: float) -> float:
    """Return the log Jacobian of transform `name`, averaged over `resolution` where infinite."""
    if not name:
        return 0.0
    transform = TRANSFORMS[name]
    derivatives = transform.absolute_derivative(y)
    if resolution and np.isinf(derivatives).any():
        derivatives[np.isinf(derivatives)] = transform.apply(resolution / 2) / resolution
    return float(np.log(derivatives).sum())


def _compute_rounded_likelihood(fitted: Fitted, name: str | None, y: Array) -> float:
    """Return the log-likelihood of the counts `y` as a continuous model's rounded responses."""
    if isinstance(fitted.model, CensoredModel):  # Its density stands for a unit interval's mass.
        return fitted.log_likelihood
    if len(y) != len(fitted.y) or (fitted.regression and np.isnan(fitted.log_likelihood)):
        return np.nan  # Some rows have leverage 1, or the model has no likelihood.
    lower, upper = y - 0.5, y + 0.5
    if name:
        lower, upper = (TRANSFORMS[name].apply(np.maximum(bound, 0)) for bound in (lower, upper))
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_NODE_COUNT)
    log_densities = _create_log_density(fitted)(
        (lower + upper + nodes[:, None] * (upper - lower)) / 2
    )
    return float(logsumexp(log_densities, 0, weights[:, None] * np.abs(upper - lower) / 2).sum())


def _create_log_density(fitted: Fitted) -> Callable[[Array], Array]:
    """Return the log density function of each row's response, at the ML estimates."""
    model, design, fit = fitted.model, fitted.design, fitted.fit
    if isinstance(model, SampleModel):
        return _fit_reference(model.reference, fitted.y)
    if isinstance(model, GLM | GeneralizedMixedModel):
        return model.predict_distribution(design, fit).log_density
    scale = fit.parameters["scale"] / np.sqrt(design.weights)
    if "df" in fit.parameters:
        return stats.t(fit.parameters["df"], fit.mean[0], scale).logpdf
    return stats.norm(fit.mean[0], scale * np.sqrt(1 - design.k / design.n)).logpdf


def _fit_reference(reference: Reference, y: Array) -> Callable[[Array], Array]:
    """Return the log density of `reference` fitted to `y`. It is NaN if a shape is fixed."""
    distribution = getattr(stats, "norm" if reference.is_normal else reference.family.name, None)
    if distribution is None or reference.shapes:
        return lambda x: np.nan * x
    # SciPy's optimizer starts near location 0 and scale 1, so the values are standardized.
    centre = np.median(y) if reference.location is None else reference.location
    scale = reference.scale or np.median(np.abs(y - centre)) or y.std()
    fixed = {"floc": 0} if reference.location is not None else {}
    fixed |= {"fscale": 1} if reference.scale else {}
    stride = -(-len(y) // MAX_FITTED_VALUES)
    try:
        estimates = distribution.fit(np.sort(y - centre)[stride // 2 :: stride] / scale, **fixed)
    except RuntimeError, ValueError:
        return lambda x: np.nan * x
    return lambda x: distribution.logpdf((x - centre) / scale, *estimates) - np.log(scale)
