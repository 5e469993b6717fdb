"""The predictors of a statsmodels fit, taken from its design matrix.

The table that the model refers to is the user's own, and may have changed since the fit. It is used
only for a value that the design does not hold, and only where the design confirms that value.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from qqcover.data.aliases import convert_patsy_quotes, encode_names
from qqcover.data.expressions import find_variable_names, translate_expression
from qqcover.data.functions import RESERVED_NAMES
from qqcover.data.predictors import Predictors, select_predictors, split_predictors_and_factors
from qqcover.data.values import as_columns, create_categorical
from qqcover.data.variables import ModelFrame, Variable
from qqcover.errors import InputError
from qqcover.numerics.kernel import Array
from qqcover.numerics.rank import find_independent_terms


def extract_predictors(model: Any, design: pd.DataFrame, rows: pd.Index) -> Predictors:
    """Return the predictors and factors of `model`, whose `design` has the row labels `rows`."""
    columns = {str(name): column.to_numpy() for name, column in design.items()}
    spec, table = (getattr(model.data, name, None) for name in ("model_spec", "frame"))
    if spec is None or table is None:
        return split_predictors_and_factors(columns)
    variables: dict[str, Variable] = {}
    spline_arguments: dict[str, Variable] = {}
    unexplained: dict[str, Array] = {}
    for code, categories in _get_categories(spec).items():
        pattern = re.compile(rf"(?:^|:){re.escape(code)}(?:\[(.*?)\])?(?::|$)")
        matches = {name: match for name in columns if (match := pattern.search(name))}
        main = {n: m[1] for n, m in matches.items() if n in (code, f"{code}[{m[1]}]")}
        with suppress(InputError, ValueError, LookupError):
            source = convert_patsy_quotes(code)
            factor = translate_expression(
                encode_names(source, as_columns(table).names, RESERVED_NAMES)
            )
            if categories is not None:
                labels = main or {name: match[1] for name, match in matches.items()}
                variables[factor] = _recover_factor(columns, labels, categories, bool(main))
            elif len(main) == 1:
                variables[factor] = Variable(columns[next(iter(main))])
            else:
                confirmed = _evaluate_and_confirm(model, factor, design, rows)
                variables[factor] = confirmed.pop(factor)
                spline_arguments |= confirmed
            continue
        unexplained |= {name: columns[name] for name in main or matches}
    predictors, factors = select_predictors(variables, spline_arguments.__getitem__)
    other_predictors, other_factors = split_predictors_and_factors(unexplained)
    return predictors | other_predictors, factors | other_factors


def _get_categories(spec: Any) -> dict[str, list[Any] | None]:
    """Map each factor of a patsy or formulaic `spec` to its levels, or to None if it is numeric."""
    if hasattr(spec, "factor_infos"):
        factors = [factor for term in spec.terms for factor in term.factors]
        return {factor.name(): spec.factor_infos[factor].categories for factor in factors}
    codes = [factor.expr for term in spec.terms for factor in term.factors if factor.expr != "1"]
    return {code: spec.encoder_state.get(code, (None, {}))[1].get("categories") for code in codes}


def _recover_factor(
    columns: dict[str, Array], labels: dict[str, str], categories: list[Any], is_main_effect: bool
) -> Variable:
    """Recover a factor from its contrasts. `labels` maps each column's name to its level's text.

    In an interaction, a row's level is given by which columns are nonzero. Raises ValueError if the
    columns do not distinguish exactly the `categories`.
    """
    contrasts: dict[str, Array] = {}
    for name, label in labels.items():
        values = columns[name] if is_main_effect else columns[name] != 0
        key = re.sub(r"^[TS]\.", "", label or "")
        contrasts[key] = np.maximum(contrasts.get(key, values), values)
    patterns, codes = np.unique([*contrasts.values()], axis=1, return_inverse=True)
    if patterns.shape[1] > len(categories):
        raise ValueError("the design has more patterns than the factor has levels.")
    # In treatment and sum coding, each level but the reference has a 1 in its own column.
    texts, keys = list(map(str, categories)), list(contrasts)
    references = [text for text in texts if text not in contrasts]
    if len(references) > 1:
        return Variable(
            None, create_categorical(codes, (f"level {i + 1}" for i in range(patterns.shape[1])))
        )
    indices = [
        texts.index(keys[pattern.argmax()] if pattern.max() == 1 else references[0])
        for pattern in patterns.T
    ]
    is_logical = texts == ["False", "True"]
    names = [int(x) if isinstance(x, float | bool) and x % 1 == 0 else x for x in categories]
    levels = create_categorical(np.array(indices)[codes], names).remove_unused_categories()
    return Variable(None, levels, is_logical=is_logical)


def _evaluate_and_confirm(
    model: Any, factor: str, design: pd.DataFrame, rows: pd.Index
) -> dict[str, Variable]:
    """Evaluate `factor`, and a spline's arguments, on the model's table at `rows`.

    Raises ValueError or LookupError unless the result lies in the column space of `design`.
    """
    columns = as_columns(model.data.frame)
    frame = ModelFrame(columns, [factor])
    if columns.rows.is_unique:  # the table may have been sorted since the fit
        positions = columns.rows.get_indexer(rows)
    else:
        missing = getattr(model.data, "missing_row_idx", [])
        positions = np.delete(np.arange(len(columns.rows)), missing)
    if (
        len(positions) != len(rows)
        or (positions < 0).any()
        or not frame.is_complete[positions].all()
    ):
        raise ValueError("the table lacks rows of the fit.")
    indices = (np.cumsum(frame.is_complete) - 1)[positions]

    def select_rows(expression: str) -> Variable:
        variable = frame.get_variable(expression)
        if variable.levels is not None:
            return Variable(None, variable.levels[indices])
        if isinstance(variable.values, dict):
            return Variable({key: values[indices] for key, values in variable.values.items()})
        return Variable(variable.values[indices])

    variable = select_rows(factor)
    is_spline = isinstance(variable.values, dict)
    values = list(variable.values.values()) if is_spline else [variable.values]
    if (
        max(find_independent_terms(np.vstack([np.ones(len(rows)), design.T, *values])))
        > design.shape[1]
    ):
        raise ValueError("the table does not reproduce the design.")
    arguments = find_variable_names(factor) if is_spline else ()
    return {name: select_rows(name) for name in arguments} | {factor: variable}
