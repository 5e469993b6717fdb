"""The tables of a check's coefficients: confidence intervals, and tests of whole terms."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.catalogue.models import INTERCEPT
from qqcover.checks.diagnosis import Diagnosis
from qqcover.data.assembly import convert_to_regression
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.inference.intervals.batch import BatchInference
from qqcover.models.least_squares import least_squares
from qqcover.models.model import Fit, Model
from qqcover.numerics.seeds import create_rng
from qqcover.report.notes import format_note

SAMPLE_TERM = "mean"
GROUP_TERM = "group"  # the term of samples side by side
TEST_COLUMNS = ["term", "df", "denominator_df", "statistic", "p_value", "method"]

type TermColumns = dict[tuple[str, ...], list[int]]  # column indices by the term's variables


def compute_interval_table(check: Diagnosis, method: str | None) -> pd.DataFrame:
    """Return `Check.compute_intervals(method)`."""
    model, dataset, fit = _get_complete_fit(check)
    inference = _infer(check, method, model, dataset, fit)
    intervals = inference.compute_intervals(check.options.level)
    return pd.DataFrame(
        {"term": dataset.metadata.term_names if check.is_regression else [SAMPLE_TERM]}
        | {name: values[0] for name, values in intervals._asdict().items()}
        | {"method": inference.method.name}
    )


def compute_test_table(check: Diagnosis, method: str | None) -> pd.DataFrame:
    """Return `Check.test_terms(method)`. Each term is tested after all that do not contain it."""
    model, dataset, fit, term_columns = get_tested_fit(check)
    inferences: dict[tuple[int, ...], BatchInference] = {}
    inferences[()] = _infer(check, method, model, dataset, fit)
    rows = []
    for term, columns in term_columns.items():
        relatives = tuple(
            column
            for other, other_columns in term_columns.items()
            if set(term) < set(other)
            for column in other_columns
        )
        if relatives not in inferences:
            recoded = replace(dataset, design=_orthogonalize_columns(dataset.design, relatives))
            inferences[relatives] = _infer(check, method, model, recoded, model.fit(recoded))
        inference = inferences[relatives]
        _, *results = (values.item() for values in inference.test_terms([columns]))
        rows.append((":".join(term), len(columns), *results, inference.method.name))
    return pd.DataFrame(rows, columns=TEST_COLUMNS)


def get_tested_fit(check: Diagnosis) -> tuple[Model, Dataset, Fit, TermColumns]:
    """Return the model, dataset and fit whose terms are tested, and the columns of each term."""
    model, dataset, fit = _get_complete_fit(check)
    if dataset.sample_names is None:
        return model, dataset, fit, _group_columns(dataset)
    terms = dataset.design.terms.copy()
    terms[:, 0] = 1  # Each sample has a mean, so test their differences.
    dataset = replace(dataset, design=replace(dataset.design, terms=terms))
    differences = list(range(1, dataset.design.k))
    return model, dataset, model.fit(dataset), {(GROUP_TERM,): differences} if differences else {}


def require_declared_dependence(check: Diagnosis) -> None:
    """Raise InputError if the residuals depend strongly on a column that no argument names."""
    for note in check.raw_notes:
        if note.kind == "unused_dependence":
            raise InputError(format_note(note))


def _get_complete_fit(check: Diagnosis) -> tuple[Model, Dataset, Fit]:
    """Return the model, the dataset of all usable rows, and its fit. A sample has its mean."""
    fitted = check.fitted
    if check.user_model is not None:
        raise InputError("a model of your own has no coefficients that qqcover estimates.")
    if not check.is_regression:
        dataset = convert_to_regression(fitted.complete)
        return least_squares, dataset, least_squares.fit(dataset)
    if not fitted.complete.design.k:
        raise InputError("the model has no coefficients.")
    if fitted.dataset.design.n == fitted.complete.design.n:
        return fitted.model, fitted.dataset, fitted.fit
    return fitted.model, fitted.complete, fitted.model.fit(fitted.complete)


def _infer(
    check: Diagnosis, method: str | None, model: Model, dataset: Dataset, fit: Fit
) -> BatchInference:
    """Prepare `method`. The recommended one allows for unused columns with strong dependence."""
    name = resolve_name("interval method", method or RECOMMENDED, INTERVAL_METHODS)
    if name == RECOMMENDED and check.unused_dependence:
        if dataset.design.n != check.fitted.design.n:  # It covers only the rows that were tested.
            require_declared_dependence(check)
        dataset = replace(dataset, design=replace(dataset.design, **check.unused_dependence))
    rng = create_rng("intervals", check.options.seed)
    return BatchInference.from_fit(method, model, dataset, fit, rng)


def _group_columns(dataset: Dataset) -> TermColumns:
    """Return the indices of the columns of each term but the intercept, by the term's variables."""
    metadata = dataset.metadata
    term_columns = defaultdict(list)
    for index, name in enumerate(metadata.term_names):
        is_intercept = name in (INTERCEPT, "const") and np.ptp(dataset.design.terms[0, index]) == 0
        if not is_intercept:
            term_columns[metadata.term_variables.get(name, (name,))].append(index)
    return dict(term_columns)


def _orthogonalize_columns(design: Design, columns: tuple[int, ...]) -> Design:
    """Return the same model with `columns` orthogonal to the others.

    The other coefficients then average over the interactions in `columns`, whatever the coding.
    """
    terms = design.terms.copy()
    others = replace(design, terms=np.delete(terms, columns, axis=1))
    _, terms[0, list(columns)], _ = others.basis.project_responses(terms[0, list(columns)])
    return replace(design, terms=terms)
