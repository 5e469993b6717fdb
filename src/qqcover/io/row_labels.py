"""Classify the rows of a table from their labels and from empty rows."""

import re
from typing import NamedTuple

import numpy as np

from qqcover.io.grid import Floats, Grid, Integers, Mask
from qqcover.io.limits import HEAD_ROW_COUNT
from qqcover.io.numerals import VALUE_PREFIX, classify_cells
from qqcover.io.summaries import MEAN, STATISTIC_LABEL, SUM, TAIL_ROW_COUNT

TEST = r"(?-i:p)|p ?\(.*|(.* )?([pt][- .]?(val|value|stat|test)|anova)\b.*|fold[- ]change"
# Unlike "SD", "N" or "Max", these labels almost never name a location, an element or a person.
RESULT_LABEL = re.compile(
    rf"(grand |sub |overall |geo\w* ?)?({SUM}|{MEAN}|median|sem|st\.? ?dev|{TEST})\W*"
    r"(\(.*\)|(± ?|\+/- ?)?(sd|sem))?|p ?[=<]",
    re.IGNORECASE,
)
SUMMARY_LABEL = re.compile(rf"(?!.{{60}})(?:{STATISTIC_LABEL}|{RESULT_LABEL.pattern})", re.I)
ID = r"[\w#.-]*\d[\w.-]*"  # such as 104b, but not "95% CI"
SEPARATION_PROBABILITY = 0.02  # that an observation shows any one sign of separation


class CellTypeMatrix(NamedTuple):
    text: np.ndarray
    is_number: Mask
    is_word: Mask

    @classmethod
    def from_grid(cls, grid: Grid, rows: Integers, width: int) -> CellTypeMatrix:
        text = grid.get_cells(np.arange(width), rows[:, None]).text
        arrays = text.to_numpy(zero_copy_only=False), *classify_cells(text)
        return cls(*(array.reshape(-1, width) for array in arrays))


class RowAnnotations(NamedTuple):
    is_subheader: Mask  # words between the header and the numbers, such as units
    end: int | None  # the first row of another table, a note or the output of a test
    labels: dict[int, str]  # by row, those that name a statistic or a test
    separation: Floats  # the probability that an observation is as separated as each row


def annotate_rows(cells: CellTypeMatrix, rows: Integers, j: int) -> RowAnnotations:
    """Annotate `rows` for column `j`, whose labels are to its left. `rows` omits empty rows."""
    text, is_number, is_word = cells
    number_counts = is_number.sum(axis=1)
    has_started = np.cumsum(number_counts) > number_counts
    used = np.flatnonzero((text != "").any(axis=1))
    follows_gap = np.zeros(len(text), bool)
    follows_gap[used[1:]] = np.diff(rows[used]) > 1

    is_title = is_word.any(axis=1) & (number_counts == 0)
    is_title[is_title] = ["±" in cell or not VALUE_PREFIX.match(cell) for cell in text[is_title, j]]
    # The first word in a numeric or empty column starts another section, or is an id.
    is_label = is_word[:, : j + 1]
    is_first = is_label & (np.cumsum(is_label & has_started[:, None], axis=0) == 1)
    is_first &= ~is_label[number_counts > 0][:1].any(axis=0)
    is_new = is_first.any(axis=1)
    is_end = follows_gap & (is_title | is_new) | is_title & is_word[:, j]
    for i, k in np.argwhere(is_first[:, :j]):
        if is_title[i]:  # a note among ids or times, after which they resume, ends nothing
            is_end[i] |= not is_number[i + 1 : i + 2, k].any()
        elif i in used[3:][-3:] and not any(text[i, :k]) and not re.fullmatch(ID, text[i, k]):
            is_end[i] |= (text[:, k] == text[i, k]).sum() == 1
    # In a purely numeric table, one or two rows below the only gap are results such as p-values.
    is_purely_numeric = number_counts.max() > 1 and not is_word[has_started].any()
    if is_purely_numeric and len(used) > 4 and follows_gap.sum() == 1:
        is_end[used[-2:]] |= follows_gap[used[-2:]]
    end = next(iter(np.flatnonzero(is_end & has_started).tolist()), None)

    words = text[:, :j][is_word[:, :j]]
    summary_words = set(filter(SUMMARY_LABEL.fullmatch, set(words)))
    word_rows = np.nonzero(is_word[:, :j])[0].tolist()
    labels = {i: word for i, word in zip(word_rows, words, strict=True) if word in summary_words}
    uses = [label for i, label in labels.items() if end is None or i < end]
    for i in np.flatnonzero(is_number[:end, j])[1:][-2 * TAIL_ROW_COUNT :].tolist():
        if i in labels and RESULT_LABEL.fullmatch(labels[i]) and uses.count(labels[i]) == 1:
            end = i
            break

    # A row is also separated by a unique label after a run of equal labels, or by a missing id.
    ids = text[:, 0]
    is_unique = np.zeros(len(text), bool)
    is_unique[2:] = (ids[2:] != ids[1:-1]) & (ids[1:-1] == ids[:-2]) & is_word[2:, 0]
    is_unique[:-1] &= (ids[:-1] != ids[1:]) & (ids[1:] != "")
    lacks_id = (ids == "") & is_number[:, j]
    lacks_id &= (np.cumsum(lacks_id) == 1) & _is_id_column(ids[is_number[:, j]][:HEAD_ROW_COUNT])
    separation = SEPARATION_PROBABILITY ** (1.0 * follows_gap + (is_new | is_unique) + 2 * lacks_id)
    is_subheader = is_title & is_word[:, j] & ~has_started & has_started.any()
    return RowAnnotations(is_subheader, end, labels, separation)


def _is_id_column(cells: np.ndarray) -> bool:
    """Return whether `cells` are words or consecutive integers, and not a shorter group."""
    ids = [cell for cell in cells if cell]
    if len(ids) > 2 and all(cell.isdecimal() and len(cell) < 20 for cell in ids):
        return bool((np.diff([float(cell) for cell in ids]) == 1).all())
    return len(ids) > 2 and 2 * len(ids) > len(cells) and not any(map(VALUE_PREFIX.match, ids))
