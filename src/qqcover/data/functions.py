"""The functions and constants that a formula may use: formulaic's, and R's most common ones."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS
lazy from scipy.interpolate import BSpline

from qqcover.catalogue.models import INTERCEPT
from qqcover.data.assembly import MAX_TERMS
from qqcover.data.factors import create_factor, cut, paste, relevel, set_contrasts


def convert_to_logical(values: Any) -> Any:
    """Return `values` as a nullable boolean Series, true where nonzero. A scalar gives a bool."""
    if np.ndim(values) == 0:
        return bool(values)
    column = pd.Series(values)
    if column.dtype.kind not in "biuf":
        raise ValueError("a condition must be true or false, as in g == 'a'.")
    return (column != 0).astype("boolean").mask(column.isna())


def _select_by_condition(test: Any, yes: Any, no: Any) -> pd.Series:
    """Implement R's ifelse(), which is missing where `test` is."""
    test = convert_to_logical(test)
    yes, no = (pd.Series(branch, test.index).astype(object) for branch in (yes, no))
    result = yes.where(test.to_numpy(bool, na_value=False), no).mask(test.isna())
    match pd.api.types.infer_dtype(result):
        case "boolean":
            return result.astype("boolean")
        case "string":
            return result
    return result.fillna(np.nan).infer_objects()


def _convert_to_numeric(x: Any) -> Any:
    """Implement R's as.numeric(): a factor gives its codes from 1, and text is parsed."""
    if not isinstance(x, pd.Series):
        return np.asarray(x, float)
    if isinstance(x.dtype, pd.CategoricalDtype):
        return (x.cat.codes + 1.0).mask(x.isna())
    return pd.to_numeric(x).astype(float)


def _concatenate(*parts: Any) -> list[Any]:
    """Implement R's c()."""
    return [item for part in parts for item in (part if np.ndim(part) else [part])]


def _create_reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that it skips missing values, as with R's na.rm = TRUE."""

    def reduce_column(x: Any, *, na_rm: bool = True) -> Any:
        return function(pd.Series(x).dropna().to_numpy(float))

    return reduce_column


def _compute_quantile(
    x: pd.Series, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True
) -> Any:
    return np.nanquantile(x, probs)


def _scale(x: Any, center: Any = True, scale: Any = True, ddof: float = 1) -> pd.Series:
    """Implement R's scale(), where `center` and `scale` are flags or numbers."""
    x = pd.Series(x)
    x = x - (x.mean() if center is True else center)
    if scale is True:
        return x / np.sqrt((x**2).sum() / (x.count() - ddof))
    return x if scale is False else x / scale


def _compute_polynomial(x: Any, degree: Any = 1, raw: bool = False) -> Any:
    """Implement R's poly() for one variable."""
    if np.ndim(degree) or np.ndim(raw):
        raise ValueError("poly takes one variable. For two, write poly(x, 2) * poly(z, 2).")
    if not raw and degree >= (distinct_count := len(np.unique(x))):
        raise ValueError(f"the degree must be less than the {distinct_count} distinct values.")
    return TRANSFORMS["poly"](x, degree, raw)


def _compute_b_spline(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    **options: Any,
) -> Any:
    """Call formulaic's bs(), accepting R's names for its arguments too."""
    if Boundary_knots is not None:
        options |= {"lower_bound": min(Boundary_knots), "upper_bound": max(Boundary_knots)}
    if knots is not None:
        df, knots = None, sorted(_concatenate(knots))
    return TRANSFORMS["bs"](x, df, knots, degree, **{"include_intercept": intercept} | options)


