"""Conversion of a model that statsmodels has fitted to a dataset, a family and a link."""

import copy
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from qqcover.catalogue.models import INTERCEPT, LINKS
from qqcover.catalogue.models import MODELS as FAMILIES
from qqcover.data.assembly import assemble_dataset, read_row_column
from qqcover.data.declared_dependence import SIMULATED_HINT, extract_declared_columns
from qqcover.data.values import Columns, as_columns
from qqcover.dataset import Dataset, DatasetMetadata, DroppedRow, RandomTerm
from qqcover.errors import InputError
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
lazy from qqcover.data.fitted_predictors import extract_predictors

# For each of statsmodels' models, our family and link. A GLM or a beta model has its own link.
MODELS = {
    "OLS": ("gaussian", "identity"),
    "WLS": ("gaussian", "identity"),
    "MixedLM": ("gaussian", "identity"),
    "Poisson": ("poisson", "log"),
    "Logit": ("binomial", "logit"),
    "Probit": ("binomial", "probit"),
    "NegativeBinomial": ("negative_binomial", "log"),
    "NegativeBinomialP": ("negative_binomial", "log"),
    "ZeroInflatedPoisson": ("zero_inflated_poisson", "log"),
    "ZeroInflatedNegativeBinomialP": ("zero_inflated_negative_binomial", "log"),
}
# For each parameter that can have terms, the attribute that holds them.
PARAMETER_MATRICES = frozendict(dispersion="exog_precision", zero_inflation="exog_infl")
GLM_FAMILIES = "Gaussian", "Poisson", "Binomial", "Gamma"
MAX_SCORE, MAX_LOG_LIKELIHOOD_GAP = 0.01, 0.01  # for a MixedLM fit to count as the maximum
POWERS = {1: "identity", -1: "inverse"}
FIT_HINT = "To check it as it is, pass the response and fit=, a function that refits it."
# These match the qualified name of a model's class, or of a base class.
CENSORED_MODEL = re.compile(r"\.duration\.|Censored|Tobit")
DEPENDENT_MODEL = re.compile(r"\.tsa\.|\.(?:GEE|GLS|ProcessMLE)$|BayesMixed|\.conditional_models\.")


def is_statsmodels(data: Any) -> bool:
    """Return whether `data` is an instance of a class from statsmodels."""
    return any(base.__module__.startswith("statsmodels.") for base in type(data).__mro__)


def convert_fit(result: Any, dependence_columns: Mapping[str, Any] = frozendict()) -> Dataset:
    """Return the dataset of a statsmodels `result`. Its input positions index `model.endog`.

    `dependence_columns` holds the user's arguments among `DEPENDENCE_COLUMNS`.
    """
    model = getattr(result, "model", None)
    _require_independent_uncensored(result if model is None else model)
    if model is None or not hasattr(result, "params"):
        raise InputError(f"this {type(result).__name__} is not a fitted result; call its fit().")
    if getattr(model, "exog", None) is None or np.ndim(model.endog) != 1:
        raise InputError("this result does not hold its data, or has more than one response.")
    family, _ = get_family_and_link(model)
    _require_same_estimator(model, result)
    y, row_columns = _extract_response(model, family)
    rows, missing_rows = _get_row_labels(model.data, len(y))
    declared_columns = extract_declared_columns(result, len(y))
    for name in declared_columns.keys() & dependence_columns.keys():
        raise InputError(f"this fit brings its own {name}, by its cov_type; do not give one.")
    for name, source in {**declared_columns, **dependence_columns}.items():
        row_columns[name] = read_row_column(name, source, rows, *get_fitted_table(model, rows))
    dropped = [DroppedRow(row, "missing value") for row in missing_rows]
    dropped += [DroppedRow(row, "left out before the fit") for row in _find_discarded_rows(model)]
    start = getattr(model, "k_inflate", 0)  # the names of the zeros' coefficients come first
    names = model.exog_names[start : start + model.exog.shape[1]]
    terms = pd.DataFrame(model.exog, columns=names, dtype=float)
    predictors, factors = extract_predictors(model, terms, rows)
    is_mixed = type(model).__name__ == "MixedLM"
    metadata = DatasetMetadata(
        response_name=str(model.endog_names),
        term_variables=_extract_term_variables(model, names),
        row_labels=rows,
        dropped=tuple(dropped),
        notes=(Note("refitted_by_reml"),) if is_mixed and not result.reml else (),
    )
    random_terms = tuple(_extract_random_terms(model)) if is_mixed else ()
    dataset = assemble_dataset(
        y,
        metadata,
        terms,
        row_columns,
        predictors,
        factors,
        random_terms,
        parameter_terms=_extract_parameter_terms(model),
    )
    if declared_columns:
        note = Note("declared_dependence", frozendict(columns=tuple(declared_columns)))
        return dataset.with_notes(note)
    return dataset


