"""The wording of the table of `Check.suggest`."""

from collections.abc import Sequence

from qqcover.report.aspect_names import format_aspect_term

INTERVALS = "compute_intervals(), or --intervals,"
# What to do about an aspect when the model stays as it is.
ADVICE = frozendict(
    clustering=f"with `cluster`, {INTERVALS} gives cluster-robust intervals",
    autocorrelation=f"with `time`, {INTERVALS} allows for autocorrelation",
    spatial="there is no model of spatial correlation here; the usual intervals are too narrow",
    spread=f"{INTERVALS} gives intervals that allow for unequal variance",
    shape="coverage(), or --coverage, says whether the shape matters to the intervals",
    trend="a predictor may be missing from the model",
    influence="report the fit with and without the influential rows",
)


def format_steps(descriptions: Sequence[str], missing_count: int) -> str:
    """Join the `descriptions` of a remedy's steps, whose new columns lack `missing_count` rows."""
    if not descriptions:
        return "your model as it is"
    text = ", with ".join(descriptions).replace(", with the fit without", ", without")
    if missing_count:
        text += f", dropping {missing_count:,} row{'s' * (missing_count > 1)} where it is missing"
    return text


def format_remedy_note(
    flagged: Sequence[str],
    hidden: str,
    original_flagged: Sequence[str],
    has_exclusion: bool,
    is_original: bool,
) -> str:
    """Return the note on a remedy whose check has `flagged` aspects, and that hides `hidden`.

    `original_flagged` are the flagged aspects of the user's model, which `is_original` identifies.
    """
    sentences = []
    if has_exclusion and hidden == "shape":  # The sentence on exclusion covers it.
        hidden = ""
    terms = ", ".join(map(format_aspect_term, flagged))
    if flagged and is_original:
        sentences.append(f"flagged for {terms}; no remedy that was tried is enough")
    elif flagged:
        sentences.append(f"still flagged for {terms}")
    if hidden and is_original:
        sentences.append(f"it has {format_aspect_term(hidden)} by a column that was not tested")
    elif hidden:
        sentences.append(f"it does not model the {format_aspect_term(hidden)}, and may hide it")
    sentences += [ADVICE[aspect] for aspect in (*flagged[:1], hidden) if aspect in ADVICE][:1]
    if has_exclusion:
        sentences.append("exclude a row only if it is in error; otherwise report both fits")
    if not (flagged or hidden) and "clustering" in original_flagged:
        sentences.append(f"or keep your model: {ADVICE['clustering']}")
    if not (flagged or hidden) and "spatial" in original_flagged:
        sentences.append("there is no model of spatial correlation here; this approximates one")
    return " ".join(f"{_capitalize(sentence)}." for sentence in sentences)


def _capitalize(sentence: str) -> str:
    """Return `sentence` with a capital first letter, unless it starts with a method's name."""
    return sentence if "(" in sentence.split()[0] else sentence[0].upper() + sentence[1:]
