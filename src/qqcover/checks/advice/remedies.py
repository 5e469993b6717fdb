"""The table of remedies. Each proposes steps from a checked candidate; the search fits them."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from qqcover.catalogue.models import MODELS
from qqcover.checks.advice.candidate import Candidate, Step
from qqcover.checks.advice.formula_edits import (
    SINGLE_NAME,
    add_random_slope,
    append_terms,
    apply_logs,
    list_groupings,
    replace_by_spline,
    transform_response,
)
from qqcover.checks.advice.groupings import find_groupings
from qqcover.checks.advice.score_tests import (
    MAX_ADDED_COLUMNS,
    count_columns,
    create_columns,
    rank_added_terms,
)
from qqcover.checks.advice.transforms import TRANSFORMS, is_transformed
from qqcover.checks.fitting import Fitted
from qqcover.checks.ranking import rank_diagnostics
from qqcover.data.aliases import quote_name
from qqcover.data.assembly import get_row_column_names
from qqcover.data.exclusion import get_excluded_rows
from qqcover.distributions.reference import as_reference
from qqcover.models.model import Model

MAX_RANKED_TERMS = 2  # Of the terms that score tests rank, this many are fitted.
MIN_JOINT_GAIN = 4.0  # Terms whose score tests each promise this fall in AIC are tried together.
MAX_VARIABLES = 8  # for the remedies that need one fit per variable
SPLINE_DFS = 3, 5, 8, 12
MIN_VALUES_PER_DF = 2  # distinct values of a spline's predictor
MIN_ROWS_PER_DF = 8
# The candidate distributions of a sample, each with the open interval that must contain it.
SAMPLE_SUPPORTS = frozendict(
    normal=(-np.inf, np.inf),
    lognormal=(0, np.inf),
    gamma=(0, np.inf),
    weibull=(0, np.inf),
    exponential=(0, np.inf),
    beta=(0, 1),
    t=(-np.inf, np.inf),
)
MEAN_ASPECTS = frozenset(["trend", "interaction"])
RESET_MODEL_OPTIONS = dict.fromkeys(["family", "link", "reference", "residual"])
SPLINE = re.compile(r"(?:ns|bs|cr|poly)\((`[^`]*`|[\w.]+),")


class Remedy(NamedTuple):
    """A kind of change to a model.

    Attributes
    ----------
    propose : callable
        Yields the steps to try from a checked candidate. Those that cannot be fitted are skipped.
    aspects : tuple of str
        The aspects whose cause it can remove.
    replaces_distribution : bool
        Whether it gives another distribution of the response, and not an extension of the model.
        Such a step replaces any earlier one.
    max_count : int
        The number of its steps from one candidate that may be checked, the best by AIC.
    """

    propose: Callable[[Candidate], Iterator[Step]]
    aspects: tuple[str, ...]
    replaces_distribution: bool = False
    max_count: int = 1


def _propose_response_transforms(base: Candidate) -> Iterator[Step]:
    """Yield transformations of the response. An offset fixes its scale, and so excludes them."""
    fitted, metadata, formula = base.fitted, base.dataset.metadata, base.call.formula
    names = [metadata.response_name] if metadata.sample_names is None else metadata.sample_names
    if (
        fitted.model.discrete
        or base.is_censored
        or is_transformed(str(names[0]))
        or "offset" in metadata.row_columns
        or metadata.origin
    ):
        return
    for name, transform in TRANSFORMS.items():
        # For a sample, the lognormal reference replaces the log, and also models the rounding.
        if transform.accepts(base.dataset.response[0]) and (fitted.regression or name != "log"):
            changes = RESET_MODEL_OPTIONS | {"resolution": None}
            edit = partial(transform_response, transform=name)
            description = f"{transform.description} of the response"
            yield Step(
                description, edit, changes if formula else changes | {"transform": name}, name
            )


def _propose_power_law(base: Candidate) -> Iterator[Step]:
    """Yield the log of the response together with the log of every positive predictor."""
    columns = _list_positive_columns(base)
    for step in _propose_response_transforms(base):
        if step.transform == "log" and columns:
            yield step._replace(
                description=f"{step.description}, with the log of {_join_names(columns)}",
                edit=lambda formula: apply_logs(transform_response(formula, "log"), columns),
            )


def _propose_families(base: Candidate) -> Iterator[Step]:
    """Yield the other families and links, except Student's t. Lifetimes need censoring."""
    omitted = {"student_t"} if base.is_censored else {"student_t", "lognormal", "weibull"}
    return _propose_models(base, [family for family in MODELS if family not in omitted])


def _propose_student_t(base: Candidate) -> Iterator[Step]:
    """Yield Student-t errors once the mean is right, since they would absorb its residuals."""
    if MEAN_ASPECTS.isdisjoint(base.flagged_aspects):
        yield from _propose_models(base, ["student_t"])


