"""`Check`, the result of `qqcover.check`, and the entry points of the analyses that follow it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from qqcover.catalogue.bands import BANDS, PLOT_VIEWS
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.lines import LINES
from qqcover.checks.coefficients import compute_interval_table, compute_test_table
from qqcover.checks.diagnosis import Diagnosis, diagnose
from qqcover.distributions.reference import as_reference
from qqcover.errors import InputError
from qqcover.report.check_plots import create_qq_plot_data, draw_all_aspects, draw_lines_and_bands
from qqcover.report.check_summary import DefaultIntervals, format_summary, format_summary_html
from qqcover.report.plots.qq_data import QQPlotData
from qqcover.report.serialization import to_json_value
lazy from qqcover.checks.advice.call import CheckCall, create_model_frame
lazy from qqcover.checks.advice.coverage import estimate_check_coverage
lazy from qqcover.checks.advice.search import suggest
lazy from qqcover.checks.posterior import Posterior, compute_posterior
lazy from qqcover.checks.power.analysis import PowerAnalysis
lazy from qqcover.checks.power.config import Numbers
lazy from qqcover.models.student_t import StudentTModel
lazy from qqcover.report.plots.qq import draw_qq
lazy from qqcover.report.plots.style import save_figure
lazy from qqcover.report.power_table import PowerTable

# The data, the formula, and the weights, offset and trials, as the user gave them.
type Arguments = tuple[Any, str | None, Any]

DEFAULT_COMPARISON = "quartile", "robust", "se", "bootstrap", "calibrated"
JSON_ATTRIBUTES = (
    "n", "consistent", "p_value", "aspects", "outside", "outside_rows", "dropped_rows",
    "intercept", "slope", "coefficients", "parameters", "log_likelihood", "aic", "resolution",
    "simulations", "failed_simulations", "other_verdicts", "random_effects", "notes",
)  # fmt: skip
JSON_OPTIONS = "band", "level", "seed", "family"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check(Diagnosis):
    """The answer of `qqcover.check`. Print it to read it.

    Attributes
    ----------
    consistent : bool
        Whether `p_value` is above 1 - level.
    p_value : float
        The p-value of the simultaneous test of all aspects: the smallest 1 - level at which
        anything is outside in any panel. For a band other than "calibrated", it is the probability
        of at least as many points outside.
    aspects : DataFrame
        One row for each `aspect` that was tested, the likeliest cause first: its `p_value`,
        adjusted for the others; whether it is `flagged`; `where` it departs most; the `size` of
        that departure, by what `measure`; and the `finding` in words.
    points : DataFrame
        The Q-Q plot's points, sorted: `row`, `theoretical`, `observed`, `lower`, `upper` and
        `outside`, with `group` for samples side by side.
    outside : int
        The number of points that are strictly outside the band.
    outside_rows : list
        Their rows: index labels for pandas input, and otherwise positions from 0.
    intercept, slope : float
        The Q-Q plot's line.
    departure : Departure
        How the points depart from it, in words and numbers.
    n : int
        The rows that were used.
    dropped_rows, dropped : list
        The rows that were left out; those rows with their reasons.
    coefficients, parameters : dict
        A model's estimates by term; its other estimates, such as a scale or a shape.
    log_likelihood, aic : float
        NaN if the model has no likelihood. A linear mixed model is fitted by REML.
    random_effects : DataFrame
        For a mixed model, the points of each `effect`'s Q-Q plot: the `group`, its normal
        `quantile`, its `standardized` prediction, `lower`, `upper` and `outside`.
    resolution : float
        The step of rounding that was allowed for, or 0. Where the rounding is uneven, it is the
        step of a grid that holds all the values, or 0 if there is none.
    simulations, failed_simulations : int
        The numbers of parametric bootstrap datasets, and of those that could not be refitted and
        are left out of the band.
    other_verdicts : float or None
        Where the residuals of counts are randomized, as when their shape is tested alone, the
        fraction of other randomizations that give the opposite result.
    notes : list of str
        Anything else that bears on the answer.

    Examples
    --------
    >>> import qqcover
    >>> result = qqcover.check([9.8, 10.3, 9.1, 10.9, 10.1, 9.6, 10.5, 9.9, 25.0])
    >>> result.consistent, result.outside_rows, result.departure.shape
    (False, [8], ['a single outlier'])
    """

    arguments: Arguments = None, None, None  # `suggest` starts from these.

    @classmethod
    def from_diagnosis(
        cls, diagnosis: Diagnosis, arguments: Arguments = (None, None, None)
    ) -> Check:
        """Return the result with the fields of `diagnosis`, of a call with `arguments`."""
        return cls(**vars(diagnosis), arguments=arguments)

    def __repr__(self) -> str:
        return format_summary(self, self._default_intervals)

    def _repr_html_(self) -> str:
        return format_summary_html(self, self._default_intervals)

    @cached_property
    def _default_intervals(self) -> DefaultIntervals:
        """The table that the answer shows. It is computed on first use."""
        try:
            return self.compute_intervals() if self.coefficients else None
        except InputError as error:
            return error.with_traceback(None)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values.

        Returns
        -------
        dict
            The attributes, the main options, the default `intervals` and the `summary` in words.
            None stands for a number that is not finite.

        Examples
        --------
        >>> import qqcover
        >>> qqcover.check([1.2, 3.4, 2.2, 2.9, 1.8]).to_dict()["n"]
        5
        """
        intervals = self._default_intervals
        return to_json_value(
            {name: getattr(self, name) for name in JSON_ATTRIBUTES}
            | {name: getattr(self.options, name) for name in JSON_OPTIONS}
            | {
                "link": self.procedure.model.link.name,
                "line": self.procedure.line,
                "residual": self.procedure.qq.residual if self.is_regression else None,
                "reference": as_reference(self.options.reference).describe(self.parameters),
                "departure": asdict(self.departure),
                "dropped": [dropped._asdict() for dropped in self.dropped],
                "intervals": intervals if isinstance(intervals, pd.DataFrame) else None,
                "summary": repr(self),
                "points": self.points,
            }
        )

    def compute_intervals(self, method: str | None = None) -> pd.DataFrame:
        """Compute each coefficient's confidence interval at the check's `level`, and test it.

        Parameters
        ----------
        method : str, optional
            "usual", "hc3", "bell_mccaffrey", "wild_bootstrap", "satterthwaite",
            "parametric_bootstrap", or the default "recommended", which follows from the design and
            the family, and allows for an unused id or time column with strong dependence.

        Returns
        -------
        DataFrame
            For each `term` (of a plain sample, the mean): the `estimate`, its `se` and `df`, the
            limits `low` and `high`, the `p_value` of 0, and the `method` that was used. Limits are
            infinite where the data cannot bound a coefficient, as under separation.

        Raises
        ------
        InputError
            If the method does not apply to the model.

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0], "g": list("aaabbb")}
        >>> qqcover.check(data, "y ~ g").compute_intervals("usual")["df"].tolist()
        [4.0, 4.0]
        """
        return compute_interval_table(self, method)

    def test_terms(self, method: str | None = None) -> pd.DataFrame:
        """Test each whole term, such as a factor, after all terms that do not contain it (type II).

        Parameters
        ----------
        method : str, optional
            As for `compute_intervals`.

        Returns
        -------
        DataFrame
            For each `term` but the intercept: its number of coefficients `df`, the
            `denominator_df`, the F `statistic`, the `p_value`, and the `method` that was used. They
            are NaN where the data cannot support a test.

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0], "g": list("aabbcc")}
        >>> qqcover.check(data, "y ~ g").test_terms()[["term", "df"]].values.tolist()
        [['g', 2]]
        """
        return compute_test_table(self, method)

    def plot(self, ax: Axes | None = None, view: str = "qq", band: bool = True) -> Axes:
        """Draw the Q-Q plot.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, those of a new figure.
        view : {"qq", "worm", "half_normal"}
            "worm" subtracts the line, and "half_normal" shows a model's absolute residuals with a
            band of their own. No view changes the result.
        band : bool
            Whether to draw the band.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> import qqcover
        >>> qqcover.check([1.2, 3.4, 2.2, 2.9, 1.8]).plot().get_xlabel()
        'Normal quantiles'
        """
        view = resolve_name("view", view, PLOT_VIEWS)
        return draw_qq(self.create_plot_data(view), ax, detrended=view == "worm", band=band)

    def figure(self, view: str = "qq", band: bool = True) -> Figure:
        """Draw every aspect that was tested, each in a panel with its band.

        Something is outside in some panel exactly when the data are flagged.

        Parameters
        ----------
        view : {"qq", "worm", "half_normal"}
            The last two are views of the Q-Q plot, as for `plot`, and are drawn alone.
        band : bool
            Whether to draw the bands.

        Returns
        -------
        matplotlib Figure

        Examples
        --------
        >>> import qqcover
        >>> groups = {"a": [1.2, 3.4, 2.2, 2.9], "b": [4.1, 2.8, 3.3, 5.0]}
        >>> len(qqcover.check(groups).figure().axes)  # the shape, and the spread
        2
        """
        view = resolve_name("view", view, PLOT_VIEWS)
        if (self.is_regression or self.fitted.design.has_dependence_columns) and view == "qq":
            return draw_all_aspects(self, band)
        return self.plot(view=view, band=band).figure  # type: ignore[return-value]

    def save(self, path: str | Path, view: str = "qq", band: bool = True) -> None:
        """Save `figure`: the Q-Q plot of a sample, or all the panels of a model.

        Parameters
        ----------
        path : str or Path
            Its name ends in .png, .svg or .pdf.
        view, band
            As for `figure`.

        Examples
        --------
        >>> import tempfile, qqcover
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     qqcover.check([1.2, 3.4, 2.2, 2.9, 1.8]).save(f"{directory}/qq.png")
        """
        save_figure(self.figure(view, band), path)

    def compare(self, *names: str, ax: Axes | None = None, view: str = "qq") -> Axes:
        """Overlay several lines and bands on the Q-Q plot, each testing the shape alone.

        Parameters
        ----------
        *names : str
            Lines and bands, as ``qqcover list`` names them, or a band on a line, as "se:robust".
        ax, view
            As for `plot`.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> import qqcover
        >>> ax = qqcover.check([1.2, 3.4, 2.2, 2.9, 1.8]).compare("se", "robust")
        >>> len(ax.get_legend().texts)
        2
        """
        view = resolve_name("view", view, PLOT_VIEWS)
        check = self._recheck_for_view(view)
        line_checks = []
        band_checks = {}
        for name in names or DEFAULT_COMPARISON:
            method, _, line = name.partition(":")
            method = resolve_name("line or band", method, [*BANDS, *LINES])
            if method in LINES:
                line_checks.append(check._recheck_shape(band="se", line=method, draws=None))
                continue
            draws = check.options.draws if BANDS[method].simulated else None
            band_checks[name] = check._recheck_shape(band=method, line=line or None, draws=draws)
        return draw_lines_and_bands(check, line_checks, band_checks, ax, detrended=view == "worm")

    def suggest(self) -> pd.DataFrame:
        """Search for a model that passes, step by step, starting from the likeliest cause.

        The steps add an interaction, a square, a spline, a random intercept or slope, or a model
        of the dispersion or correlation; transform the response or a predictor; change the family,
        link or reference; or leave out influential rows.

        Returns
        -------
        DataFrame
            The models that pass, or else the best that fail and your own, the best first: the
            `remedy` in words; its `aic`, for the response as you gave it, and NaN where no
            comparison is fair; its check's `p_value`; the `call` that repeats that check, with
            ``data`` for what you passed; the arguments that it `changes`; whether it `passes`; the
            aspects that are still `flagged`; and a `note`.

        Examples
        --------
        >>> import numpy as np, qqcover
        >>> rng = np.random.default_rng(0)
        >>> x = rng.uniform(0, 3, 80)
        >>> data = {"x": x, "y": np.exp(x + rng.normal(0, 0.7, 80))}
        >>> remedies = qqcover.check(data, "y ~ x", draws=500).suggest().set_index("remedy")
        >>> print(remedies.loc["the log of the response", "call"])
        qqcover.check(data, 'log(y) ~ x', draws=500)
        """
        return suggest(self, CheckCall(*self.arguments, self.options))

    def coverage(self) -> pd.DataFrame:
        """Estimate the coverage of each interval method, with these errors and this design.

        The intervals are at the check's `level`. The model's mean is taken to be right, so correct
        nonlinearity first. Rows are correlated as the residuals are: along `cluster` and `time`,
        and along any column in which the check found dependence.

        Returns
        -------
        DataFrame
            For each `term` (of a plain sample, the mean) and `interval` method: its `coverage`,
            with the Monte Carlo standard error `mcse`; for a method that trusts the model, the
            range `low` to `high` that the data allow; and whether it is the method to `report`.

        Raises
        ------
        InputError
            For your own model, `coordinates`, an infinite coefficient, or too few rows.

        Examples
        --------
        >>> import numpy as np, qqcover
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=200)
        >>> result = qqcover.check({"x": x, "y": x + np.exp(x) * rng.normal(size=200)}, "y ~ x")
        >>> table = result.coverage().set_index(["term", "interval"])
        >>> table.loc["x"].loc[["usual", "hc3"], "coverage"].gt(0.9).tolist()
        [False, True]
        """
        return estimate_check_coverage(self)

    def simulate_power(
        self,
        term: str,
        effect: Numbers = None,
        n: Numbers = None,
        groups: Mapping[str, Numbers] | None = None,
        method: str | None = None,
        replicates: int = 1000,
    ) -> PowerTable:
        """Simulate the power of a term's test in a new study, with this fit as its pilot.

        Parameters
        ----------
        term : str
            A coefficient, or a whole factor or interaction.
        effect : float or list of float, optional
            The true coefficient, on the link's scale; by default, its estimate. For a term with
            several, it is the range of them and 0, and they keep the pilot's proportions.
        n : int or list of int, optional
            The number of rows in all. By default it is the pilot's, or follows from `groups`.
        groups : dict, optional
            The number of groups, or a list of them, for any random factor or the `cluster`.
        method : str, optional
            As for `compute_intervals`.
        replicates : int, default 1000
            The number of datasets at each size and effect.

        Returns
        -------
        DataFrame
            For each `n`, number of groups and `effect`: the `power` and its `mcse`; the `size`,
            which is the rejection rate at an effect of 0; and the number of `failures` to fit or
            test, which do not reject. Its `figure()` and `save(path)` draw the curve.

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0, 2.5, 3.1], "g": list("aaaabbbb")}
        >>> table = qqcover.check(data, "y ~ g").simulate_power("g", effect=1, n=[10, 80])
        >>> table["power"].gt(0.8).tolist()
        [False, True]
        """
        return self._create_power_analysis(term, method, replicates).simulate_power(
            effect, n, groups
        )

    def solve_sample_size(
        self,
        term: str,
        power: float = 0.8,
        effect: Numbers = None,
        grouping: str | None = None,
        method: str | None = None,
        replicates: int = 2000,
    ) -> PowerTable:
        """Find the number of rows, or of groups, at which a term's test has a given power.

        Parameters
        ----------
        term, effect, method, replicates
            As for `simulate_power`.
        power : float, default 0.8
        grouping : str, optional
            The random factor or `cluster` whose groups are counted. By default rows are, in the
            pilot's groups.

        Returns
        -------
        DataFrame
            For each `effect`: the `solution` and its `mcse`, and there the rows `n`, the `size`
            and the `failures`. Unless `status` is "solved" they are NaN. Its `figure()` and
            `save(path)` draw the points that were searched.

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0, 2.5, 3.1], "g": list("aaaabbbb")}
        >>> table = qqcover.check(data, "y ~ g").solve_sample_size("g", effect=1)
        >>> table["solution"].between(25, 35).item()
        True
        """
        analysis = self._create_power_analysis(term, method, replicates)
        return analysis.solve_sample_size(power, effect, grouping)

    def to_config(
        self,
        term: str | None = None,
        effect: Numbers = None,
        n: Numbers = None,
        groups: Mapping[str, Numbers] | None = None,
        method: str | None = None,
        replicates: int = 1000,
        path: str | Path | None = None,
    ) -> dict[str, Any]:
        """Return the study behind `simulate_power`, to edit and pass to `qqcover.run`.

        Parameters
        ----------
        term, effect, n, groups, method, replicates
            As for `simulate_power`. The default `term` is the model's last.
        path : str or Path, optional
            A new YAML file to save it in. A script and a pickle of the fit are saved beside it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0, 2.5, 3.1], "g": list("aaaabbbb")}
        >>> qqcover.check(data, "y ~ g").to_config(effect=1)["distributions"]["pilot"]["effect"]
        [0.0, 1.0]
        """
        analysis = self._create_power_analysis(term, method, replicates)
        return analysis.create_config(effect, n, groups, path)

    def model_frame(self) -> pd.DataFrame:
        """Return the model's data as one table, which `suggest` names instead of a fitted result.

        Returns
        -------
        DataFrame
            The response, the coded terms, any grouping, and any weights, offset and trials.

        Examples
        --------
        >>> import qqcover
        >>> data = {"y": [1.2, 3.4, 2.2, 2.9, 1.8, 4.0], "g": list("aaabbb")}
        >>> qqcover.check(data, "y ~ g").model_frame().columns.tolist()
        ['y', 'g[T.b]']
        """
        return create_model_frame(self.dataset)[0]

    def posterior(self, **priors: float) -> Posterior:
        """Sample the posterior distribution of a Student-t regression.

        Parameters
        ----------
        **priors : float
            Any of `slope_mean` and `slope_variance` (normal), `precision_shape` and
            `precision_rate` (gamma), and `df_shape` and `df_rate` (gamma, for df - 2). They are in
            the data's units. Those not given follow the data's scale.

        Returns
        -------
        Posterior

        Examples
        --------
        >>> import numpy as np, qqcover
        >>> y = np.random.default_rng(1).standard_t(3, 30)
        >>> qqcover.check(y, family="student_t", draws=200).posterior().summary.index.tolist()
        ['Intercept', 'precision', 'df']
        """
        if type(self.procedure.model) is not StudentTModel:
            raise InputError("the Bayesian fit is for family='student_t'.")
        return compute_posterior(self.dataset, priors, self.options.level, self.options.seed)

    def create_plot_data(self, view: str = "qq") -> QQPlotData:
        """Return the points, limits and labels of the Q-Q plot in `view`."""
        check = self._recheck_for_view(view)
        return create_qq_plot_data(check, shows_result=check is self)

    def _create_power_analysis(
        self, term: str | None, method: str | None, replicates: int
    ) -> PowerAnalysis:
        """Return the analysis of the test of `term` by `method`, with `replicates` datasets."""
        cluster = (self.arguments[2] or {}).get("cluster")
        return PowerAnalysis.from_check(self, term, cluster, method, replicates)

    def _recheck_for_view(self, view: str) -> Check:
        """Return a check of the absolute residuals if `view` needs one, and otherwise this one."""
        if view == "half_normal" and not self.options.half_normal:
            return self._recheck_shape(half_normal=True)
        return self

    def _recheck_shape(self, **changes: Any) -> Check:
        """Return a check of the shape alone, with `changes` to the options."""
        options = replace(self.options, aspects="shape", **changes)  # type: ignore[arg-type]
        return Check.from_diagnosis(diagnose(self.dataset, options, self.user_model))
