"""Rectangles of cells, and their names in a spreadsheet, such as B3:E20."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Area(NamedTuple):
    """A rectangle of cells, with inclusive zero-based bounds."""

    top: int
    left: int
    bottom: int
    right: int

    def intersect(self, other: Area) -> Area | None:
        area = Area(*np.maximum(self[:2], other[:2]), *np.minimum(self[2:], other[2:]))
        return area if area.top <= area.bottom and area.left <= area.right else None

    def __str__(self) -> str:
        first, last = format_column(self.left), format_column(self.right)
        return f"{first}{self.top + 1}:{last}{self.bottom + 1}"


def format_column(index: int) -> str:
    return (format_column(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def parse_column(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**i for i, letter in enumerate(letters[::-1])) - 1


def format_range(areas: Iterable[Area]) -> str:
    return ",".join(map(str, areas))
