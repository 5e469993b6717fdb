"""Measurement and classification of a Q-Q plot's departure from its line."""

from collections.abc import Sequence

import numpy as np

from qqcover.diagnostics.counts import compute_dispersion_ratio
from qqcover.diagnostics.piles import find_piles
from qqcover.envelope.lines.adaptive import compute_l_moment_ratios
from qqcover.envelope.lines.line import fit_l_moments_line
from qqcover.goodness_of_fit.result import GoodnessOfFitResult
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.report.departure import Departure, format_feature

# The approximate standard errors of L-skewness, L-kurtosis and log scale, times sqrt(n).
MOMENT_STANDARD_ERRORS = frozendict(skewness=0.45, kurtosis=0.33, scale=0.9)
MIN_MOMENT_SCORE = 2  # in standard errors
MIN_SHIFT_SCORE = 5  # in units of 1 / sqrt(n); skewness alone shifts the center by a few of them
MIN_GAP_RATIO = 20  # A gap is this many times the mean spacing on each side of it.
MIN_MODE_DENSITY_RATIO = 1.4  # the density at each of two modes, over that between them
MAX_PILE_COUNT = 3


def measure_departure(
    result: GoodnessOfFitResult,
    location: float | None,
    scale: float | None,
    outlier_ranks: Sequence[int],
) -> Departure:
    """Describe the departure of the Q-Q plot of `result`.

    `location` and `scale` are the values that the model fixes, or None where it estimates them.
    `outlier_ranks` are the ranks of the points that account for a rejection, if any do.
    """
    x = result.judged
    z = result.axis.quantiles
    n = len(x)
    (intercept,), (slope,) = fit_l_moments_line(x[None], result.axis)
    log_scale_ratio = 0.0
    shift = 0.0
    if location is not None:
        center = slice(n // 10, n - n // 10)  # The central 80% is insensitive to outliers.
        intercept = location
        if scale:
            slope = scale
            log_scale_ratio = np.log(max(x[center].std() / z[center].std() / scale, 1e-9))
        shift = ((x[center].mean() - intercept) / slope - z[center].mean()) / z[center].std()
    distances = np.abs((x - intercept) / slope - z) / z.std()
    rms_distance = float(np.sqrt(np.mean(distances**2)))
    sample_ratios = np.ravel(compute_l_moment_ratios(x[None]))
    reference_ratios = np.ravel(compute_l_moment_ratios(z[None].copy()))
    l_skewness, l_kurtosis = np.nan_to_num(sample_ratios - reference_ratios).tolist()

    features = []
    if result.p_value == 0:
        features = [Note("out_of_support")]
    elif outlier_ranks:
        features = [Note("outliers", frozendict(count=len(outlier_ranks)))]
    elif result.flagged.get("shape"):
        features = _find_local_features(result)
        if not features:
            features = _find_moment_features(result, l_skewness, l_kurtosis, log_scale_ratio)
        if abs(shift) * np.sqrt(n) > MIN_SHIFT_SCORE:
            features.append(Note("location", frozendict(is_positive=shift > 0)))
        if not features:
            features = [Note("irregular")]
    return Departure(
        shape=[format_feature(feature) for feature in features],
        size=_classify_size(rms_distance, n),
        typical_distance=rms_distance,
        largest_distance=float(distances.max()),
        l_skewness=l_skewness,
        l_kurtosis=l_kurtosis,
        outliers=list(outlier_ranks),
    )


def _classify_size(rms_distance: float, n: int) -> str:
    """Return `Departure.size` for `n` points at `rms_distance` from their line."""
    # Under the null hypothesis the mean squared distance is about 2 / n.
    excess_distance = np.sqrt(max(rms_distance**2 - 2 / n, 0))
    if excess_distance < 0.1:
        return "slight"
    return "moderate" if excess_distance < 0.3 else "large"


def _find_local_features(result: GoodnessOfFitResult) -> list[Note]:
    """Return the point masses of a continuous response, or else its bimodality and widest gap."""
    if result.data.model.discrete:
        return []
    if piles := find_piles(result.data, result.process):
        return [Note("pile", frozendict(pile=pile)) for pile in piles[:MAX_PILE_COUNT]]
    features = [Note("bimodality")] if _is_bimodal(result.judged, result.axis.quantiles) else []
    return features + _find_gap(result)


def _find_moment_features(
    result: GoodnessOfFitResult, l_skewness: float, l_kurtosis: float, log_scale_ratio: float
) -> list[Note]:
    """Return a feature for each of the three excesses over the reference that is significant.

    If none is, the largest is returned, provided that it reaches one standard error.
    """
    x = result.judged
    data = result.data
    if data.model.discrete and log_scale_ratio * (compute_dispersion_ratio(data)[0] - 1) < 0:
        log_scale_ratio = 0.0  # The center and the full sample disagree about the scale.
    excess_skewness = _compute_skewness(x) - _compute_skewness(result.axis.quantiles)
    if np.sign(l_skewness) * excess_skewness < -0.5:
        l_skewness = 0.0  # The center and the far tail are skewed in opposite directions.
    excesses = {"skewness": l_skewness, "kurtosis": l_kurtosis, "scale": log_scale_ratio}
    scores = {
        kind: excess * np.sqrt(len(x)) / MOMENT_STANDARD_ERRORS[kind]
        for kind, excess in excesses.items()
    }
    if abs(scores["skewness"]) > abs(scores["kurtosis"]):  # Skewness alone makes one tail long.
        scores["kurtosis"] = 0.0
    threshold = np.clip(max(map(abs, scores.values())), 1, MIN_MOMENT_SCORE)
    return [
        Note(kind, frozendict(is_positive=score > 0))
        for kind, score in scores.items()
        if abs(score) >= threshold
    ]


def _compute_skewness(x: Array) -> float:
    """Return the moment coefficient of skewness of `x`, with shape (n,)."""
    return float(np.mean(((x - x.mean()) / (x.std() or 1)) ** 3))


def _find_gap(result: GoodnessOfFitResult) -> list[Note]:
    """Return the most conspicuous empty interval within a univariate sample, if there is one."""
    x = result.judged
    window = max(10, round(len(x) ** 0.5))
    if result.data.design.k or len(x) < 2 * window + 2:
        return []
    spans = x[window:] - x[:-window]
    mean_spacings = np.maximum(spans[: -window - 1], spans[window + 1 :]) / window
    ratios = np.diff(x)[window:-window] / np.where(mean_spacings > 0, mean_spacings, np.inf)
    if ratios.max() < MIN_GAP_RATIO:
        return []
    lower, upper = np.sort(result.data.y[0])[window + ratios.argmax() :][:2]
    return [Note("gap", frozendict(lower=lower, upper=upper))]


def _is_bimodal(x: Array, z: Array) -> bool:
    """Return whether a window of the sorted `x` is much sparser than one on each side of it.

    `z` holds the reference quantiles. Both have shape (n,).
    """
    window = max(len(x) // 6, 5)
    if len(x) < 3 * window:
        return False
    widths = x[window:] - x[:-window]
    min_width_below = np.minimum.accumulate(widths)
    min_width_above = np.minimum.accumulate(widths[::-1])[::-1]
    density_ratios = widths / np.maximum(np.maximum(min_width_below, min_width_above), 1e-300)
    antimode = int(density_ratios.argmax())
    expected_widths = z[window:] - z[:-window]
    if expected_widths[antimode] > max(expected_widths[0], expected_widths[-1]):
        return False  # The reference distribution is U-shaped itself.
    # The log of a width has the standard error 1 / sqrt(window), and three widths are extremes.
    threshold = max(MIN_MODE_DENSITY_RATIO, np.exp(3.3 / np.sqrt(window)))
    return bool(density_ratios[antimode] > threshold)
