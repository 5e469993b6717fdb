"""Tests of normality, and methods of analysis."""

from dataclasses import dataclass

from qqcover.catalogue.entry import CatalogueEntry
lazy from qqcover.inference.methods import bootstrap, means, proportions, ranks
lazy from qqcover.inference.normality_tests import correlation, distance, moments

CHECK = "check"  # Under a study's `bands`, this name selects `qqcover.check` itself.

TESTS = {
    "shapiro_wilk": CatalogueEntry(
        lambda: correlation.run_shapiro_wilk, "the Shapiro-Wilk test of normality"
    ),
    "shapiro_francia": CatalogueEntry(
        lambda: correlation.run_shapiro_francia, "the Shapiro-Francia test"
    ),
    "anderson_darling": CatalogueEntry(
        lambda: distance.run_anderson_darling, "the Anderson-Darling test"
    ),
    "cramer_von_mises": CatalogueEntry(
        lambda: distance.run_cramer_von_mises, "the Cramér-von Mises test"
    ),
    "lilliefors": CatalogueEntry(lambda: distance.run_lilliefors, "the Lilliefors test"),
    "jarque_bera": CatalogueEntry(lambda: moments.run_jarque_bera, "the Jarque-Bera test"),
    "dagostino": CatalogueEntry(
        lambda: moments.run_dagostino, "D'Agostino and Pearson's K-squared test"
    ),
}

SAMPLE_TARGETS = "mean", "median", "variance"


@dataclass(frozen=True)
class MethodEntry(CatalogueEntry):
    """A method of analysis. One that `resamples` takes the option `draws`."""

    resamples: bool = False


METHODS = {
    "t": MethodEntry(
        lambda: means.run_t_test, "Student's t: one sample, pooled groups, or least squares"
    ),
    "welch": MethodEntry(lambda: means.run_welch_test, "Welch's t for two groups"),
    "mann_whitney": MethodEntry(lambda: ranks.run_mann_whitney, "the rank-sum test for two groups"),
    "hc3": MethodEntry(lambda: means.run_hc3_test, "least squares with HC3 standard errors"),
    "bootstrap_percentile": MethodEntry(
        lambda: bootstrap.compute_percentile_interval, "the percentile bootstrap", resamples=True
    ),
    "bootstrap_bca": MethodEntry(
        lambda: bootstrap.compute_bca_interval, "the BCa bootstrap", resamples=True
    ),
    "wald": MethodEntry(
        lambda: proportions.compute_wald_interval, "Wald's interval for a proportion"
    ),
    "wilson": MethodEntry(
        lambda: proportions.compute_wilson_interval, "Wilson's interval for a proportion"
    ),
    "clopper_pearson": MethodEntry(
        lambda: proportions.compute_clopper_pearson_interval, "the exact interval for a proportion"
    ),
}
