"""The output directory of a study: loading, saving, archiving and locking."""

import errno
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from qqcover.errors import InputError
from qqcover.files import PATH_ERRORS, TEMPORARY_PREFIX, write_atomically
from qqcover.study.config.inputs import compute_text_digest
from qqcover.study.results.parquet import (
    FORMAT_VERSION,
    Metadata,
    UnreadableTableError,
    read_metadata,
    read_parquet,
    validate_same_run,
    write_parquet,
)
from qqcover.study.results.report_file import preserve_if_edited
from qqcover.study.results.study import REPLICATES_FILE, REPORT_FILE, Study
from qqcover.version import __version__, library_version

TABLE_NAMES = (
    *("counts", "power", "differences", "critical", "estimates", "comparisons", "aspects"),
    *("statistics", "lines", "extremes", "solutions", "rates"),
)
CHECKPOINT_FILE = ".qqcover-checkpoint"
LOCK_FILE = ".qqcover-lock"
INPUTS_FILE = "qqcover-inputs.json"
WORK_FILE = "qqcover-work.parquet"
RATES_FILE = "rates.parquet"
RESULT_FILES = (
    *(REPORT_FILE, INPUTS_FILE, WORK_FILE, REPLICATES_FILE),
    *(f"{name}.parquet" for name in TABLE_NAMES),
)
ARCHIVE_PREFIX = "earlier-"
INCOMPLETE_PREFIX = "incomplete-"
LIBRARIES = "numpy", "scipy", "numba", "statsmodels", "pandas", "pyarrow", "joblib"


def load(folder: str | Path) -> Study:
    """Open the results that a run saved.

    Parameters
    ----------
    folder : str or Path
        The run's `out`, or one of its subdirectories of earlier results. Results from any earlier
        version of qqcover open too. None of the user's saved code is run.

    Returns
    -------
    Study
        Its tables, as DataFrames.

    Examples
    --------
    >>> import qqcover, tempfile
    >>> directory = tempfile.mkdtemp()
    >>> config = {"n": 10, "replicates": 500, "distributions": {"skewed": "expon"}}
    >>> _ = qqcover.run(config, out=directory)
    >>> qqcover.load(directory).rates["replicates"].unique().tolist()
    [500]
    """
    study = _read_summary_tables(Path(folder).expanduser())
    replicates_path = study.folder / REPLICATES_FILE
    if study.metadata.get("kept") and replicates_path.exists():
        validate_same_run(replicates_path, study.metadata)
    return study


def _read_summary_tables(directory: Path) -> Study:
    """Return the study in `directory`, without checking its per-dataset results."""
    if not (directory / RATES_FILE).is_file():
        if (directory / CHECKPOINT_FILE).exists():
            raise InputError(
                f"the study in {directory} has not finished: it has a checkpoint but no "
                f"{RATES_FILE}. Run it again to resume."
            )
        raise InputError(f"there are no qqcover results in {directory}.")
    metadata = read_metadata(directory / RATES_FILE)
    names = metadata["tables"]
    if unknown_names := set(names) - set(TABLE_NAMES):
        raise InputError(f"{directory} lists an unknown table: {min(unknown_names)!r}.")
    tables = {name: read_parquet(directory / f"{name}.parquet", metadata) for name in names}
    return Study(directory, tables, metadata)


def read_work_table(study: Study) -> pd.DataFrame | None:
    """Return the key and checksums of each cell and measure of `study`, or None for format 1."""
    if study.metadata["format_version"] == 1:
        return None
    return read_parquet(study.folder / WORK_FILE, study.metadata)


def read_inputs(study: Study) -> dict[str, str]:
    """Return the saved text of the user functions and tables of `study`, by name."""
    if not (digests := study.metadata["files"]):
        return {}
    path = study.folder / INPUTS_FILE
    try:
        texts = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"a replay needs {path}: {error}") from None
    if {name: compute_text_digest(text) for name, text in texts.items()} != digests:
        raise InputError(f"{path} is not the one that these results came from.")
    return texts


def get_run_directory(study: Study) -> Path:
    """Return the run's output directory, to which the paths in the metadata of `study` refer."""
    directory = study.folder
    if directory.name.startswith(ARCHIVE_PREFIX) and not (directory / CHECKPOINT_FILE).exists():
        return directory.resolve().parent
    return directory.resolve()


def save_results(
    directory: Path,
    tables: dict[str, pd.DataFrame],
    work: pd.DataFrame,
    input_texts: dict[str, str],
    provenance: Metadata,
    write_replicates: Callable[[Path, dict[str, str]], None] | None = None,
) -> Study:
    """Write `tables`, `work` and `input_texts` to `directory`, and return them as a Study.

    Every new file is complete on disk before any old one is replaced, and RATES_FILE is replaced
    last. Previous results that the new ones do not contain are archived first.
    """
    metadata: Metadata = provenance | {
        "format_version": FORMAT_VERSION,
        "versions": {"qqcover": __version__} | {name: library_version(name) for name in LIBRARIES},
        "files": {name: compute_text_digest(text) for name, text in input_texts.items()},
        "tables": [name for name in TABLE_NAMES if name in tables],
        "kept": ["replicates"] if write_replicates else [],
        "work": compute_text_digest(" ".join(work["key"])),
    }
    frames = {f"{name}.parquet": tables[name] for name in metadata["tables"]} | {WORK_FILE: work}
    writers: dict[str, Callable[[Path, dict[str, str]], object]] = {
        name: partial(write_parquet, frame) for name, frame in frames.items()
    }
    if write_replicates:
        writers[REPLICATES_FILE] = write_replicates
    if input_texts:
        writers[INPUTS_FILE] = lambda path, _: path.write_text(json.dumps(input_texts))
    with ExitStack() as stack:  # on exit it renames the files in reverse order
        for name in sorted(writers, key=RESULT_FILES.index, reverse=True):
            temporary_path = stack.enter_context(write_atomically(directory / name))
            writers[name](temporary_path, {"qqcover": json.dumps(metadata)})
        if (directory / RATES_FILE).exists() and not _is_superset(
            directory, tables, work, metadata
        ):
            _archive_previous_results(directory)
        preserve_if_edited(directory / REPORT_FILE)
        for name in set(RESULT_FILES) - writers.keys():
            (directory / name).unlink(missing_ok=True)
    return load(directory)


