"""The commands that analyze a user's data file."""

import json
import re
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from click import command, get_current_context
lazy import numpy as np
lazy import pandas as pd

import qqcover
from qqcover.catalogue.bands import PLOT_VIEWS
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.catalogue.models import MODELS
from qqcover.cli.advice import format_coverage, format_suggestions, suggest_commands
from qqcover.cli.commands import format_flags
from qqcover.cli.flags import (
    DIRECTIONS_OPTIONS,
    FILE_ARGUMENT,
    FILE_HELP,
    LAYOUT_OPTIONS,
    MODEL_OPTIONS,
    OUTPUT_OPTIONS,
)
from qqcover.cli.power import POWER_OPTIONS, parse_power_flags
from qqcover.errors import InputError
from qqcover.files import validate_outputs_are_not_inputs
from qqcover.options import PARAMETER_FORMULAS, Options
lazy from qqcover.checks.advice.transforms import TRANSFORMS
lazy from qqcover.data.aliases import find_candidate_names
lazy from qqcover.data.assembly import get_row_column_names, read_row_column
lazy from qqcover.data.reading import create_file_columns
lazy from qqcover.data.values import as_numbers
lazy from qqcover.io import read_table
lazy from qqcover.io.names import format_names
lazy from qqcover.io.table import FileTable
lazy from qqcover.report.coefficient_tables import (
    MAX_SUMMARY_ROWS,
    format_intervals,
    format_term_tests,
)
lazy from qqcover.report.dependence_notes import OPTION_FORMATTER
lazy from qqcover.report.plots.style import save_figure
lazy from qqcover.report.power_table import format_power
lazy from qqcover.report.serialization import to_json_value

COLUMN_PARAMETERS = "weights", "offset", "trials", "event"


@command(
    params=[FILE_ARGUMENT, *MODEL_OPTIONS, *OUTPUT_OPTIONS, *POWER_OPTIONS, *LAYOUT_OPTIONS],
    epilog=FILE_HELP,
)
def check(**flags: Any) -> None:
    """Are the data consistent with their model?"""
    options = {field.name: flags[field.name] for field in fields(Options)}
    options["aspects"] = ",".join(flags["aspects"]) if flags["aspects"] else None
    family = Options(**options).family  # validates the options before the file is read
    priors = _parse_priors(flags["prior"])
    args = SimpleNamespace(**flags)
    args.view = resolve_name("view", args.view, PLOT_VIEWS)
    args.intervals, args.tests = (
        name and resolve_name("interval method", name, INTERVAL_METHODS)
        for name in (args.intervals, args.tests)
    )
    args.bayes |= bool(priors or args.posterior_plot or args.posterior_qq)
    _validate_flag_combinations(args)
    compute_power = parse_power_flags(flags)
    _validate_output_paths(
        args.file, args.plot, args.posterior_plot, args.posterior_qq, args.power_plot
    )

    get_current_context().with_resource(OPTION_FORMATTER.set(format_flags))
    result = _run_check(flags, options, family)
    posterior = result.posterior(**priors) if args.bayes else None
    intervals = result.compute_intervals(args.intervals) if args.intervals else None
    tests = result.test_terms(args.tests) if args.tests else None
    power = compute_power(result) if compute_power else None
    _save_plots(result, posterior, args)
    if power is not None and args.power_plot:
        power.save(args.power_plot)
    if args.as_json:
        _print_json(
            result.to_dict()
            | ({"intervals": to_json_value(intervals)} if args.intervals else {})
            | ({"tests": to_json_value(tests)} if args.tests else {})
            | ({"posterior": posterior.to_dict()} if posterior else {})
            | ({"suggest": to_json_value(suggest_commands(result, flags))} if args.suggest else {})
            | ({"coverage": to_json_value(result.coverage())} if args.coverage else {})
            | ({"power": to_json_value(power)} if args.power else {})
        )
        return
    print(*filter(None, [result, posterior]), sep="\n\n", flush=True)
    is_in_answer = (
        args.intervals == RECOMMENDED and 0 < len(result.coefficients) <= MAX_SUMMARY_ROWS
    )
    if intervals is not None and not is_in_answer:
        scale = result.procedure.model.link.scale
        print("", *format_intervals(intervals, args.level, scale), sep="\n", flush=True)
    if tests is not None:
        print("", *format_term_tests(tests), sep="\n", flush=True)
    if args.suggest:
        print("\n" + format_suggestions(suggest_commands(result, flags), result), flush=True)
    if args.coverage:
        print("\n" + format_coverage(result.coverage(), args.level), flush=True)
    if power is not None:
        print("\n" + format_power(power), flush=True)


