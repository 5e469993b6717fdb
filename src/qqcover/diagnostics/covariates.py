"""The numeric variables against which diagnostics test the residuals."""

import numpy as np

from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array

FITTED_VALUES = "fitted values"
MAX_CORRELATION = 1 - 1e-9  # Above this, the fitted values duplicate a predictor.


def select_covariates(data: FittedBatch) -> dict[str, Array]:
    """Return the numeric predictors of the one dataset in `data`, and any distinct fitted values.

    Simulations are tested against the observed fitted values. That is exact for least squares,
    whose residuals are independent of them.
    """
    predictors = {name: values[0] for name, values in data.design.predictors.items()}
    fitted = data.model.predict_linear_predictor(data.design, data.fit)[0]
    centered = fitted - fitted.mean()
    max_deviation = np.abs(centered).max()
    if not max_deviation > 1e-9 * abs(fitted[0]):
        return predictors
    centered /= max_deviation
    is_interior = (centered > centered.min() + 1e-6) & (centered < centered.max() - 1e-6)
    if not is_interior.any():  # Two distinct values cannot show a curve.
        return predictors
    for x in predictors.values():
        deviations = x - x.mean()
        norm_product = np.sqrt((deviations @ deviations) * (centered @ centered))
        if abs(deviations @ centered) > MAX_CORRELATION * norm_product:
            return predictors
    scale = data.model.link.scale
    name = f"{FITTED_VALUES} ({scale})" if scale else FITTED_VALUES
    return {name: fitted} | predictors
