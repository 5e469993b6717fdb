"""The description of a Q-Q plot's departure from its line."""

from collections.abc import Callable
from dataclasses import dataclass

from qqcover.notes import Note
from qqcover.report.effects import format_pile

DISTANCE_MEASURE = "typical distance from a straight line, in sds"
WIDTH_RATIO_MEASURE = "median distance of the data from their predictions, over that of the draws"

# Maps each kind of feature to a function that takes its values and returns a noun phrase.
FEATURE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    out_of_support=lambda: "values that the reference cannot give",
    outliers=lambda count: "a single outlier" if count == 1 else f"{count} outliers",
    pile=format_pile,
    bimodality=lambda: "two modes",
    gap=lambda lower, upper: f"a gap from {lower:.6g} to {upper:.6g}",
    skewness=lambda is_positive: "right skew" if is_positive else "left skew",
    kurtosis=lambda is_positive: "heavy tails" if is_positive else "light tails",
    scale=lambda is_positive: f"{'more' if is_positive else 'less'} spread than the model allows",
    location=lambda is_positive: "a shift upward" if is_positive else "a shift downward",
    irregular=lambda: "an irregular pattern, such as ties or a gap",
)


@dataclass(frozen=True)
class Departure:
    """How the Q-Q plot departs from its line. It is a description, not a test.

    Attributes
    ----------
    shape : list of str
        What it looks like, such as "right skew". Empty unless the shape is flagged.
    size : str
        "slight", "moderate" or "large".
    typical_distance, largest_distance : float
        The root mean square and the maximum of the points' distances from a straight line through
        them, in standard deviations.
    l_skewness, l_kurtosis : float
        The excess of each L-moment ratio over that of the reference distribution.
    outliers : list of int
        The indices, among the sorted points, of a few that alone account for the rejection.
    """

    shape: list[str]
    size: str
    typical_distance: float
    largest_distance: float
    l_skewness: float
    l_kurtosis: float
    outliers: list[int]


def format_feature(feature: Note) -> str:
    """Return the item of `Departure.shape` that names `feature`."""
    return FEATURE_FORMATTERS[feature.kind](**feature.values)


def format_departure(departure: Departure) -> str:
    """Return the clause that states `departure` as the finding of the aspect "shape"."""
    clause = f"the departure is {departure.size}"
    if not departure.shape:
        return clause
    return f"{clause}, and looks like {' and '.join(departure.shape)}"


def format_narrow_predictions(width_ratio: float) -> str:
    """Return the clause that says that the data's errors are `width_ratio` times the draws'."""
    rounded_ratio = float(f"{width_ratio:.2g}")
    return (
        f"the model's draws are far too narrow, as the data lie {rounded_ratio:g} times as far "
        "from its predictions. It must give the predictive distribution of the response, noise "
        "included, and not that of its mean"
    )


def format_sentence(clause: str) -> str:
    """Return `clause` with a capital letter and a full stop."""
    return f"{clause[0].upper()}{clause[1:]}."