def _propose_models(base: Candidate, families: Sequence[str]) -> Iterator[Step]:
    """Yield each of `families` that suits the response, with the links to try."""
    fitted, options, design = base.fitted, base.call.options, base.dataset.design
    link_affects_fit = design.predictors or len(design.factors) > 1
    for family in families:
        model, is_same_family = MODELS[family].load(), family == options.family
        if not _is_applicable(model, fitted):
            continue
        for link in _select_links(model, fitted, is_same_family):
            description = f"the {family} family"
            if is_same_family and link != fitted.model.link.name:
                if not link_affects_fit:
                    continue
                description = f"the {link} link"
            elif is_same_family and as_reference(options.reference).is_normal:
                continue
            changes = RESET_MODEL_OPTIONS | {"family": family}
            if link != model.link.name:
                changes["link"] = link
            if model.discrete:
                changes["resolution"] = None
            yield Step(description, changes=changes)


def _is_applicable(model: Model, fitted: Fitted) -> bool:
    """Return whether `model` is a plausible alternative for the response of `fitted`."""
    if not model.discrete:
        return fitted.regression and not fitted.model.discrete
    y = fitted.complete.response[0]
    if (y % 1).any() or y.min() < 0:
        return False
    if "zero_inflation" in (model.response_parameters or ()) and y.min() > 0:
        return False
    return model.has_trials == bool(
        y.max() <= 1 or "trials" in fitted.complete.metadata.row_columns
    )


def _select_links(model: Model, fitted: Fitted, is_same_family: bool) -> Sequence[str]:
    """Return the names of the links to try with `model`, as an alternative to `fitted`."""
    original = fitted.model
    if "offset" in fitted.complete.metadata.row_columns:
        # Counts with an offset and the default link probably lack only their family.
        if model.discrete and not original.discrete and original.link.name == "identity":
            return [model.link.name]
        return [original.link.name] if original.link.name in model.links else []
    if is_same_family:
        return model.links
    return [original.link.name if original.has_trials and model.has_trials else model.link.name]


def _propose_references(base: Candidate) -> Iterator[Step]:
    """Yield the other reference distributions of a sample."""
    y, reference = base.dataset.response[0], as_reference(base.call.options.reference)
    for name, (lower, upper) in () if base.fitted.regression else SAMPLE_SUPPORTS.items():
        if lower < y.min() and y.max() < upper and as_reference(name) != reference:
            yield Step(f"the {name} distribution", changes={"reference": name})


def _propose_squares(base: Candidate) -> Iterator[Step]:
    """Yield the squares with the best score tests, alone and together."""
    gains = _rank_powers(base, 2)
    texts = {base.variables[name]: gain for name, gain in gains.items()}
    for group in _select_groups({x: gain for x, gain in texts.items() if not SPLINE.match(x)}):
        edit = partial(append_terms, terms=[f"I({x}^2)" for x in group])
        yield Step(f"a square term in {_join_names(group)}", edit)


def _propose_predictor_logs(base: Candidate) -> Iterator[Step]:
    """Yield the log of the positive predictors with the best score tests, alone and together."""
    columns = _list_positive_columns(base)
    blocks = [
        (text, np.log(base.fitted.design.predictors[name]))
        for name, text in base.variables.items()
        if text in columns
    ]
    for group in _select_groups(rank_added_terms(base.fitted, blocks)) if blocks else ():
        yield Step(f"the log of {_join_names(group)}", partial(apply_logs, columns=group))


def _propose_splines(base: Candidate) -> Iterator[Step]:
    """Yield natural splines of several sizes in the predictors with the most nonlinearity."""
    design = base.fitted.design
    names = [name for name in base.variables if name in design.predictors]
    for name in islice(_rank_powers(base, 6) if len(names) > 1 else names, MAX_RANKED_TERMS):
        text = base.variables[name]
        column = _strip_spline(text)
        if f"I({column}^2)" in base.formula:
            continue
        for df in _list_spline_dfs(base, name):
            edit = partial(replace_by_spline, factor=text, column=column, df=df)
            yield Step(f"a spline in {column} with {df} df", edit)


def _propose_interactions(base: Candidate) -> Iterator[Step]:
    """Yield the products of two variables with the best score tests, alone and together."""
    design = base.fitted.design

    def create_blocks() -> Iterator[tuple[str, np.ndarray]]:
        for a, b in combinations(base.variables, 2):
            if count_columns(design, a) * count_columns(design, b) <= MAX_ADDED_COLUMNS:
                product = create_columns(design, a)[:, None] * create_columns(design, b)
                yield f"{base.variables[a]}:{base.variables[b]}", product.reshape(-1, design.n)

    if len(base.variables) > 1:
        for group in _select_groups(rank_added_terms(base.fitted, create_blocks())):
            description = f"the interaction{'s' * (len(group) > 1)} {_join_names(group)}"
            yield Step(description, partial(append_terms, terms=group))