def get_fitted_table(model: Any, rows: pd.Index) -> tuple[bool, Columns | None]:
    """Return whether `model` has row labels, and its formula's table at `rows` if it has one."""
    frame = getattr(model.data, "frame", None)
    has_labels = model.data.row_labels is not None
    if not isinstance(frame, pd.DataFrame):
        return has_labels, None
    if len(frame) == len(rows):
        return has_labels, as_columns(frame)
    if frame.index.is_unique:
        return has_labels, as_columns(frame).select_rows(frame.index.get_indexer(rows))
    return has_labels, None


def _extract_term_variables(model: Any, names: list[str]) -> frozendict[str, tuple[str, ...]]:
    """Return the variables of the formula's term for each of the columns `names` of `model`."""
    spec = getattr(model.data, "model_spec", None)
    slices = {} if spec is None else spec.term_slices
    return frozendict(
        (name, tuple(getattr(factor, "code", None) or factor.expr for factor in term.factors))
        for term, columns in slices.items()
        for name in names[columns]
    )


def predict_means(result: Any) -> Array | None:
    """Return the fitted means of `result` that a refit must reproduce, before any zero inflation.

    The optimizer of a MixedLM often stops short of the maximum, so its result gives None.
    """
    model = result.model
    if type(model).__name__ == "MixedLM":
        return None
    arguments = {"which": "mean-main"} if getattr(model, "k_inflate", 0) else {}
    return np.asarray(model.predict(np.asarray(result.params), **arguments))


def _require_independent_uncensored(model: Any) -> None:
    """Refuse censored or dependent responses, for which `fit=` would simulate another model."""
    name = type(model).__name__
    class_names = [f"{base.__module__}.{base.__name__}" for base in type(model).__mro__]
    if any(map(CENSORED_MODEL.search, class_names)):
        raise InputError(
            f"cannot check a {name} model. For a censored response, pass the data and a formula "
            "with `event` or `censoring_limits`."
        )
    if any(map(DEPENDENT_MODEL.search, class_names)):
        raise InputError(
            f"cannot reproduce a {name} model, whose rows are dependent. {SIMULATED_HINT}"
        )


def get_family_and_link(model: Any) -> tuple[str, str]:
    """Return the keys of `MODELS` and `LINKS` for a statsmodels `model`, or raise InputError."""
    name = type(model).__name__
    if name == "BetaModel":
        return "beta", _get_link_name(model.link)
    if name in MODELS:
        return ("negative_binomial_1", "log") if _get_variance_power(model) == 1 else MODELS[name]
    if name != "GLM":
        supported = ", ".join(["GLM", "BetaModel", *MODELS])
        raise InputError(f"cannot reproduce a {name} model. These can be: {supported}. {FIT_HINT}")
    family = type(model.family).__name__
    if family == "NegativeBinomial":
        raise InputError(
            "this GLM fixes its dispersion, and we estimate it in every simulation. Pass a "
            "statsmodels NegativeBinomial result, or a formula with family='negative_binomial'."
        )
    if family not in GLM_FAMILIES:
        supported = ", ".join(GLM_FAMILIES)
        raise InputError(f"cannot reproduce a {family} GLM. These can be: {supported}. {FIT_HINT}")
    return family.lower(), _get_link_name(model.family.link)


def get_parameter_formulas(model: Any) -> dict[str, str]:
    """Return `Options.parameter_formulas` for `model`, written with the names of its terms."""
    return {
        parameter: f"~ {' + '.join(terms.columns)}"
        for parameter, terms in _extract_parameter_terms(model).items()
    }


def _extract_parameter_terms(model: Any) -> dict[str, pd.DataFrame]:
    """Return the terms of each parameter of `model` that its family does not hold as a constant."""
    matrices = {}
    for parameter, attribute in PARAMETER_MATRICES.items():
        if (values := getattr(model, attribute, None)) is None:
            continue
        values = np.reshape(np.asarray(values, float), (len(model.endog), -1))
        count = values.shape[1]
        if parameter == "zero_inflation":
            names = [name.removeprefix("inflate_") for name in model.exog_names[:count]]
        else:
            names = [name.removeprefix("precision-") for name in model.exog_names[-count:]]
        if np.ptp(values) > 0 or _get_variance_power(model) == 1:
            matrices[parameter] = pd.DataFrame(values, columns=names)
    return matrices


