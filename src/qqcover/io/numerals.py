"""Parse numbers, and determine the decimal mark of a column."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qqcover.errors import RowError
from qqcover.io.grid import TEXT_TYPE, Cells, Floats, Mask, match_cells
from qqcover.io.limits import HEAD_ROW_COUNT

MINUS = "\N{MINUS SIGN}\N{EN DASH}"
SPACES = " '\xa0\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
SIGN = f"[-+{MINUS}]?"
OTHER_MARK = {".": ",", ",": "."}
NUMBER_BY_MARK = {
    mark: f"{SIGN}(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{SPACES}][0-9]{{3}})+)"
    f"(?:{fraction})?|[{mark}][0-9]+)(?:[eE]{SIGN}[0-9]+)?"
    for mark, fraction in [(".", r"\.[0-9]*"), (",", ",[0-9]+")]
}
NUMBER = "|".join(NUMBER_BY_MARK.values())
# Quantities are not parsed, but a column of them must not be classified as a factor.
QUANTITY = rf"{SIGN}[$€£¥]?\s?(?:{NUMBER})[{SPACES}]?[%$€£¥]?|{SIGN}(?i:inf|infinity)"
MISSING = rf"(?i:|#?n/?a|n\.a\.?|<na>|[-+]?nan|null|none|missing|[-.?{MINUS}—]|--)"
VALUE_PREFIX = re.compile(rf"[-+{MINUS}<>~.,\s]*\d|#[A-Z/0]+[!?]")  # also of a mistyped value
AMBIGUOUS = "is ambiguous: its mark may be a decimal mark or a thousands separator."


class NumberFormat(NamedTuple):
    """The information about the decimal mark that comes from outside a column."""

    decimal: str | None = None  # the user's option
    observed_marks: frozenset[str] = frozenset()
    separator: str | None = None


def find_decimal_marks(text: pa.Array) -> frozenset[str]:
    """Return the decimal marks of the cells that are valid numbers under only one mark."""
    valid = {mark: match_cells(text, pattern) for mark, pattern in NUMBER_BY_MARK.items()}
    return frozenset(mark for mark in valid if (valid[mark] & ~valid[OTHER_MARK[mark]]).any())


def classify_cells(text: pa.Array) -> tuple[Mask, Mask]:
    """Return (is_number, is_word). A missing value is neither."""
    is_number = match_cells(text, QUANTITY)
    return is_number, ~is_number & ~match_cells(text, MISSING)


def is_numeric(text: pa.Array) -> bool:
    """Return whether at least half of the non-missing cells are numbers, censored or not."""
    count = int(match_cells(text, QUANTITY).sum())
    if 2 * count >= len(text) > 0:
        return True
    censored_count = int(match_cells(text, rf"[<>≤≥]\s?(?:{NUMBER})").sum())
    return count > 0 and 2 * (count + censored_count) >= int((~match_cells(text, MISSING)).sum())


def parse_numbers(cells: Cells, number_format: NumberFormat) -> Floats:
    """Return floats, with NaN where missing. Raise RowError for the first invalid cell."""
    is_present = ~match_cells(cells.text, MISSING)
    is_stored = is_present & cells.is_stored_number
    is_text = is_present & ~is_stored
    values = np.full(len(is_present), np.nan)
    values[is_stored] = cells.text.filter(is_stored).cast(pa.float64())
    try:
        values[is_text] = _parse_text(cells.text.filter(is_text), number_format)
    except RowError as error:
        raise RowError(int(np.flatnonzero(is_text)[error.row_index]), error.problem) from None
    reject_cells(np.isinf(values), "is not finite.")
    return values


def coerce_numbers(cells: Cells, number_format: NumberFormat) -> Floats:
    """Return NaN for invalid cells, and for all cells if the decimal mark is ambiguous."""
    text = pc.if_else(match_cells(cells.text, NUMBER), cells.text, pa.scalar("", TEXT_TYPE))
    try:
        return parse_numbers(cells._replace(text=text), number_format)
    except RowError:
        return np.full(len(text), np.nan)


def _parse_text(text: pa.Array, number_format: NumberFormat) -> pa.Array:
    if number_format.decimal != "," and (
        find_decimal_marks(text[:HEAD_ROW_COUNT]) == {"."}
        or not pc.any(pc.match_substring_regex(text, "[.,]")).as_py()
    ):
        with suppress(pa.ArrowInvalid):  # the fast path, for an unambiguous decimal point
            return text.cast(pa.float64())
    valid = {mark: match_cells(text, pattern) for mark, pattern in NUMBER_BY_MARK.items()}
    reject_cells(~(valid["."] | valid[","]), "is not a number.")
    mark = number_format.decimal or _infer_decimal_mark(text, valid, number_format)
    source = "as specified" if number_format.decimal else "as in the column's other numbers"
    reject_cells(~valid[mark], f"is not a number if the decimal mark is {mark!r}, {source}.")
    if pc.any(pc.match_substring_regex(text, f"[{OTHER_MARK[mark]}{SPACES}{MINUS}]")).as_py():
        text = pc.replace_substring_regex(text, f"[{OTHER_MARK[mark]}{SPACES}]", "")
        text = pc.replace_substring_regex(text, f"[{MINUS}]", "-")
    return pc.replace_substring(text, mark, ".").cast(pa.float64())


def _infer_decimal_mark(text: pa.Array, valid: dict[str, Mask], number_format: NumberFormat) -> str:
    """Return the mark under which most cells are valid, if it disambiguates cells like 1,234."""
    _, observed_marks, separator = number_format
    is_ambiguous = match_cells(text, f"{SIGN}[1-9][0-9]{{0,2}}[.,][0-9]{{3}}")
    has_mark = {mark: match_cells(text, f".*[{mark}].*") for mark in valid}
    if (valid["."] != valid[","]).any():
        mark = max(valid, key=lambda mark: valid[mark].sum())
    elif observed_marks == {","} or has_mark[","].any():
        mark = ","
        reject_cells(is_ambiguous & (observed_marks != {","}), AMBIGUOUS)
    else:
        # 1.234 is a decimal, unless the file looks European or the column also has integers.
        mark = "."
        is_european = separator == ";" or (separator != "," and not is_ambiguous.all())
        is_european = "," in observed_marks or (is_european and not observed_marks)
        reject_cells(is_ambiguous & is_european, AMBIGUOUS)
    # Among 1.5 and 2.25, 1,234 may be a typo. Only a number like 1,234.5 proves digit grouping.
    is_grouped = has_mark[OTHER_MARK[mark]] & valid[mark]
    if not (is_grouped & ~is_ambiguous).any():
        reject_cells(is_grouped, AMBIGUOUS)
    return mark


def reject_cells(is_invalid: Mask, problem: str) -> None:
    if is_invalid.any():
        raise RowError(int(is_invalid.argmax()), problem)