def _propose_random_intercepts(base: Candidate) -> Iterator[Step]:
    """Yield an intercept for the column of clusters, and for each unused column of groups."""
    for name in find_groupings(base.call, base.dataset, warn=not base.steps):
        edit = partial(append_terms, terms=[f"(1 | {quote_name(name)})"])
        yield Step(f"a random intercept for {name}", edit, {"residual": None})


def _propose_random_slopes(base: Candidate) -> Iterator[Step]:
    """Yield a slope for each variable of one or two columns in each random term."""
    design = base.fitted.design
    if not design.random_terms:
        return
    for name in _sort_by_finding(base, "random_slopes"):
        if count_columns(design, name) <= 2:
            column = _strip_spline(base.variables[name])
            for grouping in list_groupings(base.formula):
                edit = partial(add_random_slope, factor=column, grouping=grouping)
                yield Step(f"a random slope for {column} by {grouping}", edit)


def _propose_serial_errors(base: Candidate) -> Iterator[Step]:
    """Yield AR(1) errors along `time`, or else along a column that shows autocorrelation."""
    if base.call.options.correlation:
        return
    if base.dataset.design.time is not None:
        yield Step("AR(1) errors", changes={"correlation": "ar1"})
        return
    names = [
        values["column"]
        for kind, values in base.original.raw_notes
        if kind == "unused_dependence" and values["keyword"] == "time"
    ]
    if "autocorrelation" in base.flagged_aspects:
        names += _sort_by_finding(base, "autocorrelation")[:1]
    for name in filter(None, names):
        yield Step(f"AR(1) errors along {name}", changes={"correlation": "ar1", "time": name})


def _propose_surfaces(base: Candidate) -> Iterator[Step]:
    """Yield a spline in each coordinate, if the coordinates are columns of the table."""
    if not base.formula or "spatial" not in base.flagged_aspects:
        return
    names = get_row_column_names({"coordinates": base.call.row_columns["coordinates"]})
    if len(names) == 2 and not any(name in base.variables for name in names):
        for df in SPLINE_DFS:
            terms = [f"ns({quote_name(name)}, {df})" for name in names]
            description = f"splines in {_join_names(names)} with {df} df"
            yield Step(description, partial(append_terms, terms=terms))


def _propose_dispersion(base: Candidate) -> Iterator[Step]:
    """Yield formulas for the dispersion, if there is heteroscedasticity and the mean is right."""
    if "spread" in base.flagged_aspects and base.flagged_aspects[0] not in MEAN_ASPECTS:
        yield from _propose_parameter_formulas(base, "dispersion", "spread")


def _propose_zero_inflation(base: Candidate) -> Iterator[Step]:
    """Yield formulas for the probability of a structural zero, if a constant is not enough."""
    if "zero_inflation" in base.fitted.fit.parameters and base.flagged_aspects:
        yield from _propose_parameter_formulas(base, "zero_inflation", "zeros")


def _propose_parameter_formulas(base: Candidate, option: str, aspect: str) -> Iterator[Step]:
    """Yield the formula `option` with one more variable, with all of them, and with a spline.

    The spline is for the dispersion only, in the predictor where `aspect` departs most.
    """
    names = _sort_by_finding(base, aspect)
    terms = [_strip_spline(base.variables[name]) for name in names]
    if base.dataset.sample_names is not None:
        terms = ["group"]
    current = getattr(base.call.options, option)
    additions = [*terms, " + ".join(terms)] if len(terms) > 1 and not current else terms.copy()
    if option == "dispersion" and names and names[0] in base.fitted.design.predictors:
        additions += [f"ns({terms[0]}, {df})" for df in _list_spline_dfs(base, names[0])[:-1]]
    for addition in additions:
        formula = f"{current} + {addition}" if current else f"~ {addition}"
        yield Step(f"the {option.replace('_', ' ')} {formula}", changes={option: formula})


def _propose_censoring(base: Candidate) -> Iterator[Step]:
    """Yield censoring at any pile of extreme values, unless the response has been transformed."""
    assert base.diagnosis
    for kind, values in base.diagnosis.raw_notes:
        if kind == "possible_censoring" and not base.compared_fit.transform:
            limits = tuple(None if x is None else float(x) for x in values["limits"])
            text = _join_names([f"{limit:g}" for limit in limits if limit is not None])
            yield Step(f"censoring at {text}", changes={"censoring_limits": limits})


