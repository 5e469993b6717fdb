"""The sentence for each kind of `Note`."""

from collections.abc import Callable

from qqcover.notes import Note
from qqcover.report.departure import format_narrow_predictions, format_sentence
from qqcover.report.dependence_notes import DEPENDENCE_NOTE_FORMATTERS
from qqcover.report.input_notes import INPUT_NOTE_FORMATTERS
from qqcover.report.model_text import MODEL_NOTE_FORMATTERS

# A note of one of these kinds explains whatever is flagged, so it is printed before the findings.
URGENT_NOTE_KINDS = frozenset({"unlogged_offset"})

# Maps each `Note.kind` to a function that takes `Note.values` as keywords and returns a sentence.
NOTE_FORMATTERS: frozendict[str, Callable[..., str]] = frozendict(
    **INPUT_NOTE_FORMATTERS,
    **MODEL_NOTE_FORMATTERS,
    **DEPENDENCE_NOTE_FORMATTERS,
    narrow_predictions=lambda width_ratio: format_sentence(format_narrow_predictions(width_ratio)),
    no_intercept=lambda: (
        "The model has no intercept, so a shift in its residuals is not fitted away."
    ),
)


def format_note(note: Note) -> str:
    """Return the sentence that states `note`."""
    return NOTE_FORMATTERS[note.kind](**note.values)


def is_urgent(note: Note) -> bool:
    """Return whether `note` should be read before the findings of a check."""
    return note.kind in URGENT_NOTE_KINDS
