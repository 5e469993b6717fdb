"""The Bayesian fit of a Student-t regression, as data and as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from qqcover.errors import format_truncated_list, make_printable
from qqcover.inference.posterior import Priors
from qqcover.notes import Note
from qqcover.report.plots.qq_data import QQPlotData

MAX_PRINTED_VARIANCES = 4
MIN_WAIC_DIFFERENCE = 4  # a smaller difference is reported as inconclusive

# Maps each `Note.kind` to a function that takes `Note.values` as keywords and returns its text.
POSTERIOR_NOTE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    poor_mixing=lambda effective_size, r_hat: (
        f"the sampler reached only {effective_size:.0f} effective draws, "
        f"with R-hat {r_hat:.2f}, so the estimates are imprecise. "
        "Compare another seed, or use fewer terms."
    ),
    slope_prior_conflict=lambda term_names: (
        f"the prior strongly affects {', '.join(map(repr, term_names))}. "
        "Unless that is intended, raise slope_variance or leave it out."
    ),
    precision_prior_conflict=lambda scale, suitable_rate: (
        f"the prior on the precision does not suit errors of scale {scale:.2g}, and distorts "
        "precision, df and WAIC. Unless that is intended, leave precision_rate out, or set it "
        f"near {suitable_rate:.1g}."
    ),
)


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorFindings:
    """The posterior draws and their summaries. `qqcover.Posterior` documents the attributes."""

    summary: pd.DataFrame
    draws: pd.DataFrame
    points: pd.DataFrame
    waic: float
    gaussian_waic: float
    effective_draws: int
    r_hat: float
    notes: list[str]
    priors: Priors
    level: float
    n: int


def format_posterior_notes(notes: Sequence[Note]) -> list[str]:
    """Return the text of each of `notes`."""
    return [POSTERIOR_NOTE_FORMATTERS[note.kind](**note.values) for note in notes]


def create_posterior_qq_data(result: PosteriorFindings) -> QQPlotData:
    """Return the Q-Q plot of `result` at its posterior medians."""
    points = result.points
    return QQPlotData(
        theoretical=points["theoretical"].to_numpy(),
        observed=points["observed"].to_numpy(),
        lower=points["lower"].to_numpy(),
        upper=points["upper"].to_numpy(),
        intercept=0.0,
        slope=1.0,
        get_row_name=lambda rank: str(points["row"].iloc[rank]),
        title=f"At the posterior medians: {points['outside'].sum():,} of {result.n:,} outside",
        band_name=f"{100 * result.level:g}% band, taking the medians as known",
        line_name="y = x",
        x_name=f"t (df = {result.summary['median'].iloc[-1]:.3g}) quantiles",
        y_name="Scaled residuals",
    )


def format_posterior(result: PosteriorFindings) -> str:
    """Return the summary table of `result`, with its WAIC, convergence, priors and notes."""
    waic_difference = result.gaussian_waic - result.waic
    conclusion = f"{'Student-t' if waic_difference > 0 else 'normal'} errors predict better"
    if abs(waic_difference) < MIN_WAIC_DIFFERENCE:
        conclusion = "there is little to choose between them"
    table = result.summary.rename(index=make_printable)
    priors = result.priors
    variances = [f"{value:.3g}" for value in np.ravel(np.asarray(priors.slope_variance))]
    variance_text = format_truncated_list(variances[:MAX_PRINTED_VARIANCES], len(variances))
    slopes = f"slopes normal(mean {priors.slope_mean:g}, variance {variance_text}),"
    return "\n".join(
        [
            f"Bayesian Student-t regression on {result.n:,} rows, "
            f"with {100 * result.level:g}% credible intervals:",
            "",
            table.to_string(float_format="{:#.4g}".format),
            "",
            f"WAIC {result.waic:.1f}, against {result.gaussian_waic:.1f} with normal errors "
            f"(lower is better): {conclusion}.",
            f"{result.effective_draws:,} effective draws; R-hat {result.r_hat:.3f}.",
            f"Priors: intercept flat, {slopes}" if variances else "Priors: intercept flat,",
            f"  precision gamma(shape {priors.precision_shape:g}, "
            f"rate {priors.precision_rate:.3g}), "
            f"df - 2 gamma(shape {priors.df_shape:g}, rate {priors.df_rate:g}).",
            *(f"Note: {note}" for note in result.notes),
        ]
    )
