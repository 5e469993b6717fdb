"""Tracking of the data files that user functions read, so that an edit invalidates results."""

import os
import stat
import sys
from contextvars import ContextVar
from functools import cache, lru_cache
from hashlib import blake2b, file_digest
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from qqcover.study.user.libraries import is_installed

type FileDigests = dict[str, str]  # content digests, by the path that the function opened
SYSTEM_PREFIXES = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/")
# Compiled libraries open these without an audit event, so they are detected by file name.
DATA_SUFFIXES = (".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".nc", ".csv", ".tsv")


class FileTracker:
    """The digests of the files that one run's functions read, but do not write, in this process."""

    def __init__(self) -> None:
        self.digests: FileDigests = {}
        self._signatures: dict[str, tuple[int, int]] = {}
        self._written_paths: set[str] = set()
        _install_audit_hook()

    def record_read(self, path: str) -> None:
        """Hash the regular file `path`, unless its modification time and size are unchanged."""
        if path.endswith(".pyc") and "__pycache__" in path:
            path = source_from_cache(path)
        if "__pycache__" in path or path.startswith(SYSTEM_PREFIXES) or path in self._written_paths:
            return
        try:
            status = Path(path).stat()
        except OSError, ValueError:
            return
        signature = status.st_mtime_ns, status.st_size
        if self._signatures.get(path) != signature and stat.S_ISREG(status.st_mode):
            self._signatures[path] = signature
            if not is_installed(path):
                self.digests[path] = compute_file_digest(path)

    def record_if_data_path(self, value: Any, directory: str) -> None:
        """Record `value` if it names a data file in the working directory or in `directory`."""
        if isinstance(value, str) and value.endswith(DATA_SUFFIXES):
            self.record_read(value)
            self.record_read(str(Path(directory, value)))

    def record_write(self, path: str) -> None:
        """Stop tracking `path`, which is an output rather than an input."""
        self._written_paths.add(path)
        self.digests.pop(path, None)


active_tracker: ContextVar[FileTracker | None] = ContextVar("active_tracker", default=None)


@lru_cache(maxsize=64)
def get_file_tracker(run_id: str) -> FileTracker:
    """Return this process's tracker for the run `run_id`."""
    return FileTracker()


def compute_file_digest(path: str) -> str:
    """Return the digest of the content of `path`, or an empty string if it is unreadable."""
    try:
        with active_tracker.set(None), Path(path).open("rb") as file:
            return file_digest(file, lambda: blake2b(digest_size=16)).hexdigest()
    except OSError:
        return ""


@cache
def _install_audit_hook() -> None:
    """Install the hook once. It cannot be removed, so it acts only while a tracker is active."""

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "sqlite3.connect") or (tracker := active_tracker.get()) is None:
            return
        if isinstance(arguments[0], str | bytes | os.PathLike):
            path = os.fsdecode(arguments[0])
            if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
                tracker.record_write(path)
            else:
                tracker.record_read(path)

    sys.addaudithook(handle_event)
