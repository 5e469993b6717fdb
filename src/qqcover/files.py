"""Text decoding, and file writes that are atomic and never overwrite an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import charset_normalizer

from qqcover.errors import InputError

TEMPORARY_PREFIX = ".draft-"
ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_32_le", "utf_16_le"]  # by preference
# Errors that the user can fix by giving another path, unlike a full disk.
PATH_ERRORS = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def decode_text(data: bytes) -> str | None:
    """Return `data` decoded as Unicode or Windows-1252, or None if it is neither."""
    # A table or a config need not resemble prose, so the noise threshold is disabled.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=9, preemptive_behaviour=False
    )
    # The library's own ranking, designed for prose, would garble a minus sign in valid UTF-8.
    ranked = sorted(matches, key=lambda m: ("\0" in str(m), ENCODINGS.index(m.encoding)))
    return str(ranked[0]) if ranked else None


def validate_outputs_are_not_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Raise InputError if one of `outputs` is the same file as one of `inputs`, even by a link."""
    existing_inputs = [path for path in inputs if path.exists()]
    for output in outputs:
        if output and output.exists() and any(map(output.samefile, existing_inputs)):
            raise InputError(f"{output} is an input, and would be overwritten. Give another name.")


def get_relative_path(path: str | Path, directory: Path) -> str:
    """Return `path` relative to `directory` in POSIX form, or absolute if on another drive."""
    try:
        return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(directory))).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds.

    As with a plain write, symbolic links are followed, permissions are preserved, and a read-only
    file is not replaced.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}-{path.name[-50:]}")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write {path}: it is a directory or a device.")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.open("ab").close()  # fails if it is read-only
            temporary_path.touch(0o600)
            shutil.copymode(target, temporary_path)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except PATH_ERRORS as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from error
    except OSError as error:
        if error.errno is None:  # the message already names its file
            raise
        raise OSError(f"cannot write {path}: {os.strerror(error.errno)}.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
