"""Errors that carry the reader's options as data, for each interface to format."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qqcover.errors import InputError
lazy from qqcover.io.area import Area


class Hint(NamedTuple):
    """Options of `read_table`, and the `columns` to request in place of the user's names."""

    options: Mapping[str, Any] = frozendict()  # None names an option without giving a value
    columns: tuple[str, ...] = ()


class Proposal(NamedTuple):
    """An unverified change to a request. Areas are in the coordinates of the sheet."""

    condition: str  # when it applies, such as "if it is a summary"
    options: Mapping[str, Any] = frozendict()
    areas: Sequence[Area] = ()  # narrows `cell_range`
    renames: Mapping[str, str] = frozendict()  # from a normalized name to a range of cells
    scope: Sequence[Area] = ()  # the message lists each value in here that is not read


def cite_option(name: str, value: Any = None) -> Hint:
    return Hint(frozendict({name: value}))


def format_keywords(hint: Hint) -> str:
    """Format `hint` as the keywords of `qqcover.read`."""
    options = {**hint.options, "names": hint.columns} if hint.columns else hint.options
    keywords = [
        f"`{name}`" if value is None else f"{name}={value if value is True else json.dumps(value)}"
        for name, value in options.items()
    ]
    return ", ".join(keywords) + "".join(f", table[{json.dumps(name)}]" for name in hint.columns)


class ReadError(InputError):
    """An error whose message is a sequence of strings and hints."""

    def __init__(self, *parts: str | Hint, proposals: Sequence[Proposal] = ()) -> None:
        super().__init__(*parts)
        self.proposals = proposals
        self.format_hint: Callable[[Hint], str] = format_keywords

    def __str__(self) -> str:
        return "".join(p if isinstance(p, str) else self.format_hint(p) for p in self.args)