def _propose_exclusion(base: Candidate) -> Iterator[Step]:
    """Yield the fit without the rows that the check names as influential, or as outliers."""
    assert base.diagnosis
    diagnosis = base.diagnosis
    if base.dataset.sample_names is not None:  # Their labels repeat.
        return
    labels = base.dataset.row_labels
    outliers = diagnosis.points["row"].iloc[diagnosis.departure.outliers]
    row_sets = [labels[labels.isin(outliers)].tolist()]
    if "influence" in base.flagged_aspects:
        effect = rank_diagnostics(diagnosis.test_result)["influence"].measure_effect()
        positions = sorted(effect.values["positions"])
        row_sets.append(base.dataset.metadata.row_labels[positions].tolist())
    previous = base.call.exclude_rows[len(get_excluded_rows(base.original.dataset)) :]
    for rows in filter(None, row_sets):
        added = [*previous, *rows]
        description = f"the fit without row{'s' * (len(added) > 1)} {_join_names(added)}"
        yield Step(description, changes={"exclude_rows": [*base.call.exclude_rows, *rows]})


def _strip_spline(factor: str) -> str:
    """Return the argument of `factor` if it is a spline, and otherwise `factor`."""
    return match[1] if (match := SPLINE.match(factor)) else factor


def _rank_powers(base: Candidate, degree: int) -> dict[str, float]:
    """Return `rank_added_terms` for each predictor's powers from 2 to `degree`, by its name."""
    design, powers = base.fitted.design, np.arange(2, degree + 1)[:, None]
    names = [name for name in base.variables if name in design.predictors]
    blocks = ((name, create_columns(design, name) ** powers) for name in names)
    return rank_added_terms(base.fitted, blocks) if names else {}


def _select_groups(gains: dict[str, float]) -> list[list[str]]:
    """Return each of the first keys of `gains` alone, and those with a clear gain together."""
    joint = [key for key, gain in gains.items() if gain > MIN_JOINT_GAIN][:MAX_VARIABLES]
    return [[key] for key in islice(gains, MAX_RANKED_TERMS)] + [joint] * (len(joint) > 1)


def _sort_by_finding(base: Candidate, aspect: str) -> list[str]:
    """Return the names of the first variables, starting with any where `aspect` departs most."""
    assert base.diagnosis
    table = base.diagnosis.aspects
    where = " ".join(table["where"][table["aspect"] == aspect])
    return sorted(base.variables, key=lambda name: name not in where)[:MAX_VARIABLES]


def _list_spline_dfs(base: Candidate, name: str) -> list[int]:
    """Return the `SPLINE_DFS` for which the predictor `name` has enough rows and values."""
    x = base.fitted.design.predictors[name]
    max_df = min(len(np.unique(x)) / MIN_VALUES_PER_DF, x.size / MIN_ROWS_PER_DF)
    return [df for df in SPLINE_DFS if df <= max_df]


def _list_positive_columns(base: Candidate) -> list[str]:
    """Return the spelling of each positive predictor that is a column, with no square term."""
    predictors = base.fitted.design.predictors
    return [
        text
        for name, text in base.variables.items()
        if name in predictors
        and predictors[name].min() > 0
        and SINGLE_NAME.fullmatch(text)
        and f"I({text}^2)" not in base.formula
    ]


def _join_names(names: Sequence[object]) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


SCALE_ASPECTS = "shape", "trend", "spread", "interaction", "influence", "random_effects"
COUNT_ASPECTS = "dispersion", "zeros"
# A combination of steps is described in this order.
REMEDIES = frozendict(
    response_transform=Remedy(_propose_response_transforms, SCALE_ASPECTS, True, max_count=2),
    power_law=Remedy(_propose_power_law, SCALE_ASPECTS, True),
    family=Remedy(_propose_families, SCALE_ASPECTS + COUNT_ASPECTS, True, max_count=3),
    student_t=Remedy(_propose_student_t, ("shape",), True),
    reference=Remedy(_propose_references, ("shape",), True, max_count=4),
    square=Remedy(_propose_squares, ("trend", "autocorrelation"), max_count=2),
    predictor_log=Remedy(_propose_predictor_logs, ("trend", "influence")),
    spline=Remedy(_propose_splines, ("trend", "autocorrelation")),
    surface=Remedy(_propose_surfaces, ("spatial",)),
    interaction=Remedy(_propose_interactions, ("interaction", "trend"), max_count=2),
    random_intercept=Remedy(
        _propose_random_intercepts, ("clustering", "dispersion", "spatial"), max_count=2
    ),
    random_slope=Remedy(_propose_random_slopes, ("random_slopes", "autocorrelation")),
    serial_errors=Remedy(_propose_serial_errors, ("autocorrelation",)),
    dispersion=Remedy(_propose_dispersion, ("spread",)),
    zero_inflation=Remedy(_propose_zero_inflation, ("zeros", "trend", "spread", "shape")),
    censoring=Remedy(_propose_censoring, ("shape", "trend", "spread")),
    exclusion=Remedy(_propose_exclusion, ("influence", "shape")),
)