def _compute_natural_spline(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> Any:
    """Implement R's ns(): cubic B-splines that are linear beyond the boundary knots."""
    lower, upper = (x.min(), x.max()) if Boundary_knots is None else sorted(Boundary_knots)
    if knots is None:
        probabilities = np.linspace(0, 1, max((df or 1) - intercept, 1) + 1)[1:-1]
        knots = np.quantile(x[(lower <= x) & (x <= upper)], probabilities)
    knots = sorted(_concatenate(knots))
    if not all(lower < knot < upper for knot in knots):
        raise ValueError("a knot is not inside the range of the values. Lower df, or give knots.")
    coefficients = np.eye(len(knots) + 4)[:, 0 if intercept else 1 :]
    splines = BSpline([lower] * 4 + knots + [upper] * 4, coefficients, 3)
    clipped = np.clip(x, lower, upper)
    basis = splines(clipped) + (x - clipped)[:, None] * splines(clipped, 1)
    null_space = np.linalg.qr(splines([lower, upper], 2).T, mode="complete").Q[:, 2:]
    return dict(enumerate((basis @ null_space).T, start=1))


def _create_basis_function(transform: Callable[..., Any]) -> Callable[..., pd.DataFrame]:
    """Wrap a polynomial or spline so that it skips missing values and has a bounded size."""

    def compute_basis(x: Any, *arguments: Any, **options: Any) -> pd.DataFrame:
        sizes = *arguments[:1], options.get("df"), options.get("degree")
        if any(isinstance(size, int | float) and size > MAX_TERMS for size in sizes):
            raise ValueError(f"a model may have {MAX_TERMS:,} coefficients.")
        x = np.asarray(x, float)
        rows = np.flatnonzero(~np.isnan(x))
        if np.isinf(x).any():
            raise ValueError("its argument is infinite in some rows.")
        basis = transform(x[rows], *arguments, **options)
        return convert_to_frame(basis).set_axis(rows).reindex(range(len(x)))

    return compute_basis


def convert_to_frame(basis: Any) -> pd.DataFrame:
    """Return a matrix, or a dict of columns, as a DataFrame with formulaic's column names."""
    if isinstance(basis, dict):
        return pd.DataFrame({k: v for k, v in basis.items() if not str(k).startswith("__")})
    names = basis.__formulaic_metadata__.column_names if isinstance(basis, FactorValues) else None
    return pd.DataFrame(np.asarray(basis, float), columns=names)


def _compute_log(x: Any, base: float = math.e) -> Any:
    return np.log(x) / np.log(base)


CONSTANTS = frozendict(
    TRUE=True, FALSE=False, T=True, F=False, NA=np.nan, NULL=None, Inf=np.inf, pi=np.pi
)
# Names that are values without being columns, as in np.pi and C(g, Sum).
NAMESPACES = frozendict(
    {
        name: TRANSFORMS[name]
        for name in ("np", "contr", "Treatment", "Poly", "Sum", "Helmert", "Diff")
    }
)
# These take numbers, and return NaN for a finite argument only if it is outside their domain.
ELEMENTWISE_FUNCTIONS: frozendict[str, Any] = frozendict(
    {
        name: getattr(np, name)
        for name in (
            "sqrt", "abs", "sign", "exp", "exp2", "expm1", "log2", "log10", "log1p", "floor",
            "trunc", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh",
            "acosh", "atanh",
        )
    },
    log=_compute_log,
    exp10=lambda x: 10.0**x,
    ceiling=np.ceil,
    round=lambda x, digits=0: np.round(x, digits),
    pmin=lambda *columns: reduce(np.minimum, columns),
    pmax=lambda *columns: reduce(np.maximum, columns),
    qlogis=lambda p: np.log(p / (1 - p)),
    plogis=lambda x: 1 / (1 + np.exp(-x)),
    offset=lambda x: x,
)  # fmt: skip
# These take numbers, so dates and logical values are converted first.
NUMERIC_FUNCTIONS: frozendict[str, Any] = ELEMENTWISE_FUNCTIONS | {
    **{name: _create_basis_function(TRANSFORMS[name]) for name in ("cr", "cs", "cc")},
    **{
        name: _create_reduction(getattr(np, name))
        for name in ("mean", "median", "min", "max", "sum")
    },
    "sd": _create_reduction(partial(np.std, ddof=1)),
    "var": _create_reduction(partial(np.var, ddof=1)),
    "quantile": _compute_quantile,
    "poly": _create_basis_function(_compute_polynomial),
    "bs": _create_basis_function(_compute_b_spline),
    "ns": _create_basis_function(_compute_natural_spline),
    "scale": _scale,
    "center": partial(_scale, scale=False),
    "standardize": lambda x, center=True, rescale=True, ddof=0: _scale(x, center, rescale, ddof),
    "cumsum": lambda x: np.cumsum(np.asarray(x)),
    "rank": lambda x: pd.Series(x).rank(na_option="bottom"),
    "cut": cut,
    "cbind": lambda *columns: np.column_stack(columns),
}
# These parse text and take the codes of a factor, besides taking numbers.
CONVERSION_FUNCTIONS = frozendict(
    {
        "as.numeric": _convert_to_numeric,
        "as.double": _convert_to_numeric,
        "as.integer": lambda x: np.trunc(_convert_to_numeric(x)),
    }
)
# A column that is the first argument of one of these is read as labels.
FACTOR_FUNCTIONS: frozendict[str, Any] = frozendict(
    {
        "C": set_contrasts,
        "factor": create_factor,
        "as.factor": create_factor,
        "ordered": partial(create_factor, ordered=True),
        "as.ordered": partial(create_factor, ordered=True),
        "as.character": paste,
        "relevel": relevel,
        "droplevels": create_factor,
    }
)
FUNCTIONS: frozendict[str, Any] = frozendict(
    {
        **NUMERIC_FUNCTIONS,
        **CONVERSION_FUNCTIONS,
        **FACTOR_FUNCTIONS,
        "I": lambda x: x,
        "c": _concatenate,
        "ifelse": _select_by_condition,
        "isin": lambda x, table: pd.Series(x).isin(_concatenate(table)),
        "is.na": pd.isna,
        "as.logical": convert_to_logical,
        "as.Date": lambda x: x.dt.floor("D") if isinstance(x, pd.Series) else pd.Timestamp(x),
        "interaction": partial(paste, sep="."),
        "paste": paste,
        "lag": lambda x, offset=1: pd.Series(x).shift(offset),
        "lead": lambda x, offset=1: pd.Series(x).shift(-offset),
        "hashed": TRANSFORMS["hashed"],
    }
)
RESERVED_NAMES = frozenset({*FUNCTIONS, *CONSTANTS, *NAMESPACES, INTERCEPT})
