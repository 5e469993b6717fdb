"""The checkpoint: partial results in one SQLite file, from which a study resumes or extends."""

import json
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic

import numpy as np

from qqcover.errors import RESUME_MESSAGE, RunError
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.user.file_tracking import FileDigests

FLUSH_INTERVAL_SECONDS = 1.0
CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
logger = logging.getLogger("qqcover")


@contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    """Yield the checkpoint at `path`, and flush it on exit, even after an exception."""
    try:
        with closing(Checkpoint(path)) as checkpoint:
            yield checkpoint
    except sqlite3.OperationalError as error:
        raise RunError(
            f"cannot write {path}: {error}. Is the disk full? {RESUME_MESSAGE}"
        ) from None


class Checkpoint:
    """A store that holds, for each key, the latest accumulator and one per completed target count.

    Methods that load take `is_current`, which tests the digests of the data files that an entry
    depends on. Corrupt and stale entries are deleted.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pending: dict[tuple[str, int], tuple[Accumulator, bool, FileDigests]] = {}
        self._latest_counts: dict[str, int] = {}
        self._last_flush_time = monotonic()
        if not self._connect():
            logger.warning("The checkpoint is corrupt, so its work will be computed again.")
            self._db.close()
            self.path.unlink()
            self._connect()
        self._keys = {key for (key,) in self._db.execute("SELECT DISTINCT key FROM work")}

    def load_latest(
        self, key: str, max_count: int, is_current: Callable[[FileDigests], bool]
    ) -> tuple[Accumulator, FileDigests]:
        """Return the largest accumulator of at most `max_count` replicates, and its digests."""
        if key.encode() not in self._keys:
            return Accumulator(), {}
        query = (
            "SELECT replicates, tally FROM work WHERE key = ? AND replicates <= ? ORDER BY 1 DESC"
        )
        for count, blob in self._db.execute(query, (key, max_count)).fetchall():
            if not (entry := _decode_entry(key, count, blob)):
                logger.warning("A corrupt entry of the checkpoint will be computed again.")
            elif is_current(entry[1]):
                return entry
            self._db.execute("DELETE FROM work WHERE key = ? AND replicates = ?", (key, count))
        return Accumulator(), {}

    def put(
        self, key: str, accumulator: Accumulator, is_at_target: bool, file_digests: FileDigests
    ) -> None:
        """Buffer `accumulator` for the next flush. The next replaces it unless `is_at_target`."""
        self._pending.pop((key, self._latest_counts.pop(key, -1)), None)
        self._pending[key, accumulator.replicates] = accumulator, is_at_target, file_digests
        if not is_at_target:
            self._latest_counts[key] = accumulator.replicates

    def put_chunk(self, key: str, datasets: range, chunk: bytes, file_digests: FileDigests) -> None:
        """Insert the per-dataset results `chunk` of `datasets`. The next flush commits it."""
        row = key, datasets.start, datasets.stop, json.dumps(file_digests), chunk
        self._db.execute(
            "INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?, ?, ?)", (*row, _compute_crc(*row))
        )

    def iter_chunks(self, key: str) -> Iterator[tuple[range, bytes]]:
        """Yield the dataset indices and the bytes of each chunk of `key`, in order."""
        query = "SELECT start, stop, piece FROM pieces WHERE key = ? ORDER BY start, stop"
        return ((range(*bounds), chunk) for *bounds, chunk in self._db.execute(query, (key,)))

    def count_kept_replicates(self, key: str, is_current: Callable[[FileDigests], bool]) -> int:
        """Return how many consecutive datasets, starting at 0, have valid chunks for `key`."""
        query = "SELECT rowid, * FROM pieces WHERE key = ? ORDER BY start, stop"
        count = 0
        invalid_rowids = []
        for rowid, _, start, stop, digests, chunk, crc in self._db.execute(query, (key,)):
            text = digests.decode(errors="replace") if isinstance(digests, bytes) else ""
            is_valid = (
                isinstance(chunk, bytes)
                and crc == _compute_crc(key, start, stop, text, chunk)
                and is_current(json.loads(text))
            )
            if not is_valid:
                invalid_rowids.append((rowid,))
            elif start <= count:
                count = max(count, stop)
        self._db.executemany("DELETE FROM pieces WHERE rowid = ?", invalid_rowids)
        return count

    def flush_if_due(self) -> None:
        """Flush if more than FLUSH_INTERVAL_SECONDS have passed since the last flush."""
        if monotonic() - self._last_flush_time > FLUSH_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Commit the buffered accumulators and chunks in one transaction."""
        rows = [
            (key, count, is_at_target, _encode_entry(key, accumulator, file_digests))
            for (key, count), (accumulator, is_at_target, file_digests) in self._pending.items()
        ]
        with self._db:
            delete_superseded = "DELETE FROM work WHERE key = ? AND replicates < ? AND NOT at_goal"
            self._db.executemany(delete_superseded, self._pending)
            self._db.executemany("INSERT OR REPLACE INTO work VALUES (?, ?, ?, ?)", rows)
        self._pending.clear()
        self._last_flush_time = monotonic()

    def close(self) -> None:
        """Flush, and close the database."""
        try:
            self.flush()
        finally:
            self._db.close()

    def _connect(self) -> bool:
        """Open or create the database, and return whether it passes the integrity check."""
        self._db = sqlite3.connect(self.path)
        self._db.text_factory = bytes
        try:
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS work "
                "(key TEXT, replicates INT, at_goal INT, tally BLOB, PRIMARY KEY (key, replicates))"
            )
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS pieces (key TEXT, start INT, stop INT, reads TEXT, "
                "piece BLOB, crc INT, PRIMARY KEY (key, start, stop))"
            )
            self._db.execute("SELECT key, start, stop, reads, piece, crc FROM pieces LIMIT 0")
            self._db.execute("SELECT key, replicates, at_goal, tally FROM work LIMIT 0")
            return self._db.execute("PRAGMA integrity_check").fetchall() == [(b"ok",)]
        except UnicodeDecodeError:  # SQLite's error message can quote corrupt bytes
            return False
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in CORRUPTION_ERROR_CODES:
                raise
            return False


