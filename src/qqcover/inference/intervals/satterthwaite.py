"""Satterthwaite's degrees of freedom for linear mixed models."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from qqcover.dataset import Dataset
from qqcover.errors import InputError
from qqcover.inference.intervals.wald import WaldInference
from qqcover.models.autoregressive.model import AutoregressiveModel
from qqcover.models.mixed.equations import get_equations
from qqcover.models.mixed.linear import LinearMixedFit
from qqcover.models.mixed.reml import EquationSolution, ProjectedResponses
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array

FINITE_DIFFERENCE_STEP = 2e-3  # on axes that are scaled to a signal ratio of 1
MIN_CURVATURE = 1e-4  # The criterion is flat along a direction with less.


def infer_satterthwaite(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator
) -> WaldInference:
    """Use the model's covariance, with df from the uncertainty of the REML variances."""
    if isinstance(model, AutoregressiveModel):
        covariance = model.compute_covariance(dataset, fit)
        compute_df = model.create_df_function(dataset, fit)
        return WaldInference("satterthwaite", fit.coefficients, covariance, compute_df)
    residual_df = model.get_residual_df(dataset.design)
    if not isinstance(fit, LinearMixedFit) and np.isinf(residual_df):
        raise InputError(
            f"method='satterthwaite' applies to linear and linear mixed models, not to "
            f"{model.title}. Use 'recommended' or 'parametric_bootstrap'."
        )
    return WaldInference(
        "satterthwaite",
        fit.coefficients,
        model.compute_covariance(dataset, fit),
        create_df_function(dataset, fit)
        if isinstance(fit, LinearMixedFit)
        else lambda _: residual_df,
    )


def create_df_function(dataset: Dataset, fit: LinearMixedFit) -> Callable[[Array], Array]:
    """Return the function from contrasts, (1 or dataset_count, m, k), to their df.

    With the scale profiled out, 1 / df = 1 / (n - k) + g' H^-1 g, where H is the Hessian of the
    REML criterion and g is the gradient of the log of the contrast's variance.
    """
    design = dataset.design
    equations = get_equations(design)
    _, residuals, norm = design.basis.project_responses(dataset.response - design.offset)
    responses = ProjectedResponses.from_residuals(equations, residuals / norm[:, None])
    dataset_count = len(residuals)
    entries = [
        (t, i, j)
        for t, root in enumerate(fit.roots)
        for i, j in zip(*np.tril_indices(root.shape[1]), strict=True)
    ]
    size = len(entries)
    pairs = list(combinations(range(size), 2))
    directions = np.array([*np.eye(size), *(np.eye(size)[[a, b]].sum(axis=0) for a, b in pairs)])
    steps = FINITE_DIFFERENCE_STEP * np.vstack([np.zeros(size), directions, -directions])
    roots = [np.repeat(root[None], len(steps), axis=0) for root in fit.roots]
    for step, (t, i, j) in zip(steps.T, entries, strict=True):
        axis = (fit.roots[t] / fit.signal_ratios[t])[:, :, i]
        roots[t][..., j] += step[:, None, None] * axis
    solution = EquationSolution(
        responses,
        [root.reshape(-1, *root.shape[2:]) for root in roots],
        np.tile(np.arange(dataset_count), len(steps)),
    )

    criteria = solution.criterion.reshape(len(steps), dataset_count)
    forward, backward = np.split(criteria[1:] - criteria[0], 2)
    curvatures = (forward + backward) / FINITE_DIFFERENCE_STEP**2
    hessian = curvatures[:size].T[:, None] * np.eye(size)
    for curvature, (a, b) in zip(curvatures[size:], pairs, strict=True):
        hessian[:, b, a] = (curvature - curvatures[a] - curvatures[b]) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(hessian))
    eigenvalues[eigenvalues < MIN_CURVATURE] = np.inf

    covariances = solution.fixed_covariance * solution.rss[:, None, None]
    covariances = covariances.reshape(len(steps), dataset_count, design.k, design.k)
    forward, backward = np.split(covariances[1:], 2)
    derivatives = (forward[:size] - backward[:size]) / (2 * FINITE_DIFFERENCE_STEP)

    def compute_df(contrasts: Array) -> Array:
        contrasts = contrasts @ design.basis.r_inverse
        variances = np.vecdot(contrasts @ covariances[0], contrasts)
        gradients = (np.vecdot(contrasts @ derivatives, contrasts) / variances).transpose(1, 2, 0)
        uncertainty = ((gradients @ eigenvectors) ** 2 / eigenvalues[:, None]).sum(axis=2)
        return 1 / (1 / equations.residual_df + uncertainty)

    return compute_df
