"""The posterior summary of a Bayesian Student-t regression on one dataset."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import gammainc, gammaincc, stdtrit
lazy from matplotlib.figure import Figure

from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.lines import POSITIONS
from qqcover.catalogue.models import INTERCEPT
from qqcover.checks.diagnosis import create_points_table
from qqcover.data.assembly import convert_to_regression
from qqcover.dataset import Dataset, Design
from qqcover.envelope.limits import Limits
from qqcover.envelope.local_level import compute_beta_limits, compute_local_level
from qqcover.errors import InputError
from qqcover.inference.posterior import (
    BayesianRegression,
    Priors,
    compute_gaussian_waic,
    compute_student_waic,
    sample_posterior,
)
from qqcover.inference.posterior.sampler import MAX_R_HAT, MIN_EFFECTIVE_SIZE
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.rank import find_independent_terms
from qqcover.report.posterior_summary import (
    PosteriorFindings,
    create_posterior_qq_data,
    format_posterior,
    format_posterior_notes,
)
from qqcover.report.serialization import to_json_value
lazy from qqcover.report.plots import posterior, qq, style

MAX_ROW_COUNT = 100_000
# A precision's variance scales as the data's unit to the power -4, and must not overflow.
MAX_MAGNITUDE = 1e60
PRIOR_CONFLICT_PROBABILITY = 1e-3  # a prior tail probability


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(PosteriorFindings):
    """The Bayesian fit of a regression with Student-t errors, from `Check.posterior`.

    Attributes
    ----------
    summary : DataFrame
        `mean`, `sd`, `median`, and the credible limits `low` and `high`. Its rows are the terms,
        then `precision` (1 / the errors' variance) and `df`.
    draws : DataFrame
        The posterior draws, with a column for each row of `summary`.
    points : DataFrame
        The Q-Q plot at the posterior medians: `row`, `theoretical`, `observed`, `lower`, `upper`
        and `outside`. Its band takes those medians as known, and so is conservative.
    waic, gaussian_waic : float
        The WAIC of this model and of the same model with normal errors. Lower predicts better.
    effective_draws : int
        The effective sample size of the parameter that mixed worst.
    r_hat : float
        The largest split R-hat. It is near 1 if the chains agree.
    priors : Priors
        The settings that were used, in the data's units.
    notes : list of str
        Warnings of prior-data conflict or poor mixing.
    level : float
        The level of the credible intervals and the band.
    n : int
        The number of rows.

    Examples
    --------
    >>> import numpy as np, qqcover
    >>> y = 5 + np.random.default_rng(0).standard_t(3, size=200)
    >>> posterior = qqcover.check(y, family="student_t", draws=99).posterior()
    >>> list(posterior.summary.index)
    ['Intercept', 'precision', 'df']
    >>> round(posterior.summary.loc["Intercept", "median"]), posterior.r_hat < 1.05
    (5, True)
    """

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values, with None for non-finite numbers."""
        *coefficients, precision, df = self.summary.to_dict("records")
        return to_json_value(
            {
                "n": self.n,
                "level": self.level,
                "coefficients": dict(zip(self.summary.index[:-2], coefficients, strict=True)),
                "precision": precision,
                "df": df,
                "waic": self.waic,
                "gaussian_waic": self.gaussian_waic,
                "effective_draws": self.effective_draws,
                "r_hat": self.r_hat,
                "points": self.points,
                "priors": asdict(self.priors),
                "notes": self.notes,
            }
        )

    def plot(self, view: str = "priors") -> Figure:
        """Plot each parameter's prior and posterior density.

        With `view` "qq" or "worm", plot the Q-Q plot at the posterior medians instead.
        """
        view = resolve_name("view", view, ("priors", "qq", "worm"))
        if view == "priors":
            return posterior.draw_posterior(
                self.summary, self.draws, self.priors, self.level, self.effective_draws
            )
        ax = qq.draw_qq(create_posterior_qq_data(self), detrended=view == "worm")
        return cast("Figure", ax.figure)

    def save(self, path: str | Path, view: str = "priors") -> None:
        """Write the plot as .png, .svg or .pdf."""
        style.save_figure(self.plot(view), path)

    def __repr__(self) -> str:
        return format_posterior(self)


def compute_posterior(
    dataset: Dataset, settings: Mapping[str, Any], level: float, seed: int
) -> Posterior:
    """Fit the posterior of `dataset`. `settings` maps fields of Priors to their values."""
    setting_names = [field.name for field in fields(Priors)]
    priors = Priors(
        **{resolve_name("prior", name, setting_names): value for name, value in settings.items()}
    )
    dataset = convert_to_regression(dataset)
    design, names = dataset.design, list(dataset.metadata.term_names)
    y = pd.Series(dataset.response[0] - design.offset, dataset.row_labels)
    return fit_posterior(design.terms[0], y, design.weights, names, priors, level, seed)


def fit_posterior(
    terms: Array,
    y: Array | pd.Series,
    weights: Array,
    names: list[str],
    priors: Priors,
    level: float = 0.95,
    seed: int = 0,
) -> Posterior:
    """Fit y = b @ terms + s T(df) / sqrt(weights), where `terms` has shape (k, n).

    The term named "Intercept" has a flat prior. The precision is 1 / variance at weight 1.
    """
    rows = pd.Series(y).index.to_flat_index()
    terms, y, weights = (np.array(values, np.float64, order="C") for values in (terms, y, weights))
    _validate_data(terms, y, weights)
    has_flat_prior = np.array([name == INTERCEPT for name in names])
    user_priors = priors
    priors = priors.resolve_defaults(
        replace(Design.from_terms(terms[None]), weights=weights), y, has_flat_prior
    )
    model = BayesianRegression(terms, y, weights, has_flat_prior, priors)
    rng = np.random.default_rng(seed)
    points, effective_size, r_hat = sample_posterior(model, rng)
    values = np.column_stack(
        [points.theta @ model.to_coefficients, np.exp(points.log_precision), points.df]
    )
    median, low, high = np.quantile(values, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0)
    moments = {"mean": values.mean(axis=0), "sd": values.std(axis=0, ddof=1)}
    labels = [*names, "precision", "df"]
    summary = pd.DataFrame(moments | {"median": median, "low": low, "high": high}, index=labels)
    scale = float(np.exp(np.median(points.log_scale)))
    notes = _find_prior_conflicts(summary.iloc[:-2][~has_flat_prior], scale, user_priors)
    if effective_size < MIN_EFFECTIVE_SIZE or r_hat > MAX_R_HAT:
        notes.append(Note("poor_mixing", frozendict(effective_size=effective_size, r_hat=r_hat)))
    residuals = (y - median[:-2] @ terms) * np.sqrt(weights) / scale
    return Posterior(
        summary=summary,
        draws=pd.DataFrame(values, columns=labels),
        points=_compute_qq_points(residuals, rows, median[-1], level),
        r_hat=r_hat,
        waic=compute_student_waic(model, points, rng),
        gaussian_waic=compute_gaussian_waic(model, rng),
        effective_draws=round(effective_size),
        notes=format_posterior_notes(notes),
        priors=priors,
        level=float(level),
        n=model.n,
    )


def _compute_qq_points(residuals: Array, rows: pd.Index, df: float, level: float) -> pd.DataFrame:
    """Return the Q-Q points of `residuals` against t(`df`), with an equal local levels band."""
    n = len(residuals)
    order = np.argsort(residuals, kind="stable")
    limits = Limits(*stdtrit(df, compute_beta_limits(n, compute_local_level(n, 1 - level))))
    return create_points_table(
        rows[order], stdtrit(df, POSITIONS["r"].load()(n)), residuals[order], limits
    )


def _validate_data(terms: Array, y: Array, weights: Array) -> None:
    """Raise InputError unless `terms`, (k, n), `y` and `weights`, (n,), can be sampled."""
    k, n = terms.shape
    if k == 0:
        raise InputError("the Bayesian fit needs at least one term, such as an intercept.")
    if not k + 2 <= n <= MAX_ROW_COUNT:
        raise InputError(f"this Bayesian fit needs {k + 2} to {MAX_ROW_COUNT:,} rows, not {n:,}.")
    if not (all(np.isfinite(v).all() for v in (terms, y, weights)) and weights.min() > 0):
        raise InputError("the Bayesian fit needs finite values and weights above 0.")
    columns = np.vstack([terms, y]) * np.sqrt(weights)
    magnitudes = np.abs(columns).max(axis=1)
    if magnitudes.min() < 1 / MAX_MAGNITUDE or magnitudes.max() > MAX_MAGNITUDE:
        raise InputError(
            f"the response and each term must have a maximum absolute value "
            f"between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}."
        )
    if len(find_independent_terms(terms, weights)) < k:
        raise InputError("the terms are collinear: leave one out.")


def _find_prior_conflicts(slopes: pd.DataFrame, scale: float, priors: Priors) -> list[Note]:
    """Return a note for each user-specified, unit-dependent prior that dominates the data."""
    notes = []
    if priors.slope_variance is not None:
        sd = np.sqrt(priors.slope_variance)
        is_prior_dominated = (abs(slopes["mean"] - priors.slope_mean) > 3 * sd) | (
            slopes["sd"] > sd / 2
        )
        if is_prior_dominated.any():
            term_names = tuple(slopes.index[is_prior_dominated])
            notes.append(Note("slope_prior_conflict", frozendict(term_names=term_names)))
    if priors.precision_rate is None:
        return notes
    shape = priors.precision_shape
    scaled_rate = priors.precision_rate / scale**2
    # For shape <= 1 the density does not vanish at 0, so the prior does not penalize large errors.
    if gammaincc(shape, scaled_rate) < PRIOR_CONFLICT_PROBABILITY or (
        shape > 1 and gammainc(shape, scaled_rate) < PRIOR_CONFLICT_PROBABILITY
    ):
        values = frozendict(scale=scale, suitable_rate=shape * scale**2)
        notes.append(Note("precision_prior_conflict", values))
    return notes
