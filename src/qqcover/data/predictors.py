"""The numeric predictors and the factors that a model's residuals are plotted against."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from qqcover.data.aliases import decode_names
from qqcover.data.expressions import find_variable_names
from qqcover.data.variables import Variable, find_factor_column
from qqcover.numerics.kernel import Array

type Predictors = tuple[dict[str, Array], dict[str, pd.Categorical]]


def select_predictors(
    variables: Mapping[str, Variable], get_column: Callable[[str], Variable]
) -> Predictors:
    """Return the numeric predictors and the factors among `variables`, keyed by name.

    Each column counts once: as itself if it is a term or in a spline, and otherwise as its first
    function. So x + I(x^2) gives x, and log(x) gives log(x). `get_column` returns a column that
    is the argument of a spline.
    """
    numeric: dict[str, Array] = {}
    categorical = {}
    covered = {expression for expression in variables if expression.isidentifier()}
    splines_first = sorted(variables, key=lambda key: not isinstance(variables[key].values, dict))
    for expression in splines_first:
        variable, names = variables[expression], find_variable_names(expression)
        if variable.is_logical and not expression.isidentifier() and covered.issuperset(names):
            continue
        if variable.levels is not None:
            name = find_factor_column(expression) or expression
            categorical[decode_names(name)] = variable.levels
        elif isinstance(variable.values, dict):
            for name in names:
                column = get_column(name)
                if column.levels is None and not pd.isna(column.values).any():
                    numeric[decode_names(name)] = column.values
            covered.update(names)
        elif expression.isidentifier() or not covered.issuperset(names):
            numeric[decode_names(expression)] = variable.values
            if len(names) == 1:
                covered.update(names)
    predictors, binary = split_predictors_and_factors(numeric)
    varying = {name: x for name, x in categorical.items() if x.codes.min() < x.codes.max()}
    return predictors, binary | varying


def split_predictors_and_factors(columns: Mapping[str, Array]) -> Predictors:
    """Return the `columns` with over two values as predictors, and those with two as factors."""
    predictors, factors = {}, {}
    for name, values in columns.items():
        minimum, maximum = values.min(), values.max()
        if not ((values == minimum) | (values == maximum)).all():
            predictors[name] = np.array(values, float)
        elif minimum < maximum:
            labels = [int(x) if float(x).is_integer() else float(x) for x in (minimum, maximum)]
            factors[name] = pd.Categorical.from_codes((values == maximum).astype(np.int8), labels)
    return predictors, factors
