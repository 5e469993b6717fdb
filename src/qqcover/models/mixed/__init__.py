"""Linear and generalized linear mixed models.

`linear` has normal errors: it minimizes the criterion of `reml`, using the `equations` and their
sparse `cholesky` factor. `generalized` adds random effects to a GLM: it maximizes the `marginal`
likelihood, which `laplace` approximates with the same equations.
"""

from qqcover.errors import InputError
from qqcover.models.glm import GLM
from qqcover.models.least_squares import LeastSquaresModel
from qqcover.models.mixed.fit import MixedFit
from qqcover.models.mixed.generalized import GeneralizedMixedModel
from qqcover.models.mixed.joint import to_joint_model
from qqcover.models.mixed.linear import LinearMixedModel
from qqcover.models.mixed.validation import WORKAROUND_MESSAGE
from qqcover.models.model import Model

__all__ = ["MixedFit", "add_random_effects"]


def add_random_effects(model: Model) -> Model:
    """Return the mixed model that adds a design's random effects to the predictor of `model`."""
    if type(model) is LeastSquaresModel:
        if not model.reference.is_normal:
            raise InputError("a mixed model has normal errors; do not specify `reference`.")
        return LinearMixedModel()
    if not isinstance(model, GLM):
        raise InputError(
            f"{model.title} cannot have random effects: they are supported for normal errors "
            f"and for generalized linear models. {WORKAROUND_MESSAGE}"
        )
    if model.has_bounded_eta:
        raise InputError(
            f"with link={model.link.name!r}, normal random effects give means outside the "
            f"family's range. Use the {model.links[0]} link."
        )
    return GeneralizedMixedModel(model.link, conditional=to_joint_model(model))
