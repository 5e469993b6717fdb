"""Gamma and Gaussian GLMs whose dispersion is optimized jointly with the coefficients.

Without random effects the coefficients do not depend on the shape or scale, so those GLMs estimate
it afterwards. With random effects it determines their shrinkage.
"""

from dataclasses import dataclass

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.models.glm import GLM
from qqcover.models.glm.families.gamma import GammaFamily, GammaModel
from qqcover.models.glm.families.gaussian import GaussianFamily, GaussianModel
from qqcover.models.glm.family import add_parameter_derivatives
from qqcover.models.glm.search import ParameterRange
from qqcover.models.links import log
from qqcover.models.model import Fit
from qqcover.numerics.kernel import Array
from qqcover.numerics.newton import LikelihoodDerivatives
from qqcover.numerics.stirling import gamma_remainder

DISPERSION_RANGE = ParameterRange(log, 1e-100, 1e100)


@dataclass(frozen=True)
class JointGammaFamily(GammaFamily):
    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Return the derivatives at `y` for log(mean) and the shape."""
        shape = np.reshape(self.shape, (-1, 1))
        weights, counts = np.unique(self.weights, return_counts=True)
        remainder, first, second = gamma_remainder(shape * weights) * counts
        half_deviance = self.deviance(y).sum(axis=1) / 2
        ratio = y / self.mean
        unit_score = self.weights * (ratio - 1)
        value = -shape[:, 0] * half_deviance - remainder.sum(axis=1)
        return add_parameter_derivatives(
            LikelihoodDerivatives(value, shape * unit_score, shape * self.weights * ratio),
            -half_deviance - first @ weights,
            second @ weights**2,
            -unit_score,
        )


@dataclass(frozen=True)
class JointGaussianFamily(GaussianFamily):
    def compute_natural_derivatives(self, y: Array) -> LikelihoodDerivatives:
        """Return the derivatives at `y` for the mean and the scale."""
        scale = np.ravel(self.scale)
        n = y.shape[1]
        precision = self.compute_natural_information()
        score = precision * (y - self.mean)
        chi_square = np.vecdot(score, y - self.mean)
        return add_parameter_derivatives(
            LikelihoodDerivatives(-chi_square / 2 - n * np.log(scale), score, precision),
            (chi_square - n) / scale,
            (3 * chi_square - n) / scale**2,
            2 * score / self.scale,
        )


class JointGammaModel(GammaModel):
    family = JointGammaFamily

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        return {"shape": DISPERSION_RANGE}

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        return GammaModel(self.link).fit(dataset, start)


class JointGaussianModel(GaussianModel):
    family = JointGaussianFamily

    def get_parameter_ranges(self, design: Design, y: Array) -> dict[str, ParameterRange]:
        return {"scale": DISPERSION_RANGE}

    def fit(self, dataset: Dataset, start: Fit | None = None) -> Fit:
        return GaussianModel(self.link).fit(dataset, start)


JOINT_MODEL_TYPES: dict[type[GLM], type[GLM]] = {
    GammaModel: JointGammaModel,
    GaussianModel: JointGaussianModel,
}


def to_joint_model(model: GLM) -> GLM:
    """Return the equivalent of `model` whose optimizer includes all of its parameters."""
    joint_type = JOINT_MODEL_TYPES.get(type(model))
    return model if joint_type is None else joint_type(model.link)
