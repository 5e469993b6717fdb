"""The mean of y, which is more often missing where a fully observed x is high."""

import numpy as np
from scipy import special


def generate_survey(rng, n, dependence):
    x = rng.normal(size=n)
    y = 1 + x + rng.normal(size=n)
    y[rng.random(n) < special.expit(dependence * x - 0.5)] = np.nan
    return {"x": x, "y": y}, {"mean": 1}


def use_complete_cases(data, level, rng):
    y = data["y"][~np.isnan(data["y"])]
    return create_t_interval(y.mean(), y.var(ddof=1) / len(y), len(y) - 1, level)


def impute(data, level, rng, imputation_count):
    """Impute from the posterior of the regression on x, and pool by Rubin's rules."""
    y, terms = data["y"], np.column_stack([np.ones_like(data["x"]), data["x"]])
    is_observed = ~np.isnan(y)
    coefficients, (squares,), *_ = np.linalg.lstsq(terms[is_observed], y[is_observed])
    root = np.linalg.cholesky(np.linalg.inv(terms[is_observed].T @ terms[is_observed]))
    sd = np.sqrt(squares / rng.chisquare(is_observed.sum() - 2, (imputation_count, 1)))
    draws = coefficients + sd * rng.normal(size=(imputation_count, 2)) @ root.T
    imputed = draws @ terms.T + sd * rng.normal(size=(imputation_count, len(y)))
    completed = np.where(is_observed, y, imputed)
    means = completed.mean(axis=1)
    variance = completed.var(axis=1, ddof=1).mean() / len(y)
    if imputation_count > 1:
        variance += (1 + 1 / imputation_count) * means.var(ddof=1)
    return create_t_interval(means.mean(), variance, is_observed.sum() - 2, level)


def create_t_interval(estimate, variance, df, level):
    se = np.sqrt(variance)
    margin = special.stdtrit(df, (1 + level) / 2) * se
    return {"estimate": estimate, "se": se, "low": estimate - margin, "high": estimate + margin}
