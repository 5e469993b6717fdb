"""The usual transformations of a response."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# A logarithm, root, power, reciprocal or angular transformation, in R's or NumPy's spelling.
TRANSFORMATION = re.compile(
    r"\b(?:log(?:1p|2|10|it)?|qlogis|sqrt|cbrt|power|reciprocal|a(?:rc)?sinh?)\("
    r"|\*\*|(?:^|\()-?1(?:\.0)? / "
)


def is_transformed(response: str) -> bool:
    """Return whether the expression `response` already applies a nonlinear transformation."""
    return bool(TRANSFORMATION.search(response))


class ResponseTransform(NamedTuple):
    """A transformation of the response. Its templates have {} in place of the response."""

    description: str
    formula_template: str
    python_template: str
    apply: Callable[[Any], Any]
    absolute_derivative: Callable[[Any], Any]
    accepts: Callable[[Any], bool]  # whether it applies to all of the response's values


TRANSFORMS = {
    "log": ResponseTransform(
        "the log", "log({})", "np.log({})", np.log, lambda y: 1 / y, lambda y: y.min() > 0
    ),
    "log1p": ResponseTransform(
        "log(1 + y)",
        "log1p({})",
        "np.log1p({})",
        np.log1p,
        lambda y: 1 / (1 + y),
        lambda y: y.min() == 0 and y.max() > 1,
    ),
    "sqrt": ResponseTransform(
        "the square root",
        "sqrt({})",
        "np.sqrt({})",
        np.sqrt,
        lambda y: 0.5 / np.sqrt(y),
        lambda y: y.min() >= 0,
    ),
    "reciprocal": ResponseTransform(
        "the reciprocal",
        "I(1 / {})",
        "1 / {}",
        lambda y: 1 / y,
        lambda y: y**-2,
        lambda y: y.min() > 0,
    ),
    "logit": ResponseTransform(
        "the log odds",
        "log({0} / (1 - {0}))",
        "np.log({0} / (1 - {0}))",
        lambda y: np.log(y / (1 - y)),
        lambda y: 1 / (y * (1 - y)),
        lambda y: y.min() > 0 and y.max() < 1,
    ),
}