def _compute_crc(key: str, start: int, stop: int, digests_json: str, chunk: bytes) -> int:
    return zlib.crc32(chunk, zlib.crc32(ascii((key, start, stop, digests_json)).encode()))


def _encode_entry(key: str, accumulator: Accumulator, file_digests: FileDigests) -> bytes:
    """Return a JSON header line and the sums, compressed by zlib, which adds a checksum."""
    sizes = {name: len(values) for name, values in accumulator.sums.items()}
    sums = np.concatenate(list(accumulator.sums.values()))
    header = json.dumps(
        [key, accumulator.replicates, sizes, file_digests, accumulator.extremes, accumulator.failed]
    )
    return zlib.compress(header.encode() + b"\n" + sums.astype("<i8").tobytes(), 1)


def _decode_entry(key: str, count: int, blob: bytes) -> tuple[Accumulator, FileDigests] | None:
    """Invert `_encode_entry`. Return None if `blob` is corrupt or is not for `key` and `count`."""
    try:
        header, _, body = zlib.decompress(blob).partition(b"\n")
    except zlib.error, TypeError:
        return None
    stored_key, stored_count, sizes, file_digests, extremes, failed = json.loads(header)
    if (stored_key, stored_count) != (key, count):
        return None
    values = np.frombuffer(body, "<i8").astype(np.int64)
    arrays = np.split(values, np.cumsum(list(sizes.values()))[:-1])
    sums = dict(zip(sizes, arrays, strict=True))
    return Accumulator(count, sums, [*map(tuple, extremes)], failed), file_digests
