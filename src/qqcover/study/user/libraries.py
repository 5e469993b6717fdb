"""Distinguishing installed libraries, which every worker has, from user modules."""

import os
import site
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType


def is_installed(path: str) -> bool:
    """Return whether `path` is in the standard library, in site-packages or in qqcover."""
    real_path = os.path.realpath(path)
    # A layered environment reaches another prefix's site-packages through a .pth file.
    is_in_site_packages = bool({"site-packages", "dist-packages"} & set(Path(real_path).parts))
    return is_in_site_packages or real_path.startswith(_get_library_directories())


def is_user_module(module: ModuleType | None) -> bool:
    """Return whether `module` is a script, a notebook, or Python source outside any library."""
    if module is None or module.__name__ == "__main__":
        return True
    path = vars(module).get("__file__") or ""
    return path.endswith(".py") and not is_installed(path)


@cache
def _get_library_directories() -> tuple[str, ...]:
    directories = [
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        str(Path(__file__).parents[2]),
    ]
    return tuple(os.path.realpath(directory) + os.sep for directory in directories)
