"""Models and their links. All else about a model is in its definition."""

from qqcover.catalogue.entry import CatalogueEntry
lazy from qqcover.models import deming, least_squares, links, student_t
lazy from qqcover.models.censored.model import lognormal, weibull
lazy from qqcover.models.glm.families import (
    beta,
    beta_binomial,
    binomial,
    gamma,
    negative_binomial,
    negative_binomial_1,
    poisson,
    zero_inflated,
)

INTERCEPT = "Intercept"

MODELS = {
    "gaussian": CatalogueEntry(lambda: least_squares.least_squares, "least squares"),
    "poisson": CatalogueEntry(lambda: poisson.poisson, "counts"),
    "negative_binomial": CatalogueEntry(
        lambda: negative_binomial.negative_binomial, "counts with theta estimated"
    ),
    "negative_binomial_1": CatalogueEntry(
        lambda: negative_binomial_1.negative_binomial_1,
        "counts whose variance is a multiple of their mean",
    ),
    "zero_inflated_poisson": CatalogueEntry(
        lambda: zero_inflated.zero_inflated_poisson,
        "counts with a constant probability of an extra zero",
    ),
    "zero_inflated_negative_binomial": CatalogueEntry(
        lambda: zero_inflated.zero_inflated_negative_binomial,
        "the same with theta estimated",
    ),
    "binomial": CatalogueEntry(lambda: binomial.binomial, "successes out of trials"),
    "beta_binomial": CatalogueEntry(
        lambda: beta_binomial.beta_binomial,
        "successes out of trials, with a probability that varies from row to row",
    ),
    "beta": CatalogueEntry(lambda: beta.beta, "proportions strictly between 0 and 1"),
    "gamma": CatalogueEntry(lambda: gamma.gamma, "positive values with the shape estimated"),
    "lognormal": CatalogueEntry(lambda: lognormal, "lifetimes or concentrations, normal in logs"),
    "weibull": CatalogueEntry(lambda: weibull, "lifetimes, by accelerated failure time"),
    "student_t": CatalogueEntry(
        lambda: student_t.student_t, "t errors with scale and df estimated"
    ),
}

LINKS = {
    "identity": CatalogueEntry(lambda: links.identity, "the mean itself"),
    "log": CatalogueEntry(lambda: links.log, "log(mean)"),
    "logit": CatalogueEntry(lambda: links.logit, "log(mean / (1 - mean))"),
    "probit": CatalogueEntry(lambda: links.probit, "the normal quantile of the mean"),
    "cloglog": CatalogueEntry(lambda: links.cloglog, "log(-log(1 - mean))"),
    "inverse": CatalogueEntry(lambda: links.inverse, "1 / mean"),
}

DIRECTIONS = {
    "x_on_y": CatalogueEntry(
        lambda: deming.fit_x_on_y, "the line with the least horizontal distances"
    ),
    "orthogonal": CatalogueEntry(
        lambda: deming.fit_orthogonal, "the orthogonal line, or Deming's at `ratio`"
    ),
}
