"""The public exceptions, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches

RESUME_MESSAGE = "Work so far is saved; the same command carries on."


class InputError(ValueError):
    """The input cannot be used, and the message names the cause. The command exits with status 2.

    Examples
    --------
    >>> import qqcover
    >>> try:
    ...     qqcover.check([1.2, 0.7, "n/a", 1.9])
    ... except qqcover.InputError as error:
    ...     print(error)
    row 2 holds text, 'n/a', not a real number.
    """


class RowError(InputError):
    """The row at `row_index` is invalid. A caller that has the row labels formats the message."""

    def __init__(self, row_index: int, problem: str) -> None:
        super().__init__(row_index, problem)
        self.row_index = row_index
        self.problem = problem


class DegenerateDataError(InputError):
    """No band can be built for this dataset. A study counts it as a failure."""


class RunError(RuntimeError):
    """A study was stopped by something other than its input, such as a lost cluster.

    Its work so far is saved, and the same call carries on from there. The command exits with
    status 1.

    Examples
    --------
    >>> import qqcover
    >>> def run_with_one_retry(config):
    ...     try:
    ...         return qqcover.run(config)
    ...     except qqcover.RunError:
    ...         return qqcover.run(config)
    """


def create_unknown_name_error(
    kind: str, name: object, known: Iterable[str], max_listed_count: int = 30
) -> InputError:
    """Create the error for an unknown `name` of some `kind`, such as "band".

    It suggests the closest of the `known` names, and lists up to `max_listed_count` of them.
    """
    names = list(known)
    names_by_folded = {known_name.casefold(): known_name for known_name in names}
    message = f"unknown {kind} {name!r}."
    if matches := get_close_matches(str(name).casefold(), names_by_folded, n=1):
        message += f" Did you mean {names_by_folded[matches[0]]!r}?"
    if 0 < len(names) <= max_listed_count:
        message += f" Choose from: {', '.join(names)}."
    return InputError(message)


def make_printable(text: object) -> str:
    """Return `text` as a string in which every non-printable character is a backslash escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def format_truncated_list(names: Iterable[str], count: int) -> str:
    """Join `names`, the first of `count` items, and state how many are omitted."""
    listed = list(names)
    text = ", ".join(listed)
    return f"{text} and {count - len(listed):,} more" if count > len(listed) else text
