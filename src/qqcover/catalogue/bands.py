"""Confidence bands, and the diagnostics that the calibrated band tests simultaneously."""

from dataclasses import dataclass

from qqcover.catalogue.entry import CatalogueEntry
lazy from qqcover.diagnostics import (
    autocorrelation,
    clustering,
    counts,
    influence,
    interaction,
    neighbours,
    piles,
    qq,
    random_effects,
    random_slopes,
    spatial,
    spread,
    trend,
)
lazy from qqcover.envelope import calibration, classical
lazy from qqcover.models import rounding
lazy from qqcover.models.censored.process import Censoring

MAX_DRAWS = 1_000_000
MAX_LEVEL = 0.99999


@dataclass(frozen=True)
class BandEntry(CatalogueEntry):
    """A confidence band for a Q-Q plot.

    Attributes
    ----------
    line : str or None
        The default reference line. None selects the line that suits the reference distribution.
    simulated : bool
        Whether the limits come from a parametric bootstrap.
    draws : int or None
        The default number of simulations. None selects it by their cost.
    pointwise : bool
        Whether the level holds for each point, and not simultaneously for all.
    on_probabilities : bool
        Whether the limits are probabilities, so that the line must keep all points in the support.
    follows_line : bool
        Whether the band moves with the plotted line. Otherwise it stays on the fitted distribution.
    rescaled : bool
        Whether simulations are standardized. Otherwise they are only centred, and the band is
        based on the `moments` line.
    joint : bool
        Whether it is a global envelope test, which gives a p-value and can include other
        diagnostics.
    """

    line: str | None = None
    simulated: bool = False
    draws: int | None = None
    pointwise: bool = False
    on_probabilities: bool = False
    follows_line: bool = True
    rescaled: bool = True
    joint: bool = False


BANDS = {
    "calibrated": BandEntry(
        lambda: calibration.compute_calibrated_band,
        "a global envelope: the probability of any point outside is 1 - level",
        simulated=True,
        joint=True,
    ),
    "se": BandEntry(
        lambda: classical.compute_se_band,
        "normal errors of the order statistics",
        "quartile",
        pointwise=True,
    ),
    "se_ppoints": BandEntry(
        lambda: classical.compute_se_ppoints_band,
        "`se` with R's positions in its errors; pingouin's, on SciPy's positions",
        "ols",
        pointwise=True,
    ),
    "bootstrap": BandEntry(
        lambda: classical.compute_bootstrap_band,
        "quantiles of samples that are centred but not rescaled",
        simulated=True,
        draws=1000,
        pointwise=True,
        follows_line=False,
        rescaled=False,
    ),
    "envelope": BandEntry(
        lambda: classical.compute_envelope_band,
        "quantiles of simulations that are refitted as the data were",
        simulated=True,
        draws=1000,
        pointwise=True,
        follows_line=False,
    ),
    "beta": BandEntry(
        lambda: classical.compute_beta_band,
        "exact for each point if the parameters are known",
        pointwise=True,
        on_probabilities=True,
    ),
    "ks": BandEntry(
        lambda: classical.compute_ks_band, "the Kolmogorov-Smirnov band", on_probabilities=True
    ),
    "ell": BandEntry(
        lambda: classical.compute_ell_band,
        "equal local levels; exact if the parameters are known",
        "median_sn",
        on_probabilities=True,
    ),
    "tail_sensitive": BandEntry(
        lambda: classical.compute_tail_sensitive_band,
        "equal local levels, found by simulation",
        "median_qn",
        simulated=True,
        on_probabilities=True,
    ),
}

PLOT_VIEWS = "qq", "worm", "half_normal"  # the ways to draw a Q-Q plot

# Each entry loads the `Diagnostic` classes that test its aspect. The Q-Q plot is the first.
ASPECTS = {
    "shape": CatalogueEntry(
        lambda: [qq.QQDiagnostic, piles.ExtremePileDiagnostic],
        "the distribution of the residuals, in a Q-Q plot",
    ),
    "trend": CatalogueEntry(
        lambda: [trend.NonlinearityDiagnostic],
        "nonlinearity against the fitted values or a predictor",
    ),
    "spread": CatalogueEntry(
        lambda: [spread.HeteroscedasticityDiagnostic, spread.GroupVarianceDiagnostic],
        "heteroscedasticity along those, or between groups",
    ),
    "dispersion": CatalogueEntry(
        lambda: [counts.DispersionDiagnostic], "Pearson's dispersion ratio, for counts"
    ),
    "zeros": CatalogueEntry(
        lambda: [counts.ZeroCountDiagnostic], "the number of zeros, for counts"
    ),
    "random_effects": CatalogueEntry(
        lambda: [random_effects.RandomEffectsDiagnostic], "the distribution of each random term"
    ),
    "interaction": CatalogueEntry(
        lambda: [interaction.InteractionDiagnostic], "a missing product of two variables"
    ),
    "random_slopes": CatalogueEntry(
        lambda: [random_slopes.RandomSlopesDiagnostic], "a slope that varies between groups"
    ),
    "influence": CatalogueEntry(
        lambda: [influence.InfluenceDiagnostic], "rows of high leverage that depart from the rest"
    ),
    "autocorrelation": CatalogueEntry(
        lambda: [
            autocorrelation.AutocorrelationDiagnostic,
            neighbours.NeighbourCorrelationDiagnostic,
        ],
        "correlation between neighbours along `time`, or else along a numeric predictor",
    ),
    "clustering": CatalogueEntry(
        lambda: [clustering.IntraclassCorrelationDiagnostic, clustering.ClusterMeanDiagnostic],
        "correlation within each `cluster`",
    ),
    "spatial": CatalogueEntry(
        lambda: [spatial.SpatialCorrelationDiagnostic],
        "correlation between nearby `coordinates`, in a variogram",
    ),
}

# A check applies the first `ObservationProcess` that it infers from the observed dataset.
OBSERVATION_PROCESSES = {
    "censoring": CatalogueEntry(lambda: Censoring, "values known only to lie beyond a limit"),
    "rounding": CatalogueEntry(lambda: rounding.Rounding, "values recorded on a grid"),
}
