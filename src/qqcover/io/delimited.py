"""Read delimited text. CleverCSV detects the separator, and `csv` and Arrow split the rows."""

import csv
import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import clevercsv

from qqcover.errors import InputError
from qqcover.files import decode_text
from qqcover.io.grid import ROW_TYPE, TEXT_TYPE, Grid, match_cells
from qqcover.io.hints import Proposal, ReadError, cite_option
from qqcover.io.limits import HEAD_ROW_COUNT, MAX_SIZES, validate_size
from qqcover.io.names import quote_text
from qqcover.io.numerals import MISSING, NUMBER

SEPARATOR_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
DEFAULT_SEPARATOR = "\t"  # for a file of one column
SAMPLE_LINE_COUNT, SAMPLE_LENGTH = 60, 10_000
BATCH_SIZE = 500  # few enough rows to be freed before the garbage collector visits them


def read_delimited(
    data: bytes, encoding: str | None, separator: str | None, decimal: str | None
) -> tuple[Grid, str]:
    """Return the cells of `data` and their separator."""
    try:
        text = data.decode(encoding) if encoding else decode_text(data)
    except LookupError:
        raise ReadError(cite_option("encoding", encoding), " is unknown.") from None
    except UnicodeError:
        raise ReadError(cite_option("encoding", encoding), " cannot decode the file.") from None
    # Binary data that contain a NUL byte can decode as a single line of UTF-16.
    if text is None or "\0" in text or (b"\0" in data and not re.search("[\r\n]", text)):
        problem = "this is not CSV, a workbook or parquet. If it is text, specify its "
        raise ReadError(problem, cite_option("encoding"), ".")
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    # Excel applies this line and hides it, so it has no row number.
    if declaration := re.match(r'"?sep=([^\r\n])"?[,;\t]*(\r\n|\r|\n)', text, re.IGNORECASE):
        text = text[declaration.end() :]
        separator = separator or declaration[1]
    separator = separator or _detect_separator(text, decimal)
    separator = SEPARATOR_ALIASES.get(separator, separator)
    is_valid = len(separator) == 1 and (separator.isprintable() or separator.isascii())
    if not is_valid or separator in '"\r\n\0':
        raise InputError(f"the separator must be one character, tab or space, not {separator!r}.")
    if len(text) > MAX_SIZES["cells"]:
        validate_size(text.count(separator) + max(map(text.count, "\r\n")), "cells")
    rows = _split_rows(text, separator)
    if _has_row_names(head := rows[:HEAD_ROW_COUNT].to_pylist(), text):
        rows = pa.concat_arrays([pa.array([["", *head[0]]], ROW_TYPE), rows[1:]])
    return Grid.from_rows(rows), separator


def _detect_separator(text: str, decimal: str | None) -> str:
    lines = text[:SAMPLE_LENGTH].splitlines()
    if len(text) > SAMPLE_LENGTH and len(lines) > 1:
        lines.pop()  # it may be truncated
    lines = [line for line in lines if not re.fullmatch(MISSING, line.strip())][:SAMPLE_LINE_COUNT]
    # Lines without words are the most reliable: titles and names may contain any punctuation.
    numeric_lines = [line for line in lines if re.fullmatch(r"\W*\d[\W\deE]*", line)]
    if numeric_lines and all(re.fullmatch(NUMBER, line.strip(' "')) for line in numeric_lines):
        first = lines.index(numeric_lines[0])
        if 2 * len(numeric_lines) > len(lines) - first:
            return _detect_separator_in_numbers(numeric_lines, lines[:first], decimal)
    candidates = [mark for mark in "\t;|" if any(mark in line for line in numeric_lines)]
    # A character that occurs only in the first of several lines belongs to a title.
    body = "\n".join(lines[1:] if len(lines) > 2 else lines)
    candidates = candidates or [mark for mark in "\t;|," if mark in body]
    if len(candidates) == 1 and all(candidates[0] in line for line in lines):
        return candidates[0]
    dialect = clevercsv.Sniffer().sniff("\n".join(lines), candidates) if candidates else None
    has_spaces = 2 * sum(" " in line.strip() for line in lines) > len(lines)
    return (dialect and dialect.delimiter) or (" " if has_spaces else DEFAULT_SEPARATOR)


def _detect_separator_in_numbers(lines: list[str], head: list[str], decimal: str | None) -> str:
    """Decide from the last line of `head` whether `lines` such as 1,5 have one column or two."""
    header = re.sub(r'"[^"]*"|\([^)]*\)', "", head[-1].strip()) if head else None
    for mark in ", ":
        examples = [line for line in lines if mark in line.strip() and '"' not in line]
        if not examples or decimal == mark or (decimal if header is None else mark not in header):
            continue
        if header is None or (", " in header and not decimal):  # as in "mass, g"
            problem = f"{quote_text(examples[0])} may be one number or two."
            one_number = Proposal("if it is one", {"decimal": ","})
            two_numbers = Proposal("if it is two", {"separator": mark})
            raise ReadError(problem, proposals=[one_number, two_numbers])
        return mark
    return DEFAULT_SEPARATOR


def _split_rows(text: str, separator: str) -> pa.LargeListArray:
    """Split `text`, with `csv` only up to the last quoted separator, line break or quote."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = pc.split_pattern(pa.array([text.encode(errors="replace")], TEXT_TYPE), "\n").values
    if separator == " ":
        lines = pc.replace_substring_regex(pc.utf8_trim_whitespace(lines), "  +", " ")
    mark = f"\\x{{{ord(separator):x}}}"
    cell = f' *"[^"{mark}]*"|[^"{mark}]*'
    is_plain = match_cells(lines, f"(?:{cell})(?:{mark}(?:{cell}))*") if '"' in text else np.True_
    quoted_count = int(np.flatnonzero(~is_plain).max(initial=-1)) + 1
    quoted_lines = (line + "\n" for line in lines[:quoted_count].to_numpy(zero_copy_only=False))
    reader = csv.reader(quoted_lines, delimiter=separator, skipinitialspace=True, strict=True)
    batches: list[pa.Array] = []
    try:
        for _ in range(0, quoted_count, BATCH_SIZE):
            batch: list[list[str]] = []
            batch.extend(islice(reader, BATCH_SIZE))  # extend keeps the rows before an error
            batches.append(pa.array(batch, ROW_TYPE))
    except csv.Error as error:
        raise InputError(
            f"row {BATCH_SIZE * len(batches) + len(batch) + 1} cannot be split into cells "
            f"({str(error)!r}). Check for an unmatched quotation mark."
        ) from None
    plain = pc.split_pattern(lines[quoted_count : len(lines) - text.endswith("\n")], separator)
    cells = pc.ascii_trim(plain.values, ' "') if '"' in text else plain.values
    return pa.concat_arrays([*batches, pa.LargeListArray.from_arrays(plain.offsets, cells)])


def _has_row_names(head: list[list[str]], text: str) -> bool:
    """Detect the quoted or sequential row names that R and pandas write without a header cell."""
    body = [row for row in head[1:] if any(row)]
    if not body or any(len(row) != len(head[0]) + 1 for row in body) or not any(head[0]):
        return False
    names = [row[0] for row in body]
    is_quoted = re.match(r'"[^\n]*\n"', text) and len(set(names)) == len(names)
    is_sequential = any(names == [str(i + first) for i in range(len(names))] for first in (0, 1))
    return bool(is_quoted or is_sequential) and any(row[-1] for row in body)
