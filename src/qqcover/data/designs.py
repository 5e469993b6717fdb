"""Construction of design matrices, for a model's formula and for a study's table of terms."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, combinations
from math import prod
from typing import Any

import formulaic.parser.types as formulaic_types
import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError

from qqcover.catalogue.models import MODELS
from qqcover.data.aliases import decode_names, encode_name, format_factor, mask_quotes
from qqcover.data.assembly import (
    MAX_TERMS,
    assemble_dataset,
    create_precision_error,
    get_row_column_names,
    read_row_column,
    validate_design_size,
)
from qqcover.data.expressions import find_variable_names
from qqcover.data.formulas import Formula, RandomEffectSpec, parse_formula, parse_parameter_formula
from qqcover.data.functions import RESERVED_NAMES
from qqcover.data.predictors import select_predictors
from qqcover.data.terms import Term
from qqcover.data.values import Columns, as_columns, as_numbers, cross_factors
from qqcover.data.variables import ModelFrame, Variable
from qqcover.dataset import Dataset, DatasetMetadata, RandomTerm
from qqcover.errors import InputError
from qqcover.notes import Note

type Variables = Mapping[str, Variable]


def evaluate_formula(
    columns: Columns,
    text: str,
    row_columns: Mapping[str, Any],
    family: str,
    parameter_formulas: Mapping[str, str] = frozendict(),
) -> Dataset:
    """Return the dataset for the formula `text`, with the rest as in `create_dataset`."""
    excluded = get_row_column_names(row_columns)
    formula = parse_formula(text, columns.names, excluded)
    others = {
        name: parse_parameter_formula(name, other_text, text, columns.names, excluded)
        for name, other_text in parameter_formulas.items()
    }
    other_factors = [factor for other in others.values() for factor in other.factors]
    has_trials = MODELS[family].load().has_trials
    _validate_response(formula, row_columns, has_trials)
    for factor in chain(*formula.unmatched_removals):
        for name in set(map(decode_names, find_variable_names(factor))).difference(columns.names):
            columns.levels(name)  # raises if there is no such column
    expressions = [*formula.expressions, *(f"C({factor})" for factor in formula.groupings)]
    expressions += [factor for factor in dict.fromkeys(other_factors) if factor not in expressions]
    frame = ModelFrame(columns, expressions)
    variables = {expression: frame.get_variable(expression) for expression in expressions}
    for parsed in formula, *others.values():
        _validate_powers(parsed, variables)
    rows = frame.rows

    def get_numbers(role: str, expression: str) -> np.ndarray:
        return _convert_to_numbers(role, decode_names(expression), variables[expression], rows)

    row_values = {
        name: read_row_column(name, source, columns.rows, columns.is_labelled, columns)[
            frame.is_complete
        ]
        for name, source in row_columns.items()
    }
    for offset in formula.offsets:
        row_values["offset"] = row_values.get("offset", 0) + get_numbers("offset", offset)
    response, response_name = variables[formula.response], decode_names(formula.response)
    notes = list(dict.fromkeys(frame.get_notes()))
    is_factor = response.levels is not None and not response.is_logical
    if has_trials and is_factor and response.levels is not None and response.column_count == 1:
        y = 1.0 * response.levels.codes
        level = response.levels.categories[1]
        notes.append(Note("success_level", frozendict(name=response_name, level=level)))
    else:
        y = get_numbers("response", formula.response)
    if formula.failures:
        row_values["trials"] = y + get_numbers("failures", formula.failures)
    factor_variables = {factor: variables[factor] for factor in formula.factors + other_factors}
    notes += _create_origin_notes(formula, variables)
    notes += [
        Note("single_level", frozendict(name=decode_names(factor)))
        for factor, variable in factor_variables.items()
        if not variable.column_count
    ]
    predictors, factors = select_predictors(factor_variables, frame.get_variable)
    terms = _build_matrix(formula.terms, variables, rows)
    metadata = DatasetMetadata(
        response_name=response_name,
        term_variables=frozendict(terms.attrs["variables"]),
        row_labels=columns.rows,
        origin=response.origin,
        dropped=frame.dropped,
        notes=tuple(notes),
    )
    random_terms = tuple(
        term
        for spec in formula.random_effects
        for term in _build_random_terms(spec, variables, rows)
    )
    row_index = np.flatnonzero(frame.is_complete) if frame.dropped else None
    parameter_terms = {name: _build_matrix(x.terms, variables, rows) for name, x in others.items()}
    return assemble_dataset(
        y,
        metadata,
        terms,
        row_values,
        predictors,
        factors,
        random_terms,
        row_index,
        parameter_terms,
    )


def convert_table_to_terms(table: Any) -> dict[str, np.ndarray]:
    """Return every column of `table` as a term, with no intercept. No value may be missing.

    Labels give a 0/1 term, such as diet_B, for each level but the first.
    """
    columns = as_columns(table)
    if not columns.names:
        raise InputError("the design has no columns.")
    names = [encode_name(name, RESERVED_NAMES) for name in columns.names]
    frame = ModelFrame(columns, names)
    for row, reason, _ in frame.dropped:
        raise InputError(f"row {row} has no value for {reason.removeprefix('missing ')!r}.")
    for name, unit in frame.time_units.items():
        logging.getLogger("qqcover").warning(
            "In the design, %s is used as a number, in %s.", name, unit
        )
    variables = {name: frame.get_variable(name) for name in names}
    labels = []
    for name, variable in zip(columns.names, variables.values(), strict=True):
        if variable.origin:
            raise create_precision_error(f"the values of {name}")
        if variable.levels is None or variable.is_logical:
            labels.append(name)
        else:
            labels += [f"{name}_{level}" for level in variable.levels.categories[1:]]
    if duplicates := [label for label, count in Counter(labels).items() if count > 1]:
        raise InputError(f"two of the design's terms would be named {duplicates[0]!r}.")
    matrix = _build_matrix([(), *((name,) for name in names)], variables, frame.rows)
    return dict(zip(labels, matrix.to_numpy().T[1:], strict=True))


def _validate_response(formula: Formula, row_columns: Mapping[str, Any], has_trials: bool) -> None:
    """Refuse a binomial response that is ambiguous, and cbind() in any other family."""
    if formula.failures:
        if not has_trials:
            raise InputError(
                "cbind(successes, failures) needs the binomial or beta_binomial family."
            )
        if "trials" in row_columns:
            raise InputError("give cbind(successes, failures) or trials, not both.")
    elif has_trials and not any(sign in formula.response for sign in "<>="):
        response = mask_quotes(formula.response)
        if "/" in response or ("+" in response and "trials" not in row_columns):
            raise InputError(
                "put only the number of successes to the left of ~, and give the column of "
                "totals as trials."
            )


def _validate_powers(formula: Formula, variables: Variables) -> None:
    """Refuse x**2, x*x and x:x for a numeric x, where R would drop the power silently."""
    for factor, exponent in formula.ignored_powers.items():
        if factor not in variables or variables[factor].levels is None:
            name = format_factor(factor)
            raise InputError(
                f"in a formula, {name} crossed with itself is only {name}. For its power, write "
                f"I({name}**{exponent})."
            )


def _convert_to_numbers(role: str, name: str, variable: Variable, rows: pd.Index) -> np.ndarray:
    if variable.levels is not None:
        try:
            return as_numbers(pd.Series(variable.levels, rows)).to_numpy()
        except InputError as error:
            raise InputError(f"the {role} {name!r}: {error}") from None
    if variable.column_count != 1:
        raise InputError(f"the {role} {name} must be one column of numbers.")
    values = variable.values
    numbers = next(iter(values.values())) if isinstance(values, dict) else values
    _require_finite(numbers[:, None], [name], rows)
    return numbers


def _require_finite(matrix: np.ndarray, names: list[str], rows: pd.Index) -> None:
    if not np.isfinite(matrix).all():
        row, term = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(f"row {rows[row]}: {names[term]} is {matrix[row, term]}.")


def _create_origin_notes(formula: Formula, variables: Variables) -> Iterator[Note]:
    """Yield a note for each origin, or raise if it would change more than the intercept."""
    sensitive = {factor for term in formula.terms if len(term) > 1 for factor in term}
    sensitive |= {f for spec in formula.random_effects for term in spec.terms for f in term}
    sensitive.update(formula.offsets)
    for expression, variable in variables.items():
        if variable.origin:
            if () not in formula.terms or expression in sensitive:
                raise create_precision_error(f"the values of {decode_names(expression)}")
            yield Note(
                "origin_subtracted",
                frozendict(name=decode_names(expression), origin=variable.origin),
            )


def _build_matrix(terms: list[Term], variables: Variables, rows: pd.Index) -> pd.DataFrame:
    """Return the design matrix. formulaic codes factors for full rank where the data allow.

    Its `attrs["variables"]` maps the name of each column to the variables of its term.
    """
    validate_design_size(len(rows), _count_columns(terms, variables))
    _validate_marginality(terms, variables)
    intercept = [formulaic_types.Factor("1", eval_method="literal")]
    lookups = [formulaic_types.Term([*map(formulaic_types.Factor, t)] or intercept) for t in terms]
    context = {factor: variables[factor].values for term in terms for factor in term}
    try:
        with np.errstate(all="ignore"):
            model_matrix = SimpleFormula(lookups).get_model_matrix(
                pd.DataFrame(np.empty((len(rows), 0))),
                context=context,
                na_action="ignore",
                output="numpy",
            )
        matrix = np.asarray(model_matrix, float)
    except (FormulaicError, ValueError, TypeError, LookupError) as error:
        message = decode_names(f"cannot use the formula: {error}")
        raise InputError(message.partition("\n")[0]) from None
    validate_design_size(*matrix.shape)
    encoded = list(model_matrix.model_spec.column_names)
    for factor in context:
        if variables[factor].is_logical:  # its one contrast has the name of the variable
            pattern = re.compile(rf"(?<![^:])({re.escape(factor)})\[T\.1\]")
            encoded = [pattern.sub(r"\1", name) for name in encoded]
    # Backticks distinguish a column that is named Intercept, or a:b, from the term of that name.
    counts = Counter(map(decode_names, encoded))
    names = [decode_names(name, quoted=counts[decode_names(name)] > 1) for name in encoded]
    _require_finite(matrix, names, rows)
    table = pd.DataFrame(matrix, columns=names, copy=False)
    table.attrs["variables"] = {
        names[index]: tuple(decode_names(factor.expr) for factor in term.factors)
        for term, indices in model_matrix.model_spec.term_indices.items()
        for index in indices
    }
    return table


def _find_subterms(term: Term, dummy_coded: list[str]) -> set[frozenset[str]]:
    """Return what `term` spans: itself without each subset of its `dummy_coded` factors."""
    subsets = (combinations(dummy_coded, size) for size in range(len(dummy_coded) + 1))
    return {frozenset(term).difference(subset) for subset in chain(*subsets)}


def _find_categorical(term: Term, variables: Variables) -> list[str]:
    return [factor for factor in term if variables[factor].levels is not None]


def _count_columns(terms: list[Term], variables: Variables) -> int:
    """Return the number of columns that `terms` need, without building them."""
    subterms: set[frozenset[str]] = set()
    for term in terms:
        categorical = _find_categorical(term, variables)
        if 2 ** len(categorical) > MAX_TERMS:
            return 2 ** len(categorical)
        subterms |= _find_subterms(term, categorical)
    return sum(prod(variables[factor].column_count for factor in term) for term in subterms)


def _validate_marginality(terms: list[Term], variables: Variables) -> None:
    """Refuse the terms for which R omits a column, as it omits x from x:z + x:g.

    R codes a factor by contrasts if an earlier term contains the rest of its term, even where that
    earlier term does not span it. R's model then depends on the reference level.
    """
    spanned_in_r: set[frozenset[str]] = set()
    spanned: dict[frozenset[str], Term] = {}
    needs_constant = () not in terms  # R then gives the first factor a column for each level
    for index, term in enumerate(terms):
        categorical = _find_categorical(term, variables)
        dummy_coded = [
            factor
            for factor in categorical
            if len(term) > 1 and not any(map((set(term) - {factor}).issubset, terms[:index]))
        ]
        if needs_constant and categorical:
            dummy_coded, needs_constant = list({*dummy_coded, categorical[0]}), False
        spanned_in_r |= _find_subterms(term, dummy_coded)
        spanned = dict.fromkeys(_find_subterms(term, categorical), term) | spanned
    for subterm in sorted(spanned.keys() - spanned_in_r, key=sorted):
        term = spanned[subterm]
        margin = ":".join(format_factor(factor) for factor in term if factor in subterm) or "1"
        raise InputError(
            f"in R, {':'.join(map(format_factor, term))} would depend on the reference level here, "
            f"because the formula lacks the term {margin}. Add it."
        )


def _build_random_terms(
    spec: RandomEffectSpec, variables: Variables, rows: pd.Index
) -> Iterator[RandomTerm]:
    codes, levels = cross_factors([variables[f"C({factor})"].levels for factor in spec.grouping])
    grouping, labels = decode_names(":".join(spec.grouping)), tuple(map(":".join, levels))
    # As in lme4, (1 + x || g) is (1 | g) + (0 + x | g), so the columns of one term stay correlated.
    for terms in [spec.terms] if spec.is_correlated else [[term] for term in spec.terms]:
        if len(spec.terms) > len(terms) and (factors := _find_categorical(terms[0], variables)):
            raise InputError(
                f"|| does not separate the levels of {format_factor(factors[0])}. Write |, or give "
                "each contrast as a number, such as as.numeric(g == 'b')."
            )
        effects = _build_matrix(terms, variables, rows)
        values = np.array(effects.to_numpy().T[None], order="C")
        yield RandomTerm(grouping, codes, labels, tuple(effects), values)
