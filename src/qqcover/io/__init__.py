"""Read tables from users' files: bytes -> a grid of cells -> a header -> typed columns."""

lazy from qqcover.io.source import read_table

__all__ = ["read_table"]
