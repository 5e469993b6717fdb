"""Format the flags and commands that the output suggests, for the user's shell."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from qqcover.cli.flags import LAYOUT_OPTIONS, MODEL_OPTIONS
from qqcover.errors import make_printable
lazy from qqcover.io.hints import Hint

# Columns and sheets also match by the escaped spelling of their control characters.
NAME_PARAMETERS = {"column", "formula", "by", "weights", "offset", "trials", "event", "sheet"}
NAME_PARAMETERS |= {"time", "cluster", "coordinates", "dispersion", "zero_inflation"}


def format_command(flags: Mapping[str, Any]) -> str:
    """Return the `qqcover check` command with `flags`, except for its output flags."""
    file = flags["file"]
    arguments = ["qqcover", "check", f"./{file}" if file != "-" and file[0] == "-" else file]
    for flag in MODEL_OPTIONS + LAYOUT_OPTIONS:
        value = flags[flag.name]
        if value is not None and value is not False and value != flag.default:
            arguments += _create_arguments(flag.name, value)
    return _join_arguments(arguments)


def format_flags(hint: Hint) -> str:
    """Format a hint of the file reader as flags."""
    options = {**hint.options, "column": hint.columns}
    return _join_arguments(a for item in options.items() for a in _create_arguments(*item))


def _create_arguments(name: str | None, value: Any) -> list[str]:
    """Return the flag of parameter `name`, once for each item of `value`."""
    flag = next(option.opts[0] for option in MODEL_OPTIONS + LAYOUT_OPTIONS if option.name == name)
    if value is None or value is True:
        return [flag]
    if name in ("exclude_rows", "censoring_limits") and value and not isinstance(value, str):
        value = ",".join(map(str, value))
    arguments = []
    for item in map(str, value if isinstance(value, list | tuple) else [value]):
        if name in NAME_PARAMETERS or item == "\t":
            item = make_printable(item if item == "\t" else re.sub(r"\s", " ", item))
        arguments += [f"{flag}={item}"] if item.startswith("-") else [flag, item]
    return arguments


def _join_arguments(arguments: Iterable[str]) -> str:
    """Quote `arguments` for this platform's shell, and join them."""
    return " ".join(map(quote_for_cmd if sys.platform == "win32" else quote_for_sh, arguments))


def quote_for_sh(argument: str) -> str:
    """Quote `argument` for a POSIX shell, with any control characters as octal escapes."""
    if argument.isprintable():
        return shlex.quote(argument)
    encoded = argument.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^\w ./-]", lambda match: b"\\%03o" % match[0][0], encoded)
    return f"$'{escaped.decode()}'"


def quote_for_cmd(argument: str) -> str:
    """Quote `argument` for cmd.exe, whose operators include the | and ^ of a formula."""
    if re.fullmatch(r"[\w.:/\\-]+", argument):
        return argument
    if argument.count("%") > 1:  # cmd.exe expands %name% even within quotes
        return "^%".join(part and quote_for_cmd(part) for part in argument.split("%"))
    # Backslashes are doubled before a quote. Doubling a quote keeps cmd.exe within the string.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""') + '"'
