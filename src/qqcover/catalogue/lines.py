"""Plotting positions, reference lines, and measures that compare lines."""

from qqcover.catalogue.entry import CatalogueEntry
lazy from qqcover.distributions import axis
lazy from qqcover.envelope.lines import adaptive, huber, line, measures

POSITIONS = {
    "r": CatalogueEntry(
        lambda: axis.r_positions, "(i - a) / (n + 1 - 2a), a = 3/8 up to n = 10, then 1/2"
    ),
    "scipy": CatalogueEntry(
        lambda: axis.scipy_positions, "Filliben's medians of the uniform order statistics"
    ),
    "statsmodels": CatalogueEntry(lambda: axis.statsmodels_positions, "i / (n + 1)"),
}

LINES = {
    "quartile": CatalogueEntry(lambda: line.fit_quartile_line, "through the quartiles"),
    "moments": CatalogueEntry(lambda: line.fit_moments_line, "matches the mean and the sd"),
    "ols": CatalogueEntry(lambda: line.fit_ols_line, "least squares through the points"),
    "robust": CatalogueEntry(lambda: huber.fit_huber_line, "Huber regression through the points"),
    "l_moments": CatalogueEntry(
        lambda: line.fit_l_moments_line, "matches the mean and Gini's mean difference"
    ),
    "supported": CatalogueEntry(
        lambda: line.fit_supported_line, "`l_moments`, steepened to keep points in the support"
    ),
    "trimmed": CatalogueEntry(
        lambda: line.fit_trimmed_line,
        "matches a trimmed mean and spread, with all points in the support",
    ),
    "median_sn": CatalogueEntry(
        lambda: line.fit_median_sn_line, "matches the median and Rousseeuw and Croux's Sn"
    ),
    "median_qn": CatalogueEntry(
        lambda: line.fit_median_qn_line, "matches the median and Rousseeuw and Croux's Qn"
    ),
    "adaptive": CatalogueEntry(
        lambda: adaptive.fit_adaptive_line, "`moments`, moved if skew or tails are unusual"
    ),
    "known": CatalogueEntry(
        lambda: line.get_known_line, "the reference's own loc and scale; nothing is estimated"
    ),
}

LINE_MEASURES = {
    "slope_gap": CatalogueEntry(
        lambda: measures.compute_slope_gap, "|robust slope - quartile slope|"
    ),
    "quartile_distance": CatalogueEntry(
        lambda: measures.compute_quartile_distance,
        "mean distance from that line, in `se` band widths",
    ),
    "robust_distance": CatalogueEntry(
        lambda: measures.compute_robust_distance,
        "mean distance from that line, in `bootstrap` band widths",
    ),
}