def _is_superset(
    directory: Path, tables: dict[str, pd.DataFrame], work: pd.DataFrame, metadata: Metadata
) -> bool:
    """Return whether the new results contain all the replicates and rows saved in `directory`."""
    try:
        previous = load(directory)
        previous_work = read_work_table(previous)
    except InputError:
        return False
    if previous_work is None or not set(previous.metadata["kept"]) <= set(metadata["kept"]):
        return False
    if not set(previous.metadata["reads"].values()) <= set(metadata["reads"].values()):
        return False
    keys = ["scenario", "n", "measure", "key"]
    merged = previous_work.merge(work, "left", keys, suffixes=("", "_new"))
    has_all_replicates = bool((merged["replicates"] <= merged["replicates_new"]).all())
    return has_all_replicates and _get_rate_keys(previous.rates) <= _get_rate_keys(tables["rates"])


def _get_rate_keys(rates: pd.DataFrame) -> set[tuple[Any, ...]]:
    return set(rates[["scenario", "n", "band", "p"]].itertuples(index=False, name=None))


def _archive_previous_results(directory: Path) -> None:
    """Copy the results in `directory` to a new subdirectory, atomically.

    Every `earlier-N` loads: a replicates or work table from another run gets the prefix
    `unmatched-`, and summary tables that are corrupt or from several runs go to `incomplete-N`.
    """
    target_names = {name: name for name in RESULT_FILES if (directory / name).exists()}
    try:
        metadata = _read_summary_tables(directory).metadata
    except InputError:
        target = _create_archive(directory, INCOMPLETE_PREFIX, target_names)
    else:
        for name in target_names.keys() & {REPLICATES_FILE, WORK_FILE}:
            try:
                validate_same_run(directory / name, metadata)
            except InputError:
                target_names[name] = f"unmatched-{name}"
        # Two configs that alternate in one directory need only one archive each.
        duplicate = _find_archive(directory, metadata, set(target_names.values()) - {REPORT_FILE})
        target = duplicate or _create_archive(directory, ARCHIVE_PREFIX, target_names)
    logging.getLogger("qqcover").warning(
        f"This run does not contain the results that were in {directory}. They are now in {target}."
    )


def _find_archive(directory: Path, metadata: Metadata, names: set[str]) -> Path | None:
    """Return an archive in `directory` that has `metadata` and all the files `names`, if any."""
    for archive in sorted(directory.glob(f"{ARCHIVE_PREFIX}*")):
        with suppress(InputError):
            if load(archive).metadata == metadata and all((archive / n).exists() for n in names):
                return archive
    return None


def _create_archive(directory: Path, prefix: str, target_names: dict[str, str]) -> Path:
    """Copy each file in `target_names`, under its new name, to the first unused `prefix`N."""
    candidates = (directory / f"{prefix}{number}" for number in count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    temporary_directory = directory / (TEMPORARY_PREFIX + target.name)
    temporary_directory.mkdir()
    for name, target_name in target_names.items():
        try:  # a hard link avoids copying a large table of replicates
            os.link((directory / name).resolve(), temporary_directory / target_name)
        except OSError:
            shutil.copy2(directory / name, temporary_directory / target_name)
    return temporary_directory.rename(target)


def validate_output_directory(directory: Path) -> None:
    """Raise InputError if a run in `directory` would overwrite, or mix with, unrelated files."""
    if not directory.exists():
        return
    if not directory.is_dir():
        raise InputError(f"{directory} is a file, and the results need a directory.")
    names = {path.name for path in directory.iterdir() if not path.name.startswith(".")}
    table_files = {name for name in names & set(RESULT_FILES) if name.endswith(".parquet")}
    has_checkpoint = (directory / CHECKPOINT_FILE).exists()
    for name in sorted(table_files):
        try:
            read_metadata(directory / name)
        except UnreadableTableError:
            if not has_checkpoint:  # beside a checkpoint, it is a corrupt qqcover table
                raise InputError(
                    f"{directory / name} is not a qqcover result; choose another directory."
                ) from None
    if names and not table_files and not has_checkpoint:
        raise InputError(
            f"{directory} holds files that are not qqcover results, such as {min(names)!r}. "
            "Choose a new or empty directory."
        )


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and delete the temporary files of interrupted runs."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = _acquire_lock(directory / LOCK_FILE)
    except Timeout as error:
        raise InputError(
            f"another run is using {directory}. If none is, delete {error.lock_file}."
        ) from None
    except PATH_ERRORS as error:
        raise InputError(f"cannot write in {directory}: {error.strerror}.") from None
    try:
        for temporary_path in directory.glob(f"{TEMPORARY_PREFIX}*"):
            if temporary_path.is_dir():
                shutil.rmtree(temporary_path)
            else:
                temporary_path.unlink()
        yield
    finally:
        lock.release()


def _acquire_lock(path: Path) -> BaseFileLock:
    """Lock `path` without waiting. The operating system releases the lock if the process dies."""
    lock: BaseFileLock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        # Some network file systems have no locks, so the existence of a file serves instead.
        lock = SoftFileLock(f"{path}-held", timeout=0)
        lock.acquire()
    return lock
