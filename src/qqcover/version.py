"""The one place where our version is written, and the libraries' versions."""

from functools import cache
lazy from importlib.metadata import version

__version__ = "0.3.0"


@cache
def library_version(name: str) -> str:
    """Return the installed version of the distribution `name`."""
    return version(name)
