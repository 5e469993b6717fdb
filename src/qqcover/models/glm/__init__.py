"""Generalized linear models, and related models with additional distribution parameters.

Each module of `families` defines a `Family`, the response distribution of each row, and the `GLM`
that fits it using `search`. `discrete` holds the base classes for counts, and `masses` sums their
probabilities.
"""

from qqcover.models.glm.families.binomial import binomial
from qqcover.models.glm.families.gamma import gamma
from qqcover.models.glm.families.negative_binomial import negative_binomial
from qqcover.models.glm.families.poisson import poisson
from qqcover.models.glm.model import GLM

__all__ = ["GLM", "binomial", "gamma", "negative_binomial", "poisson"]
