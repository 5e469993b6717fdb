"""Verification that the current code and data files regenerate the datasets of a saved study."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from qqcover.errors import InputError
from qqcover.study.config.plan import Cell
from qqcover.study.execute.checksums import get_block_checksums, get_result_checksum
from qqcover.study.execute.tasks import Job, Task, compute_source_hash, run_task
from qqcover.study.results.store import read_work_table
from qqcover.study.results.study import Study
from qqcover.study.user.file_tracking import FileDigests

DATA_RTOL = 1e-9
RESULT_RTOL = 1e-6  # a fit is only as precise as its optimizer
VERIFIED_EXTREME_COUNT = 2  # per measure, where checksums already verify the datasets
MAX_MATCH_PROBABILITY = 1e-6  # that other datasets have the same extremes


def select_cell_rows(table: pd.DataFrame, cell: Cell) -> pd.DataFrame:
    """Return the rows of `table` that belong to `cell`."""
    return table[(table["scenario"] == cell.scenario) & (table["n"] == cell.n)]


def verify_datasets(study: Study, cell: Cell, replicate: int) -> None:
    """Raise InputError unless dataset `replicate` of `cell` can be regenerated as in `study`.

    Changed code often generates the same datasets, so recorded ones are regenerated and compared.
    """
    user_functions = Job(cell, cell.measures).functions
    is_same_source = study.metadata["fingerprint"] == compute_source_hash()
    if is_same_source and not user_functions:
        return
    work = read_work_table(study)
    extremes = select_cell_rows(study.extremes, cell) if len(study.extremes) else study.extremes
    if work is None:
        is_identified = _compute_match_probability(extremes, study, cell) < MAX_MATCH_PROBABILITY
    else:
        is_identified = _verify_checksums(select_cell_rows(work, cell), cell, replicate)
        if len(extremes):
            extremes = extremes[extremes["rank"] <= VERIFIED_EXTREME_COUNT]
    if is_identified and _verify_extreme_replicates(extremes, cell):
        return
    if is_same_source:
        cause = f"something that {user_functions[0].name} depends on has changed"
    else:
        version = study.metadata["versions"]["qqcover"]
        cause = f"they come from qqcover {version}, whose code or libraries differ from those here"
    raise InputError(
        f"the datasets that were counted in {study.folder} cannot be rebuilt: {cause}. "
        "Run the study again, and replay the new results."
    )


def verify_data_files(study: Study, file_digests: FileDigests) -> None:
    """Raise InputError if a file in `file_digests` had other content when `study` ran."""
    digests_by_name = defaultdict(set)
    for path, digest in study.metadata.get("reads", {}).items():
        digests_by_name[Path(path).name].add(digest)
    for path, digest in file_digests.items():
        expected_digests = digests_by_name[Path(path).resolve().name]
        if expected_digests and digest not in expected_digests:
            raise InputError(
                f"{path} has changed since the study ran, so its datasets cannot be rebuilt. "
                "Restore the file, or run the study again."
            )


def _verify_checksums(work: pd.DataFrame, cell: Cell, replicate: int) -> bool:
    """Return whether `work` matches at dataset 0 and at the powers of two around `replicate`."""
    stored = work.set_index("measure")
    expected = stored["checksums"].iloc[0]
    indices = {0, replicate.bit_length(), replicate.bit_length() + 1}
    for index in sorted(indices.intersection(np.flatnonzero(expected).tolist())):
        start = (1 << index) // 2
        measures = cell.measures if index == 0 else cell.measures[:1]
        (accumulators,) = run_task(Task((Job(cell, measures),), start, start + 1)).accumulators
        actual = get_block_checksums(accumulators[0])
        if len(actual) <= index or not np.isclose(actual[index], expected[index], DATA_RTOL, 0):
            return False
        if index == 0:
            expected_results = stored["first"][[measure.label for measure in measures]]
            actual_results = [get_result_checksum(accumulator) for accumulator in accumulators]
            if not np.allclose(actual_results, expected_results, RESULT_RTOL, 0):
                return False
    return True


def _verify_extreme_replicates(extremes: pd.DataFrame, cell: Cell) -> bool:
    """Return whether each dataset in `extremes` gives its recorded value, or fails, again."""
    measures = {measure.label: measure for measure in cell.measures}
    for row in extremes.itertuples():
        job = Job(cell, (measures[row.measure],))
        ((accumulator,),) = run_task(Task((job,), row.replicate, row.replicate + 1)).accumulators
        if row.kind == "failed":
            if not accumulator.failed:
                return False
        elif not accumulator.extremes or not np.isclose(
            accumulator.extremes[0][0], row.value, RESULT_RTOL, 0
        ):
            return False
    return True


def _compute_match_probability(extremes: pd.DataFrame, study: Study, cell: Cell) -> float:
    """Return the probability that unrelated datasets match `extremes`, as format 1 needs."""
    counts = select_cell_rows(study.counts, cell)
    probabilities = defaultdict[str, float](lambda: 1.0)
    for row in extremes.itertuples():
        if row.kind == "extreme":
            band = counts[counts["band"] == row.measure]  # empty for a continuous line measure
            match_count = band["datasets"][band["outside"] == row.value].sum()
            probabilities[row.measure] *= match_count / max(band["datasets"].sum(), 1)
    return min(probabilities.values(), default=1.0)
