"""Facts about a dataset or a fit that the user should be told, as data. `report` words them."""

from typing import Any, NamedTuple


class Note(NamedTuple):
    """A fact of some `kind`, such as "separation", with the `values` that its sentence quotes."""

    kind: str
    values: frozendict[str, Any] = frozendict()
