"""Aliases for the column names that a formula would misread, such as yield, C, 1 and `a b`."""

import keyword
import re
from collections.abc import Container

from qqcover.io.names import normalize_name

QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
# Strings are matched so that they are skipped. A function or a keyword argument is not a column.
NAME = re.compile(rf"`([^`]*)`|{QUOTED}|%in%|(?<![\w.])([^\W\d][\w.]*+)(?!\s*(?:\(|=[^=]))")
Q_NAME = re.compile(r"""\bQ\(\s*(?:"([^"`]*)"|'([^'`]*)')\s*\)""")
ALIAS = re.compile(r"_alias_((?:[0-9a-f]{2})*)_")
UNQUOTED_NAME = re.compile(r"[^\W\d][\w.]*")


def mask_quotes(formula: str) -> str:
    """Return `formula` with an underscore for each character of a string or a quoted name."""
    return re.sub(QUOTED, lambda match: "_" * len(match[0]), formula)


def convert_patsy_quotes(formula: str) -> str:
    """Return `formula` with `a b` in place of patsy's Q("a b")."""
    return Q_NAME.sub(lambda match: f"`{match[1] or match[2]}`", formula)


def find_candidate_names(formula: str) -> list[str]:
    """Return every name in `formula` that may refer to a column."""
    matches = NAME.findall(convert_patsy_quotes(formula))
    return [quoted or unquoted for quoted, unquoted in matches if quoted or unquoted]


def quote_name(name: str) -> str:
    """Return `name`, in backticks unless it is an identifier."""
    return name if name.isidentifier() else f"`{name}`"


def encode_name(name: str, reserved: Container[str]) -> str:
    """Return `name` if it is a safe identifier, and otherwise an alias that encodes it."""
    is_safe = name.isidentifier() and name.isascii() and not ALIAS.search(name)
    if is_safe and not keyword.iskeyword(name) and name not in reserved:
        return name
    return f"_alias_{name.encode(errors='surrogatepass').hex()}_"


def encode_names(formula: str, columns: list[str], reserved: Container[str]) -> str:
    """Return `formula` with `encode_name` applied to each quoted name and each of `columns`."""
    folded_columns = set(map(normalize_name, columns))

    def replace_name(match: re.Match[str]) -> str:
        if match[1] is not None:
            return f" {encode_name(match[1], reserved)} "
        if not (name := match[2]) or normalize_name(name) not in folded_columns:
            return match[0]
        # In poly(t, 2, raw=T), T is R's TRUE and not a case-insensitive match for the column t.
        if name in ("T", "F") and re.search(r"\w\s*=\s*$", formula[: match.start()]):
            return name
        return encode_name(name, reserved)

    return NAME.sub(replace_name, formula)


def decode_names(text: str, quoted: bool = False) -> str:
    """Replace the aliases in `text` with names, in backticks if `quoted` or a call needs them."""

    def replace_alias(match: re.Match[str]) -> str:
        name = bytes.fromhex(match[1]).decode(errors="replace")
        if text.startswith("(", match.end()):  # a function such as as.factor
            return name
        in_call = text.count("(", 0, match.start()) > text.count(")", 0, match.start())
        return f"`{name}`" if quoted or (in_call and not UNQUOTED_NAME.fullmatch(name)) else name

    return ALIAS.sub(replace_alias, text)


def format_factor(factor: str) -> str:
    """Return the encoded expression `factor` as it must be written in a formula."""
    return decode_names(factor, quoted=True)
