"""The `run`, `report` and `replay_dataset` commands."""

from pathlib import Path
from typing import Any

from click import Argument, command

import qqcover
from qqcover.cli.flags import create_flag, create_option, create_path_option
from qqcover.errors import RESUME_MESSAGE, InputError, RunError, make_printable
from qqcover.report.escaping import escape_control_characters
lazy from qqcover.files import validate_outputs_are_not_inputs
lazy from qqcover.report.export import write_csv
lazy from qqcover.report.plots import style
lazy from qqcover.study.dry_run import format_dry_run
lazy from qqcover.study.results.provenance import get_protected_paths
lazy from qqcover.study.run import read_plan, validate_jobs

DIRECTORY_ARGUMENT = Argument(["directory"], type=Path)
FULL_FLAG = create_flag("--full", "Print every table, with all its rows.")


@command(
    "run",
    params=[
        Argument(["config"], type=Path),
        create_path_option("--out", "The output directory. By default, results/NAME."),
        create_option("--jobs", "Workers. By default, one for each core.", type=int),
        create_option("--replicates", "Datasets per cell, such as 1e6.", type=float),
        create_option("--seed", "Overrides the config's seed.", type=int),
        create_option("--scheduler", "The address of a Dask scheduler."),
        create_flag("--report", "Also write report.html."),
        FULL_FLAG,
        create_flag("--dry-run", "List the cells, estimate the time."),
    ],
    epilog="CONFIG is a YAML study; `qqcover init` writes one.",
)
def run_study(config: Path, dry_run: bool, full: bool, **options: Any) -> None:
    """Run or resume a study, and print its main results."""
    if dry_run:
        validate_jobs(options["jobs"])
        plan, inputs = read_plan(config, options["replicates"], options["seed"])
        print(
            escape_control_characters(format_dry_run(plan, inputs, options["out"], options["jobs"]))
        )
        return
    try:
        study = qqcover.run(config, **options)
    except KeyboardInterrupt:
        raise RunError(f"interrupted. {RESUME_MESSAGE}") from None
    print(study.format_tables() if full else study)


@command(
    "report",
    params=[
        DIRECTORY_ARGUMENT,
        create_path_option(
            "--export", "A directory for the tables (CSV, Markdown, LaTeX) and figures."
        ),
        FULL_FLAG,
    ],
)
def write_study_report(directory: Path, export: Path | None, full: bool) -> None:
    """Write report.html from a study's saved tables."""
    study = qqcover.load(directory)
    if full:
        print(study.format_tables(), end="\n\n")
    print(make_printable(study.report(export)))


@command(
    "replay",
    params=[
        DIRECTORY_ARGUMENT,
        create_option(
            "--distribution", 'A label, or a swept cell such as "t (df=5)".', required=True
        ),
        create_option("--n", "The sample size.", type=int, required=True),
        create_option("--replicate", "The dataset's index, from 0.", type=float, required=True),
        create_path_option("--plot", "Draw it with its bands or intervals: PNG, SVG or PDF."),
        create_path_option("--save", "Save the dataset as CSV."),
        create_flag("--overlay", "Draw the bands on one plot."),
    ],
)
def replay_dataset(
    directory: Path,
    distribution: str,
    n: int,
    replicate: float,
    plot: Path | None,
    save: Path | None,
    overlay: bool,
) -> None:
    """Rebuild one dataset of a study, with its results."""
    if save and save.suffix.lower() != ".csv":
        raise InputError(f"{save}: a dataset's name must end in .csv.")
    if overlay and not plot:
        raise InputError("--overlay needs --plot, to name the file.")

    study = qqcover.load(directory)
    validate_outputs_are_not_inputs([plot, save], get_protected_paths(study, [plot, save]))
    result = qqcover.replay(study, distribution, n, replicate)
    if plot:
        style.save_figure(result.plot(overlay=overlay), plot)
    if save:
        write_csv(result.to_frame(), save)
    print(result)
