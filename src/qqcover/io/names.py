"""Match requested column and sheet names, and quote a file's text safely."""

import re
import unicodedata
from collections.abc import Sequence

from qqcover.errors import (
    InputError,
    create_unknown_name_error,
    format_truncated_list,
    make_printable,
)

MAX_LISTED_COUNT = 40
MAX_QUOTED_LENGTH = 80


def normalize_name(name: str) -> str:
    """Normalize the case, spaces and Unicode form of `name`, and escape control characters."""
    name = "".join(unicodedata.normalize("NFKC", name).casefold().split())
    return name if name.isprintable() else make_printable(name).lower()


def quote_text(text: str) -> str:
    return repr(text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "...")


def format_names(names: Sequence[str]) -> str:
    return format_truncated_list(map(quote_text, names[:MAX_LISTED_COUNT]), len(names))


def find_name_index(kind: str, name: str, names: Sequence[str]) -> int:
    """Return the index of the only match for `name` in `names`, preferring an exact match."""
    indices = [j for j, candidate in enumerate(names) if candidate == name]
    indices = indices or [
        j for j, candidate in enumerate(names) if normalize_name(candidate) == normalize_name(name)
    ]
    if len(indices) == 1:
        return indices[0]
    if indices:
        raise InputError(
            f"{kind} {quote_text(name)} is ambiguous: {len(indices)} {kind}s have that name "
            f"({format_names([names[j] for j in indices])}). Make the names unique."
        )
    call = re.fullmatch(r"(\w+)\(`?(.*?)`?\)", name.strip())
    if kind == "column" and call and normalize_name(call[2]) in map(normalize_name, names):
        # The closest match would be the untransformed column, which is not what was requested.
        raise InputError(
            f"{quote_text(name)} is not a column, and only a formula can evaluate it. For an "
            f"offset, add + offset({call[1]}(`{call[2]}`)) to the formula instead."
        )
    candidates = [candidate for candidate in names if len(candidate) <= MAX_QUOTED_LENGTH]
    error = create_unknown_name_error(kind, name, candidates, max_listed_count=0)
    raise InputError(f"{error} The {kind}s are {format_names(names)}.")