@command(params=[FILE_ARGUMENT, *DIRECTIONS_OPTIONS, *LAYOUT_OPTIONS], epilog=FILE_HELP)
def directions(
    x: str, y: str, ratio: float, level: float, plot: Path | None, as_json: bool, **flags: Any
) -> None:
    """Fit y on x, x on y, and the orthogonal line."""
    _validate_output_paths(flags["file"], plot)
    table = _read_file(flags, [x, y], allow_groups=False)
    result = qqcover.directions(table.read_numbers(x), table.read_numbers(y), ratio, level)
    if plot:
        result.save(plot)
    if as_json:
        _print_json(result.to_dict())
    else:
        print(result)


def _validate_flag_combinations(args: SimpleNamespace) -> None:
    """Raise InputError if `args` holds flags that exclude or require one another."""
    if args.column and args.formula:
        raise InputError("give --column or --formula, not both.")
    if (args.compare or args.no_band) and not args.plot:
        raise InputError(f"{'--compare' if args.compare else '--no-band'} needs --plot.")
    if args.compare and args.no_band:
        raise InputError("give --compare or --no-band, not both.")
    if (args.by or args.each) and (args.compare or args.bayes or args.suggest or args.coverage):
        raise InputError(
            "--compare, --bayes, --suggest and --coverage do not go with --by or --each."
        )
    if (args.by or args.each) and (args.intervals or args.tests):
        raise InputError("--intervals and --tests do not go with --by or --each.")
    if args.transform and args.formula:
        raise InputError('--transform is for --column. In a formula, write "log(y) ~ x".')
    if len(args.column) > 1 and args.by:
        raise InputError("--by takes one --column. To check columns one by one, use --each.")


def _run_check(flags: dict[str, Any], options: dict[str, Any], family: str) -> Any:
    """Read the file and return a Check, or the Checks of its groups for --by and --each."""
    columns, formula, by, each = (flags[name] for name in ("column", "formula", "by", "each"))
    extra_columns = {key: flags[key] for key in COLUMN_PARAMETERS if flags[key]}
    dependence_columns = _get_dependence_columns(flags)
    extra_names = [*by, *extra_columns.values(), *get_row_column_names(dependence_columns)]
    data: Any
    if formula:
        formulas = " ".join([formula, *(flags[name] or "" for name in PARAMETER_FORMULAS)])
        table = _read_file(
            flags, [*find_candidate_names(formulas), *extra_names], allow_groups=False
        )
        data = create_file_columns(table)
    else:
        table = _read_file(flags, [*columns, *extra_names], allow_groups=not extra_names)
        data = _read_samples(table, columns, family, flags["transform"], each and not by)
    options |= {key: table.read_numbers(name) for key, name in extra_columns.items()}
    file_columns = create_file_columns(table)
    for key, name in dependence_columns.items():
        options[key] = name and read_row_column(key, name, file_columns.rows, True, file_columns)
    if labels := flags["exclude_rows"]:
        options["exclude_rows"] = ",".join(labels).replace(",", " ").split()
    if by or each:
        keys = [table.read_labels(name) for name in by] or None
        return qqcover.check_each(data, formula, by=keys, **options)
    return qqcover.check(data, formula, **options)


