"""Evaluate a formula on a block's datasets, with the code that `qqcover.check` uses.

A built-in design is evaluated for a whole block at once, provided that no row of the result
depends on other rows and that the datasets have the same weights and groups. Otherwise, and for a
user's generator, each dataset is evaluated separately.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqcover.catalogue.models import MODELS
from qqcover.data.aliases import decode_names
from qqcover.data.evaluation import is_elementwise
from qqcover.data.expressions import find_variable_names
from qqcover.data.formulas import Formula, parse_formula, parse_parameter_formula
from qqcover.data.inputs import create_dataset
from qqcover.data.values import Columns, as_columns
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.models.censored.model import CensoredModel
from qqcover.numerics.kernel import Array
from qqcover.study.config.specs import FormulaSpec, ResponseSpec
from qqcover.study.generate.blocks import iterate_blocks
from qqcover.study.generate.dependence import create_position_columns
from qqcover.study.generate.designs import extract_variables, get_variable_levels
from qqcover.study.generate.sources import DatasetBlock, DatasetSource

RESPONSE = "y"
PROBE_COUNT = 16  # the datasets that determine a formula's terms and their truths
FACTOR_CALL = re.compile(r"(?:C|factor)\(\w+\)")


class FormulaBatch(NamedTuple):
    """Consecutive datasets on which a formula gives the same terms and rows."""

    block: DatasetBlock  # with the formula's design and response
    term_names: tuple[str, ...]

    def locate_datasets(self, replicates: range) -> tuple[slice, slice]:
        """Return the datasets that `replicates` and this batch share, as a slice of each."""
        datasets = self.block.datasets
        start = max(datasets.start, replicates.start)
        stop = min(datasets.stop, replicates.stop)
        return (
            slice(start - replicates.start, stop - replicates.start),
            slice(start - datasets.start, stop - datasets.start),
        )


class FormulaData(NamedTuple):
    """The batches that cover a range of datasets, and the errors of the datasets without one."""

    batches: list[FormulaBatch]
    errors: dict[int, str]  # by replicate


def get_formula_data(
    block: DatasetBlock, formula: FormulaSpec, subset: slice, is_batched: bool = True
) -> FormulaData:
    """Return `formula` evaluated on `subset` of `block`. A batch may extend beyond `subset`.

    Unless `is_batched`, each batch is one dataset, with the predictors that diagnostics need.
    """
    if is_batched and not block.generated and "event" not in dict(formula.row_columns):
        batch = block.get_or_compute((formula, "block"), lambda: _evaluate_block(block, formula))
        if batch:
            return FormulaData([batch], {})
    return block.get_or_compute(formula, lambda: _evaluate_datasets(block, formula, subset), subset)


@lru_cache(maxsize=64)
def get_probes(source: DatasetSource, formula: FormulaSpec) -> tuple[DatasetBlock, FormulaData]:
    """Return the first block of `source`, and `formula` evaluated on each of its first datasets.

    Raise InputError if the formula fails on all of them.
    """
    block = source.get_block(next(iterate_blocks(0, 1, source.spec.block_size)))
    data = _evaluate_datasets(block, formula, slice(0, min(PROBE_COUNT, len(block.datasets))))
    if not data.batches:
        raise InputError(next(iter(data.errors.values())))
    return block, data


def create_table(block: DatasetBlock, subset: slice) -> pd.DataFrame:
    """Return the response and variables of a built-in design, stacking the datasets in `subset`.

    Factors and groupings are categorical.
    """
    response = block.observed[subset]
    columns: dict[str, Any] = {RESPONSE: response.ravel()}
    if design_spec := block.source.spec.design:
        levels = get_variable_levels(design_spec)
        for name, values in extract_variables(design_spec, block.design).items():
            column = _stack_datasets(values, subset, response.shape)
            if name in levels:
                columns[name] = pd.Categorical.from_codes(column, levels[name])
            else:
                columns[name] = column
    return pd.DataFrame(columns)


def _stack_datasets(values: np.ndarray, subset: slice, shape: tuple[int, ...]) -> np.ndarray:
    """Return `values`, (1, n) or (dataset_count, n), for `subset` as one column."""
    return np.broadcast_to(values if len(values) == 1 else values[subset], shape).ravel()


def _create_columns(block: DatasetBlock, formula: FormulaSpec, subset: slice) -> Columns:
    """Return `create_table`, plus the dummies, positions and `trials` that `formula` names."""
    table = create_table(block, subset)
    shape = block.observed[subset].shape
    candidates = {"trials": block.design.trials[None]}
    if design_spec := block.source.spec.design:
        candidates |= {name: x[None] for name, x in create_position_columns(design_spec).items()}
        candidates |= dict(zip(design_spec.terms, block.design.terms.swapaxes(0, 1), strict=True))
    used_names = set(
        re.findall(
            r"\w+",
            f"{formula.text} {dict(formula.row_columns + formula.parameter_formulas).values()}",
        )
    )
    for name in sorted(used_names.intersection(candidates).difference(table.columns)):
        table[name] = _stack_datasets(candidates[name], subset, shape)
    return as_columns(table)


def _create_dataset(block: DatasetBlock, formula: FormulaSpec, table: Any) -> Dataset:
    """Return the dataset that `check` would make of `table`, or raise InputError."""
    row_columns = dict(formula.row_columns)
    has_trials = MODELS[formula.family].load().has_trials
    if "trials" in row_columns and not has_trials:
        raise InputError(f"family={formula.family!r} has no trials.")
    if "event" in row_columns and not isinstance(MODELS[formula.family].load(), CensoredModel):
        raise InputError(f"in a study, `event` is for lognormal and weibull, not {formula.family}.")
    distribution = block.source.spec.distribution
    is_binomial = isinstance(distribution, ResponseSpec) and distribution.trials > 1
    if has_trials and is_binomial and re.match(rf"\s*{RESPONSE}\s*~", formula.text):
        row_columns.setdefault("trials", block.design.trials[0])
    dataset = create_dataset(
        table, formula.text, row_columns, formula.family, dict(formula.parameter_formulas)
    )
    design = dataset.design
    if design.n < design.k + 2:
        raise InputError(f"too few rows: {design.n}, for a model with {design.k} coefficients.")
    if not design.k:
        raise InputError(f"the formula {formula.text!r} has no terms.")
    if dataset.metadata.origin:
        raise InputError("the response has more digits than floats can hold. Subtract a constant.")
    return dataset


def _evaluate_datasets(block: DatasetBlock, formula: FormulaSpec, subset: slice) -> FormulaData:
    """Evaluate `formula` separately on each dataset of `block` in `subset`."""
    data = FormulaData([], {})
    generated = block.generated
    if generated:
        generated.generate(range(subset.start, subset.stop))
    for index in range(subset.start, subset.stop):
        replicate = block.datasets[index]
        if generated and index in generated.errors:
            data.errors[replicate] = str(generated.errors[index])
            continue
        try:
            if generated:
                table = block.get_table(index)
            else:
                table = _create_columns(block, formula, slice(index, index + 1))
            dataset = _create_dataset(block, formula, table)
        except InputError as error:
            data.errors[replicate] = str(error)
            continue
        datasets = range(replicate, replicate + 1)
        data.batches.append(_create_batch(block, datasets, dataset))
    return data


def _create_batch(block: DatasetBlock, datasets: range, dataset: Dataset) -> FormulaBatch:
    formula_block = DatasetBlock(block.source, datasets, dataset.response, dataset.design)
    return FormulaBatch(formula_block, dataset.metadata.term_names)


def _evaluate_block(block: DatasetBlock, formula: FormulaSpec) -> FormulaBatch | None:
    """Evaluate `formula` on all datasets of `block` at once, or return None if that differs."""
    try:
        first_table = _create_columns(block, formula, slice(0, 1))
        parsed = parse_formula(formula.text, first_table.names)
        expressions = parsed.expressions + [
            factor
            for name, text in formula.parameter_formulas
            for factor in parse_parameter_formula(
                name, text, formula.text, first_table.names
            ).factors
        ]
        if _has_shared_right_side(block, formula, parsed):
            first = _create_dataset(block, formula, first_table)
            dataset = None if first.metadata.dropped else first.with_response(block.y)
        elif all(map(_is_row_wise, expressions)):
            table = _create_columns(block, formula, slice(None))
            dataset = _unstack_datasets(_create_dataset(block, formula, table), block)
        else:
            dataset = None
    except InputError:  # A separate evaluation finds the datasets that cause it.
        return None
    return _create_batch(block, block.datasets, dataset) if dataset else None


def _has_shared_right_side(block: DatasetBlock, formula: FormulaSpec, parsed: Formula) -> bool:
    """Return whether the response is plain `y`, and all else is the same in every dataset."""
    expressions = [*parsed.factors, *parsed.offsets, *parsed.groupings]
    names = {decode_names(name) for text in expressions for name in find_variable_names(text)}
    names.update(str(column) for _, column in formula.row_columns)
    is_plain_response = parsed.response == RESPONSE and not parsed.failures
    uses_response = RESPONSE in map(str.casefold, names)
    return block.design.is_shared and is_plain_response and not uses_response


def _is_row_wise(expression: str) -> bool:
    """Return whether each value of `expression` depends only on its own row."""
    return is_elementwise(expression) or bool(FACTOR_CALL.fullmatch(decode_names(expression)))


def _unstack_datasets(stacked: Dataset, block: DatasetBlock) -> Dataset | None:
    """Return `stacked` as a batch, or None if its datasets do not have the same rows and groups."""
    design = stacked.design
    shape = len(block.datasets), block.design.n
    if stacked.metadata.dropped or not all(
        _is_repeated(column.reshape(shape)) for column in _iterate_row_columns(design)
    ):
        return None

    def unstack_terms(terms: Array) -> Array:
        by_dataset = terms[0].reshape(-1, *shape).swapaxes(0, 1)
        return np.ascontiguousarray(by_dataset[:1] if _is_repeated(by_dataset) else by_dataset)

    first = design.select_rows(np.arange(block.design.n))
    random_terms = tuple(
        first_term._replace(values=unstack_terms(term.values))
        for first_term, term in zip(first.random_terms, design.random_terms, strict=True)
    )
    terms = unstack_terms(design.terms)
    batched = replace(first, terms=terms, random_terms=random_terms, predictors={}, factors={})
    batched = replace(batched, parameter_terms=design.map_parameter_terms(unstack_terms))
    return replace(stacked, design=batched, response=stacked.response.reshape(shape))


def _iterate_row_columns(design: Design) -> Iterator[np.ndarray]:
    """Yield the columns of `design` that a batch of datasets must share."""
    yield from (design.offset, design.weights, design.trials)
    yield from (term.codes for term in design.random_terms)
    if design.cluster:
        yield design.cluster.codes
    if design.time is not None:
        yield design.time
    if design.coordinates is not None:
        yield from design.coordinates


def _is_repeated(by_dataset: np.ndarray) -> bool:
    return bool((by_dataset == by_dataset[0]).all())