def _get_variance_power(model: Any) -> float | None:
    """Return p in a negative binomial's variance, mean + alpha mean^p, and 2 for other models."""
    counts = getattr(model, "model_main", model)
    if hasattr(counts, "parameterization"):
        return counts.parameterization
    return {"nb1": 1, "nb2": 2}.get(getattr(counts, "loglike_method", "nb2"))


def _get_link_name(link: Any) -> str:
    name = POWERS.get(getattr(link, "power", 0), type(link).__name__.lower())
    if name not in LINKS:
        raise InputError(
            f"cannot reproduce the {name} link. These can be: {', '.join(LINKS)}. {FIT_HINT}"
        )
    return name


def _require_same_estimator(model: Any, result: Any) -> None:
    """Refuse a fixed scale, a penalty or a parameter's link, which a refit would ignore."""
    name = type(model).__name__
    if name == "GLM" and type(model.family).__name__ in ("Poisson", "Binomial"):
        if getattr(result, "scale", 1) != 1:
            raise InputError(
                "a quasi-likelihood fit, with its scale set free, cannot be simulated."
            )
    elif _has_fixed_scale(result):
        raise InputError(
            f"this fit has a fixed scale, and we estimate it in every simulation. {FIT_HINT}"
        )
    if _get_variance_power(model) not in (1, 2):
        raise InputError(f"only the negative binomials nb1 and nb2 can be reproduced. {FIT_HINT}")
    for parameter, terms in _extract_parameter_terms(model).items():
        is_zero_inflation = parameter == "zero_inflation"
        link = model.inflation if is_zero_inflation else type(model.link_precision).__name__.lower()
        expected_link = "logit" if is_zero_inflation else "log"
        if link != expected_link and np.ptp(terms.to_numpy()):
            raise InputError(
                f"`{PARAMETER_MATRICES[parameter]}` needs the {expected_link} link, not {link}. "
                f"{FIT_HINT}"
            )
    if name == "MixedLM" and _is_constrained_or_penalized(model, result):
        raise InputError(
            "cannot reproduce a mixed model that is constrained, penalized or stopped early. Pass "
            "the table and a formula, with (1 + x || g) for effects that are not correlated."
        )


def _is_constrained_or_penalized(model: Any, result: Any) -> bool:
    """Return whether the MixedLM `result` is other than a plain maximum of the likelihood."""
    if not hasattr(result, "freepat"):  # the result of fit_regularized
        return True
    if not (result.freepat is None and result.cov_pen is None and model.fe_pen is None):
        return True
    # A later fit erases `fe_pen`, so estimates that are not stationary are compared with a refit.
    model = copy.copy(model)
    model.reml = result.reml
    with warnings.catch_warnings(action="ignore"):
        log_likelihood = model.loglike(result.params_object, profile_fe=False)
        is_finite = np.isfinite(log_likelihood)
        if is_finite and np.abs(model.score(result.params_object)).max() < MAX_SCORE:
            return False
        refit = model.fit(reml=result.reml)
        if not refit.converged or np.allclose(refit.params, result.params, atol=1e-6):
            return False
        return not is_finite or refit.llf - log_likelihood > MAX_LOG_LIKELIHOOD_GAP


def _has_fixed_scale(result: Any) -> bool:
    """Return whether `result.scale` is fixed. The model records only its latest fit's setting."""
    if type(result.model).__name__ != "GLM" or not hasattr(result, "pearson_chi2"):
        return getattr(result, "cov_type", "") in ("fixed scale", "fixed_scale")
    estimates = np.array([result.pearson_chi2, result.deviance]) / result.df_resid
    return not np.isclose(estimates, result.scale, rtol=1e-6, atol=0).any()


def _extract_response(model: Any, family: str) -> tuple[Array, dict[str, Any]]:
    """Return the response of `model`, and its weights, offset and trials by name."""
    y, row_columns = np.asarray(model.endog, float), {}
    parts = [getattr(model, name, None) for name in ("offset", "exposure")]  # both are logarithms
    if parts := [part for part in parts if part is not None]:
        row_columns["offset"] = np.sum(parts, axis=0)
    if (np.asarray(getattr(model, "freq_weights", 1)) != 1).any():
        raise InputError("frequency weights cannot be simulated; repeat the rows instead.")
    weights = getattr(model, "weights" if type(model).__name__ == "WLS" else "var_weights", 1.0)
    weights = np.broadcast_to(np.asarray(weights, float), y.shape)
    is_weighted = (weights != 1).any()
    if not FAMILIES[family].load().has_trials:
        return y, row_columns | ({"weights": weights} if is_weighted else {})
    # statsmodels holds proportions. Their totals come from a second column, or from the weights.
    totals = np.asarray(getattr(model, "n_trials", 1.0))
    if is_weighted and ((totals != 1).any() or np.isin(y, (0, 1)).all()):
        raise InputError(
            "weights on counts cannot be simulated. Repeat the rows if the weights are "
            "frequencies, or fit successes and failures with no weights."
        )
    trials = totals * weights
    successes = np.round(y * trials)
    successes = np.where(np.isclose(y * trials, successes, 1e-9), successes, y * trials)
    return successes, row_columns | {"trials": trials}


