"""Size limits. A small file can decompress to any size, so each reader checks before loading."""

from qqcover.errors import InputError

MAX_SIZES = {"bytes": 500_000_000, "cells": 25_000_000, "columns": 16_384}
HEAD_ROW_COUNT = 100  # non-empty rows that are searched for the header and the decimal mark


def validate_size(size: int, unit: str) -> None:
    if size > MAX_SIZES[unit]:
        raise InputError(
            f"the table is too large: it takes more than {MAX_SIZES[unit]:,} {unit}. "
            "Save the required rows and columns in a separate file."
        )
