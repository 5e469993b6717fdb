"""The provenance that is saved with the tables, and the checksums that a replay verifies."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from qqcover.files import get_relative_path
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.plan import Plan
from qqcover.study.execute.checksums import get_block_checksums, get_result_checksum
from qqcover.study.execute.preflight import Dependencies
from qqcover.study.execute.tasks import compute_source_hash
from qqcover.study.results.rates import Accumulators
from qqcover.study.results.store import RESULT_FILES, get_run_directory
from qqcover.study.results.study import Study


def create_provenance(
    plan: Plan, inputs: Inputs, dependencies: Dependencies, directory: Path
) -> dict[str, Any]:
    """Return a run's metadata. Paths are relative to `directory`, so a project can be moved."""
    file_digests = dependencies.file_digests
    return {
        "config": plan.resolved,
        "fingerprint": compute_source_hash(),
        "origin": get_relative_path(inputs.directory or Path(), directory) if inputs.texts else ".",
        "inputs": sorted({get_relative_path(path, directory) for path in inputs.paths}),
        "reads": {get_relative_path(path, directory): file_digests[path] for path in file_digests},
    }


def get_protected_paths(study: Study, outputs: Iterable[Path | None]) -> list[Path]:
    """Return the input and result files of `study`, which none of `outputs` may replace."""
    relative_paths = [*study.metadata.get("inputs", ()), *study.metadata.get("reads", ())]
    input_paths = [get_run_directory(study) / path for path in relative_paths]
    # An input whose location is unknown, after a move or in format 1, is protected by file name.
    unlocated_names = {path.name for path in input_paths if not path.exists()}
    if "inputs" not in study.metadata:
        unlocated_names = {Path(name).name for name in study.metadata["files"]}
    name_matches = [p for p in outputs if p and {p.name, p.resolve().name} & unlocated_names]
    return [*input_paths, *name_matches, *(study.folder / name for name in RESULT_FILES)]


def create_work_table(accumulators: Accumulators, dependencies: Dependencies) -> pd.DataFrame:
    """Return the key, replicate count and checksums of each cell and measure in `accumulators`."""
    return pd.DataFrame(
        {
            "scenario": cell.scenario,
            "n": cell.n,
            "measure": measure.label,
            "key": dependencies.get_key(cell, measure),
            "replicates": accumulator.replicates,
            "checksums": get_block_checksums(accumulator),
            "first": get_result_checksum(accumulator),
        }
        for (cell, measure), accumulator in accumulators.items()
    )