def _get_dependence_columns(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords `time`, `cluster` and `coordinates` that `flags` specify."""
    columns = {key: flags[key] for key in ("time", "cluster", "coordinates") if flags[key]}
    if columns.get("cluster", "").casefold() == "false":
        columns["cluster"] = False
    if len(columns.get("coordinates", ())) == 1:
        (columns["coordinates"],) = columns["coordinates"]
    return columns


def _save_plots(result: Any, posterior: Any, args: SimpleNamespace) -> None:
    """Save each plot of `result` and `posterior` for which `args` has a path."""
    if args.compare:
        names = re.split(r"[,\s]+", args.compare.strip())
        save_figure(result.compare(*names, view=args.view), args.plot)
    elif args.plot:
        result.save(args.plot, args.view, band=not args.no_band)
    for path, view in (args.posterior_plot, "priors"), (args.posterior_qq, "qq"):
        if path:
            posterior.save(path, view)


def _validate_output_paths(file: str, *plots: Path | None) -> None:
    """Raise InputError if any of `plots` is the input `file` or another of `plots`."""
    validate_outputs_are_not_inputs(plots, [Path("/dev/stdin" if file == "-" else file)])
    paths = [path.resolve() for path in plots if path]
    if len(set(paths)) < len(paths):
        raise InputError("each plot needs a different output file.")


def _read_file(flags: dict[str, Any], names: list[str], allow_groups: bool) -> FileTable:
    """Read the columns `names` from the file in `flags`, with its layout flags."""
    options = {str(flag.name): flags[str(flag.name)] for flag in LAYOUT_OPTIONS}
    return read_table(
        flags["file"], names, allow_groups=allow_groups, format_hint=format_flags, **options
    )


def _read_samples(
    table: FileTable, columns: Sequence[str], family: str, transform: str | None, as_dict: bool
) -> pd.Series | dict[str, pd.Series]:
    """Return one sample, or several by name. Binomial successes may be TRUE and FALSE."""
    read = table.read_column if MODELS[family].load().has_trials else None
    samples = [table.read_group(name, read) for name in columns or [_find_default_column(table)]]
    if transform:
        samples = [_transform_sample(sample, transform) for sample in samples]
    by_name = {str(sample.name): sample for sample in samples}
    if len(by_name) < len(samples):
        raise InputError("a --column is given twice.")
    return samples[0] if len(samples) == 1 and not as_dict else by_name


def _transform_sample(sample: pd.Series, transform: str) -> pd.Series:
    """Return `sample` under the named `transform`, or raise InputError outside its domain."""
    name = resolve_name("transform", transform, TRANSFORMS)
    numbers = as_numbers(sample)
    with np.errstate(all="ignore"):
        values = TRANSFORMS[name].apply(numbers)
    if len(invalid := numbers[numbers.notna() & ~np.isfinite(values)]):
        raise InputError(
            f"row {invalid.index[0]} of {sample.name!r}: {invalid.iloc[0]:g} has no {name}."
        )
    return values.rename(TRANSFORMS[name].formula_template.format(sample.name))


def _find_default_column(table: FileTable) -> str:
    """Return the only column of `table`, or its only numeric column."""
    names = table.columns if len(table.columns) == 1 else table.find_numeric_columns()
    if len(names) != 1:
        choices = f"The columns are {format_names(table.columns)}."
        raise InputError(f"say what to check, with --column or --formula. {choices}")
    return names[0]


def _parse_priors(pairs: Sequence[str]) -> dict[str, float]:
    """Parse the `pairs` of --prior, each of the form name=number."""
    try:
        return {name: float(value) for name, value in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise InputError(
            f"--prior takes settings of the form name=number, not {[*pairs]}."
        ) from None


def _print_json(result: dict[str, Any]) -> None:
    """Print `result` as one line of strict JSON."""
    print(json.dumps(result, allow_nan=False), flush=True)
