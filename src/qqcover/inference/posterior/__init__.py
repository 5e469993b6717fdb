"""Bayesian regression with Student-t errors, and its comparison with normal errors."""

from qqcover.inference.posterior.density import BayesianRegression
from qqcover.inference.posterior.priors import Priors
from qqcover.inference.posterior.sampler import sample_posterior
from qqcover.inference.posterior.waic import compute_gaussian_waic, compute_student_waic

__all__ = [
    "BayesianRegression",
    "Priors",
    "compute_gaussian_waic",
    "compute_student_waic",
    "sample_posterior",
]
