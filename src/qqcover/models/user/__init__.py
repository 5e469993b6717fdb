"""The user's own model: a function that fits it, or draws from it."""

from qqcover.models.user.draws import PredictiveSampleModel
from qqcover.models.user.function import RefittedUserModel

__all__ = ["PredictiveSampleModel", "RefittedUserModel"]
