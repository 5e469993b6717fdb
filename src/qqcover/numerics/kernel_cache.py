"""The disk cache of compiled kernels, keyed on all the source that a kernel can compile in.

numba's own key covers only the file that defines a kernel. The compiled code also holds its
callees and constants from other files, so it would outlive an upgrade that changed only those.
"""

import glob
import logging
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

# Only eager imports at the top level count, since numba cannot resolve a lazy one.
FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(FunctionCache):
    """A numba function cache in which a corrupt file is a miss and a failed write is ignored.

    Parameters
    ----------
    function : callable
        The Python function that is compiled.

    Raises
    ------
    RuntimeError
        If no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source_hash = compute_source_hash(function.__module__)
        self._file_prefix = self._impl.filename_base.partition("-")[0]
        # With the hash in the file names, an interrupted write cannot expose older machine code.
        file_stem = f"{self._file_prefix}-{self._source_hash}.{sys.implementation.cache_tag}"
        self._cache_file = IndexDataCacheFile(self.cache_path, file_stem, self._source_hash)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compilation for the signature `sig`, or None if there is none."""
        try:
            compilation = super().load_overload(sig, target_context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            compilation = None
            with suppress(OSError):
                self.flush()
        if compilation is None:
            _log_compilation_notice()
        return compilation

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the compilation `data` for the signature `sig`, and delete outdated files."""
        with suppress(Exception):  # The disk may be full, or the index still corrupt.
            for name in glob.glob(f"{self._file_prefix}-*.nb[ic]", root_dir=self.cache_path):  # noqa: PTH207
                if self._source_hash not in name:
                    os.unlink(f"{self.cache_path}/{name}")  # noqa: PTH108
            super().save_overload(sig, data)


@cache
def compute_source_hash(module_name: str) -> str:
    """Hash the source of a module and of all that it imports, transitively, from its package."""
    sources: dict[str, str] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name], imported_names = _read_module(name)
            pending += imported_names
    return blake2b(repr(sorted(sources.items())).encode(), digest_size=8).hexdigest()


@cache
def _read_module(module_name: str) -> tuple[str, list[str]]:
    """Return a module's source, and the names of the modules that it imports from its package."""
    module: Any = sys.modules[module_name]
    source = module.__spec__.loader.get_source(module_name)
    package_prefix = module_name.partition(".")[0] + "."
    candidates = []
    for parent, members in FROM_IMPORT.findall(source):
        candidates += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    return source, [
        name for name in candidates if name.startswith(package_prefix) and name in sys.modules
    ]


@cache
def _log_compilation_notice() -> None:
    logging.getLogger("qqcover").warning("Compiling kernels. This happens once; they are cached.")
