"""A two-arm trial with the hazard 0.1 shape t^(shape - 1) exp(-0.5 treated), censored at t = 5."""

import numpy as np
import pandas as pd
from scipy import optimize, special


def generate_trial(rng, n, shape):
    treated = rng.integers(2, size=n)
    time = (rng.exponential(size=n) / (0.1 * np.exp(-0.5 * treated))) ** (1 / shape)
    trial = pd.DataFrame({"treated": treated, "time": np.minimum(time, 5), "event": time < 5})
    return trial, {"log_hazard_ratio": -0.5}


def fit_exponential(data, level, rng):
    events, exposure = (np.bincount(data.treated, data[name]) for name in ("event", "time"))
    estimate = np.diff(np.log(events / exposure)).item()
    return create_wald_result(estimate, np.sum(1 / events) ** 0.5, level)


def fit_weibull(data, level, rng):
    """Solve the profile score of the shape. Each arm's rate then has a closed form."""
    arm, log_time = data.treated.to_numpy(), np.log(data.time.to_numpy())
    events, event_log_time = np.bincount(arm, data.event), log_time[data.event].sum()

    def compute_moments(shape):
        sums = [np.bincount(arm, np.exp(shape * log_time) * log_time**k) for k in range(3)]
        return sums[0], sums[1] / sums[0], sums[2] / sums[0] - (sums[1] / sums[0]) ** 2

    shape = optimize.brentq(
        lambda x: events.sum() / x + event_log_time - events @ compute_moments(x)[1], 0.05, 20
    )
    exposure, mean, variance = compute_moments(shape)
    shape_variance = 1 / (events.sum() / shape**2 + events @ variance)
    se = (np.sum(1 / events) + np.ptp(mean) ** 2 * shape_variance) ** 0.5
    return create_wald_result(np.diff(np.log(events / exposure)).item(), se, level)


def fit_cox(data, level, rng):
    """Solve the score of the partial likelihood. No two events are tied."""
    order = np.argsort(-data.time.to_numpy())
    treated, event = data.treated.to_numpy()[order], data.event.to_numpy()[order]
    treated_at_risk, controls_at_risk = treated.cumsum()[event], (1 - treated).cumsum()[event]

    def predict_treated(estimate):
        return treated_at_risk / (treated_at_risk + controls_at_risk * np.exp(-estimate))

    estimate = optimize.brentq(lambda x: np.sum(treated[event] - predict_treated(x)), -10, 10)
    se = np.sum(predict_treated(estimate) * (1 - predict_treated(estimate))) ** -0.5
    return create_wald_result(estimate, se, level) | {"event_count": event.sum()}


def create_wald_result(estimate, se, level):
    margin = special.ndtri((1 + level) / 2) * se
    interval = {"estimate": estimate, "se": se, "low": estimate - margin, "high": estimate + margin}
    return {"log_hazard_ratio": interval}
