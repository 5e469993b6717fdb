"""A catalogue entry, and the checks of a name or number that a user typed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any

from qqcover.errors import create_unknown_name_error


@dataclass(frozen=True)
class CatalogueEntry:
    """One choice in a table of the catalogue.

    Attributes
    ----------
    load : callable
        Returns the definition. Its first call resolves the lazy import of the defining module.
    summary : str
        The one-line description that `qqcover list` prints.
    """

    load: Callable[[], Any]
    summary: str

    def __getstate__(self) -> dict[str, Any]:
        """Replace the `load` lambda, which pickle cannot name, by the definition itself."""
        return vars(self) | {"load": partial(itemgetter(0), [self.load()])}


def resolve_name(kind: str, raw_name: object, names: Iterable[str]) -> str:
    """Return the element of `names` that matches `raw_name`, ignoring case, hyphens and spaces.

    `kind`, such as "band", describes the names in the error that an unknown `raw_name` raises.
    """
    names = list(names)
    if raw_name in names:
        return str(raw_name)
    folded = str(raw_name).strip().casefold()
    for name in names:
        if name.casefold() in (folded, folded.replace("-", "_").replace(" ", "_")):
            return name
    raise create_unknown_name_error(kind, raw_name, names)


def is_number(value: object) -> bool:
    """Return whether `value` is a real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)
