"""Escaping of control characters in output that contains users' text."""

import re

# Unicode category Cc, except tab, line feed and the carriage return of a CRLF line ending.
CONTROL_CHARACTER = re.compile(r"(?![\t\n]|\r\n)[\x00-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character of `text` by its Python escape, such as \x1b.

    Unlike `printable`, this keeps tabs, line endings and non-breaking spaces, so it applies to
    a whole document as well as to one label.
    """
    return CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)
