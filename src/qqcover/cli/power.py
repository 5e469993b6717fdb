"""The flags of a power analysis, and their conversion to a call."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller
from typing import Any

from qqcover.cli.flags import create_option, create_path_option
from qqcover.errors import InputError

POWER_OPTIONS = [
    create_option("--power", "Simulate the power of this term's test.", metavar="TERM"),
    create_option("--effect", "For --power, the true effects: 2,5. By default, the estimate."),
    create_option("--n", "For --power, the numbers of rows: 50,100."),
    create_option(
        "--groups",
        "For --power, a factor's numbers of groups: subject=20,40. Its name alone is solved for.",
        multiple=True,
        metavar="NAME=COUNTS",
    ),
    create_option("--target-power", "Solve for the sample size with this power.", type=float),
    create_option("--power-method", "The interval method whose test --power uses."),
    create_path_option("--power-plot", "Save the power curve."),
]


def parse_power_flags(flags: Mapping[str, Any]) -> Callable[[Any], Any] | None:
    """Return the function from a Check to the table that `flags` ask for, if they ask for one."""
    term, target = flags["power"], flags["target_power"]
    if term is None:
        for option in POWER_OPTIONS:
            if flags[str(option.name)] not in (None, ()):
                raise InputError(f"{option.opts[0]} needs --power.")
        return None
    if flags["by"] or flags["each"]:
        raise InputError("--power does not go with --by or --each.")
    call = partial(
        methodcaller,
        effect=_parse_numbers("--effect", flags["effect"]),
        method=flags["power_method"],
    )
    if target is not None:
        if flags["n"] or len(flags["groups"]) > 1:
            raise InputError("--target-power solves for the rows, or for one factor in --groups.")
        return call("solve_sample_size", term, target, grouping=next(iter(flags["groups"]), None))
    groups = {}
    for text in flags["groups"]:
        name, separator, counts = text.rpartition("=")
        if not separator:
            raise InputError(f"--groups takes name=20,40 without --target-power, not {text!r}.")
        groups[name] = _parse_numbers("--groups", counts)
    return call("simulate_power", term, n=_parse_numbers("--n", flags["n"]), groups=groups)


def _parse_numbers(flag: str, text: str | None) -> list[float] | None:
    """Return the comma-separated numbers in `text`, the value of `flag`."""
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{flag} takes numbers separated by commas, not {text!r}.") from None
