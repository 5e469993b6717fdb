"""The sentences for the notes that arise when a user's input is converted to a dataset."""

from collections.abc import Callable

# Maps each `Note.kind` to a function that takes `Note.values` as keywords and returns a sentence.
INPUT_NOTE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    origin_subtracted=lambda name, origin: f"To keep every digit, {origin:,} was taken off {name}.",
    collinear_terms=lambda names: (
        f"Left out as collinear with earlier terms: {', '.join(map(str, names))}."
    ),
    success_level=lambda name, level: f"A success is {name}[{level}].",
    single_level=lambda name: f"{name} has only one level, so it has no effect in the model.",
    time_unit=lambda name, unit: (
        f"{name} is used as a number, in {unit}. For a factor, write C({name})."
    ),
    date_like_factor=lambda name: (
        f"{name} is used as a factor. If it holds dates or times, write them as 2020-01-31 or "
        "13:45:00 to use them as numbers."
    ),
    similar_levels=lambda name, first, second: (
        f"In {name}, {first!r} and {second!r} count as different groups."
    ),
    declared_independent=lambda: "The rows were declared independent.",
    refitted_by_reml=lambda: "The model was fitted by ML, and is refitted here by REML.",
)
