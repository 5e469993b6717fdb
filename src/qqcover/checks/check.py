"""`qqcover.check`: the goodness-of-fit test of a model for a user's data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qqcover.checks.diagnosis import diagnose
from qqcover.checks.result import Check
from qqcover.checks.unused_dependence import add_unused_dependence
from qqcover.data.exclusion import drop_excluded_rows
from qqcover.data.from_statsmodels import (
    get_family_and_link,
    get_parameter_formulas,
    is_statsmodels,
    predict_means,
)
from qqcover.data.inputs import create_dataset
from qqcover.data.values import require_no_path
from qqcover.errors import InputError
from qqcover.options import Options
lazy from qqcover.checks.user_model import create_user_model, diagnose_user_model


def check(
    data: Any,
    formula: str | None = None,
    *,
    reference: Any = "normal",
    family: str = "gaussian",
    link: str | None = None,
    dispersion: str | None = None,
    zero_inflation: str | None = None,
    correlation: str | None = None,
    weights: Any = None,
    offset: Any = None,
    trials: Any = None,
    event: Any = None,
    censoring_limits: tuple[float | None, float | None] | None = None,
    time: Any = None,
    cluster: Any = None,
    coordinates: Any = None,
    exclude_rows: Any = None,
    fit: Callable[[Any], Any] | None = None,
    simulated: Any = None,
    aspects: str | Sequence[str] | None = None,
    resolution: float | None = None,
    residual: str | None = None,
    line: str | None = None,
    band: str = "calibrated",
    level: float = 0.95,
    draws: int | None = None,
    seed: int = 1,
    positions: str = "r",
    half_normal: bool = False,
) -> Check:
    """Test whether data are consistent with a model, at one type I error rate.

    This is a parametric bootstrap: responses are simulated from the fitted model, and each is
    rounded and refitted as the data were. All aspects that apply are tested simultaneously, so if
    the model is correct, the probability that any is flagged is 1 - `level`.

    Parameters
    ----------
    data : array-like, dict, table or statsmodels result
        A sample; a dict of samples, each with its own mean; a table to go with a `formula`; or a
        fitted result, which brings its own formula, family, link, weights and offset. Rows with a
        missing value are left out and named. For a file, pass what `read` returns.
    formula : str, optional
        Such as ``"log(y) ~ x + group"``, or ``"y ~ x + (1 + x | subject)"`` for a mixed model. It
        is evaluated as Python, so use only formulas that you trust.
    reference : str, dict or SciPy distribution, default "normal"
        The distribution of a sample, or of a linear model's errors, such as ``"gamma"``,
        ``"t(df=3)"`` or ``"weibull(loc=free)"``. Parameters that are not given are estimated, but
        a family that starts at 0 starts there unless its `loc` is ``free``. A frozen SciPy
        distribution keeps all its parameters.
    family : str, default "gaussian"
        Or "student_t", "poisson", "negative_binomial", "negative_binomial_1", "binomial",
        "gamma", "beta", "lognormal", "weibull", "beta_binomial", "zero_inflated_poisson" or
        "zero_inflated_negative_binomial".
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse"}, optional
        By default, the family's usual one.
    dispersion, zero_inflation : str, optional
        One-sided formulas, such as ``"~ dose"``: for the log of the scale of normal errors, or of
        another family's theta, shape, precision or dispersion; and for the logit of a count's
        probability of being a structural zero. A dict of samples has the factor ``group``.
    correlation : {"ar1"}, optional
        Normal errors that follow AR(1) along `time`, within any groups. They are fitted by REML,
        and the whitened residuals are tested.
    weights, offset, trials : str or array-like, optional
        A column's name, or one value for each row: inverse variances; a known part of the linear
        predictor, such as log exposure; and binomial totals.
    event : str or array-like, optional
        1 where the response was observed, and 0 where it is right-censored.
    censoring_limits : (lower, upper), optional
        A value at or beyond a limit is censored there. Either may be None. This and `event` are
        for the families "gaussian", "lognormal" and "weibull".
    time : str or array-like, optional
        The numbers or dates that order the rows, within groups if there are any. They may have
        gaps and repeats. A DatetimeIndex or PeriodIndex serves too. It adds "autocorrelation".
    cluster : str, array-like or False, optional
        The groups within which rows may be correlated. It adds "clustering". False declares the
        rows independent.
    coordinates : pair of str, or array-like of shape (n, 2), optional
        Positions in a plane, which may repeat. It adds "spatial".
    exclude_rows : label or list of labels, optional
        Rows to leave out, named as in `outside_rows`.
    fit : callable, optional
        Your own model. It takes a response, and returns its predictive distribution as a frozen
        SciPy distribution with parameters for each row. It is called for every simulation.
    simulated : array-like of shape (draws, n), optional
        Responses from your own model, such as posterior predictive draws. Nothing is refitted,
        so the check is conservative. An xarray is read by its dimension names.
    aspects : str or list of str, optional
        Which of "shape", "trend", "spread", "dispersion", "zeros" and "random_effects" to test.
        "trend" is nonlinearity, and "spread" is heteroscedasticity. By default, all that apply.
        Any band but "calibrated" tests only the shape.
    resolution : float, optional
        The step to which the response was rounded. By default it is found from the data, and 0
        says that they are exact.
    residual : str, optional
        The kind that the Q-Q plot shows. By default "studentized" for least squares, and
        "quantile" for a generalized linear model.
    line : str, optional
        The Q-Q plot's line, such as "quartile", "moments" or "robust". By default, the band's.
    band : str, default "calibrated"
        Or one in common use, which need not hold its level: "se", "bootstrap", "envelope",
        "beta", "ks", "ell" or "tail_sensitive".
    level : float, default 0.95
        The probability that data from the model are not rejected.
    draws : int, optional
        The number of simulations. By default from 1,000 to 100,000, as their cost allows.
    seed : int, default 1
        The seed of the simulations, so that a repeated call gives the same result.
    positions : {"r", "scipy", "statsmodels"}, default "r"
        Whose plotting positions to use.
    half_normal : bool, default False
        Test the shape on a model's absolute residuals.

    Returns
    -------
    Check
        Print it, or `plot` or `save` it.

    Raises
    ------
    InputError
        If the data or an option cannot be used. The message names the cause.

    See Also
    --------
    check_each : A separate check of each group.

    References
    ----------
    .. [1] A. C. Atkinson, "Two graphical displays for outlying and influential observations in
           regression", Biometrika 68, 13-20, 1981.
    .. [2] M. Myllymaki, T. Mrkvicka, P. Grabarnik, H. Seijo and U. Hahn, "Global envelope tests
           for spatial processes", J. R. Stat. Soc. B 79, 381-404, 2017.

    Examples
    --------
    >>> import numpy as np, qqcover
    >>> rng = np.random.default_rng(0)
    >>> heights = rng.normal(170, 7, 200).round()
    >>> result = qqcover.check(heights)
    >>> result.consistent, result.resolution
    (True, 1.0)

    A line through a parabola has normal-looking residuals, but they curve:

    >>> x = rng.uniform(-2, 2, 80)
    >>> result = qqcover.check({"x": x, "y": x + x**2 + rng.normal(size=80)}, "y ~ x")
    >>> result.consistent, result.aspects["aspect"][0]
    (False, 'trend')
    """
    require_no_path(data)
    options = Options(
        reference=reference,
        family=family,
        link=link,
        dispersion=dispersion,
        zero_inflation=zero_inflation,
        correlation=correlation,
        residual=residual,
        line=line,
        band=band,
        level=level,
        draws=draws,
        seed=seed,
        positions=positions,
        half_normal=half_normal,
        aspects=aspects,  # type: ignore[arg-type]
        resolution=resolution,
        censoring_limits=censoring_limits,
    )
    arguments = {"weights": weights, "offset": offset, "trials": trials, "event": event}
    arguments |= {"time": time, "cluster": cluster, "coordinates": coordinates}
    row_columns = {name: values for name, values in arguments.items() if values is not None}
    has_user_model = fit is not None or simulated is not None
    if exclude_rows is not None and (has_user_model or is_statsmodels(data)):
        raise InputError("exclude_rows does not apply to a fitted result or to your own model.")
    if has_user_model:
        dataset, model = create_user_model(data, formula, fit, simulated, row_columns, options)
        diagnosis = diagnose_user_model(dataset, model, options)
        return Check.from_diagnosis(add_unused_dependence(diagnosis, data, formula, row_columns))
    dataset = create_dataset(data, formula, row_columns, options.family, options.parameter_formulas)
    dataset = drop_excluded_rows(dataset, exclude_rows)
    means = None
    if is_statsmodels(data):
        family, link = get_family_and_link(data.model)
        if options.family not in (family, Options.family) or options.link not in (link, None):
            raise InputError("a fitted result brings its own family and link.")
        if options.correlation:
            raise InputError("a fitted result takes no correlation; pass data and a formula.")
        if options.censoring_limits:
            raise InputError("a fitted result takes no censoring_limits; pass data and a formula.")
        parameter_formulas: dict[str, Any] = get_parameter_formulas(data.model)
        options = replace(options, family=family, link=link, **parameter_formulas)
        means = predict_means(data)
    inputs = data, formula, row_columns
    diagnosis = add_unused_dependence(diagnose(dataset, options, means=means), *inputs)
    return Check.from_diagnosis(diagnosis, inputs)