def _extract_random_terms(model: Any) -> Iterator[RandomTerm]:
    """Yield a MixedLM's correlated group effects, then its variance components within groups."""
    members = [np.array(model.row_indices[label]) for label in model.group_labels]
    groups, labels = np.empty(len(model.endog), np.int64), tuple(map(str, model.group_labels))
    for code, rows in enumerate(members):
        groups[rows] = code
    name = "Group"
    if model.k_re:
        values, names = np.array(model.exog_re.T, float, order="C"), list(model.data.exog_re_names)
        for index in np.flatnonzero((values == 1).all(axis=1)):
            if hasattr(model, "formula"):  # from_formula names the intercept after the grouping
                name = str(names[index])
            names[index] = INTERCEPT
        yield RandomTerm(name, groups, labels, tuple(map(str, names)), values[None])
    for component, levels, matrices in zip(
        model.exog_vc.names, model.exog_vc.colnames, model.exog_vc.mats, strict=True
    ):
        columns, values = np.empty(len(groups), np.int64), np.empty(len(groups))
        for rows, matrix in zip(members, matrices, strict=True):
            matrix = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix, float)
            if (np.count_nonzero(matrix, axis=1) > 1).any():
                raise InputError(
                    f"the variance component {component!r} gives a row several effects. Write it "
                    "as 0 + C(factor) or 0 + x, or pass the table and a formula such as (1 | a/b)."
                )
            columns[rows], values[rows] = np.abs(matrix).argmax(axis=1), matrix.sum(axis=1)
        effect = INTERCEPT if (values == 1).all() else str(component)
        pairs, codes = np.unique([groups, columns], axis=1, return_inverse=True)
        if pairs.shape[1] == len(labels):
            yield RandomTerm(name, groups, labels, (effect,), values[None, None])
            continue
        nested = tuple(f"{labels[g]}:{_parse_level(levels[g][c])}" for g, c in pairs.T)
        yield RandomTerm(
            f"{name}:{component}", codes.ravel(), nested, (effect,), values[None, None]
        )


def _parse_level(column: str) -> str:
    """Return the level in the name of a factor's `column`, such as 3 in C(plot)[3]."""
    return str(column).rpartition("[")[2].removesuffix("]")


def _get_row_labels(data: Any, n: int) -> tuple[pd.Index, list[Any]]:
    """Return the labels of the `n` rows that were used, and of the rows that were dropped."""
    missing = list(getattr(data, "missing_row_idx", []))
    if data.row_labels is None:
        return pd.RangeIndex(n + len(missing)).delete(missing), [int(row) for row in missing]
    rows, frame = pd.Index(data.row_labels), getattr(data, "frame", None)
    if isinstance(frame, pd.DataFrame):
        if len(frame) == n + len(missing):
            return rows, frame.index[missing].tolist()
        return rows, frame.index.difference(rows, sort=False).tolist()
    # Without a formula, statsmodels keeps only the positions of the rows that it dropped.
    if rows.equals(pd.RangeIndex(n + len(missing)).delete(missing)):
        return rows, [int(row) for row in missing]
    return rows, [f"position {row}" for row in missing]


def _find_discarded_rows(model: Any) -> list[int]:
    """Return the rows that MixedLM.from_formula(missing="drop") removed, as far as they are known.

    It keeps no record of them. It does cut the table to the columns of its formulas, in sorted
    order, and then the gaps in an increasing integer index are the removed rows. Rows after the
    last complete one leave no gap.
    """
    frame = getattr(model.data, "frame", None)
    if type(model).__name__ != "MixedLM" or not isinstance(frame, pd.DataFrame):
        return []
    rows = frame.index
    is_cut = list(frame.columns) == sorted(map(str, frame.columns))
    if not (is_cut and rows.dtype.kind == "i" and rows.is_monotonic_increasing):
        return []
    if rows[-1] - rows[0] > 2 * len(rows):  # identifiers, not row numbers
        return []
    start = 0 if rows[0] < len(rows) else rows[0]
    return pd.RangeIndex(start, rows[-1]).difference(rows).tolist()
