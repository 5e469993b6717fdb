"""Option factories, and the options of the `check` and `directions` commands."""

from pathlib import Path
from typing import Any

from click import Argument, Option

from qqcover.catalogue.bands import ASPECTS, BANDS
from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.catalogue.lines import LINES, POSITIONS
from qqcover.catalogue.models import LINKS, MODELS
from qqcover.options import Options


def create_option(names: str, help_text: str, **settings: Any) -> Option:
    """Create an option. `names` is the flag, optionally followed by its parameter's name."""
    return Option(names.split(), help=help_text, **settings)


def create_flag(names: str, help_text: str) -> Option:
    """Create a boolean option that takes no value."""
    return create_option(names, help_text, is_flag=True)


def create_path_option(names: str, help_text: str) -> Option:
    """Create an option whose value is a Path."""
    return create_option(names, help_text, type=Path, metavar="PATH")


FILE_ARGUMENT = Argument(["file"])
FILE_HELP = "FILE is CSV, TSV, xlsx, xls, ods or parquet; - is standard input."
LEVEL_OPTION = create_option(
    "--level", "Confidence level of the band and intervals.", default=Options.level
)
JSON_OPTION = create_flag("--json as_json", "Print everything, as JSON.")
# Options for reading the file, named after the parameters of the table reader.
LAYOUT_OPTIONS = [
    create_option("--sheet", "The workbook's sheet."),
    create_option("--range cell_range", "The table's cells, header included, such as B3:E20."),
    create_option("--header-row", "The row that holds the columns' names.", type=int),
    create_flag("--transpose", "Each variable runs along a row."),
    create_flag("--all-rows", "Take rows that look like summaries as observations."),
    create_option("--decimal", "The decimal mark, if the file is ambiguous."),
    create_option("--encoding", "The file's encoding, such as cp1250."),
    create_option("--separator", "The column delimiter."),
]
OPTIONAL_METHOD: dict[str, Any] = {
    "is_flag": False,
    "flag_value": RECOMMENDED,
    "metavar": "[METHOD]",
}
REPEATABLE_NAME: dict[str, Any] = {"multiple": True, "metavar": "NAME"}
MODEL_OPTIONS = [
    create_option(
        "--column", "The values. Several are groups, each with its own mean.", **REPEATABLE_NAME
    ),
    create_option("--formula", 'A model, such as "y ~ x + group" or "y ~ x + (1 | subject)".'),
    create_option(
        "--transform", "Applied to each --column: log, log1p, sqrt, reciprocal or logit."
    ),
    create_option("--family", ", ".join(MODELS), default=Options.family),
    create_option("--link", ", ".join(LINKS)),
    create_option("--dispersion", 'A formula for the log of the scale or dispersion: "~ x".'),
    create_option("--correlation", "ar1, for errors that follow AR(1) along --time."),
    create_option("--zero-inflation", 'A formula for the logit of a structural zero: "~ x".'),
    create_option(
        "--reference",
        'A SciPy family, as in gamma, "t(df=3)" or "weibull(loc=free)".',
        default=Options.reference,
    ),
    create_option("--weights", "A column of inverse variances."),
    create_option(
        "--offset", "A column that is logged already. Or else use offset(log(x)) in --formula."
    ),
    create_option("--trials", "A column of binomial totals."),
    create_option("--event", "A column that is 1 if observed, and 0 if right-censored."),
    create_option(
        "--censoring-limits", "Values at or beyond these are censored: 0,none.", metavar="LOW,HIGH"
    ),
    create_option("--time", "A column of numbers or dates that orders the rows."),
    create_option(
        "--cluster", "A column of groups whose rows may be correlated, or false if none are."
    ),
    create_option("--coordinates", "Two columns of positions: east,north.", **REPEATABLE_NAME),
    create_option(
        "--exclude-rows", "Rows to leave out, by number: 12,40.", multiple=True, metavar="ROWS"
    ),
    create_option(
        "--by", "Check each group alone. Several give each combination.", **REPEATABLE_NAME
    ),
    create_flag("--each", "Check each --column alone."),
    create_option(
        "--aspects",
        f"The diagnostics to test, by default all of: {', '.join(ASPECTS)}.",
        **REPEATABLE_NAME,
    ),
    create_option(
        "--resolution", "The rounding step, or 0. By default it is inferred.", type=float
    ),
    create_option("--residual", "See `qqcover list`."),
    create_flag("--half-normal", "Test the absolute residuals."),
    create_option("--line", ", ".join(LINES)),
    create_option("--band", ", ".join(BANDS), default=Options.band),
    LEVEL_OPTION,
    create_option("--draws", "Simulations for the band.", type=int),
    create_option("--seed", "The random seed of the simulations.", default=Options.seed),
    create_option("--positions", ", ".join(POSITIONS), default=Options.positions),
]
OUTPUT_OPTIONS = [
    create_path_option("--plot", "Save the plot: PNG, SVG or PDF."),
    create_option("--view", "qq, worm (detrended) or half_normal.", default="qq"),
    create_flag("--no-band", "Leave the band out of the plot."),
    create_option("--compare", "Lines and bands to overlay: se,robust."),
    create_option(
        "--intervals", f"Confidence intervals: {', '.join(INTERVAL_METHODS)}.", **OPTIONAL_METHOD
    ),
    create_option(
        "--tests", "Test each whole term, by a method of --intervals.", **OPTIONAL_METHOD
    ),
    create_flag("--suggest", "Search for a model that passes, step by step."),
    create_flag("--coverage", "Estimate confidence interval coverage under these errors."),
    create_flag("--bayes", "Add the Bayesian student_t fit."),
    create_option(
        "--prior", "A setting, such as df_rate=0.1.", multiple=True, metavar="NAME=VALUE"
    ),
    create_path_option("--posterior-plot", "Save priors and posteriors."),
    create_path_option("--posterior-qq", "Save the Q-Q plot at the posterior medians."),
    JSON_OPTION,
]
DIRECTIONS_OPTIONS = [
    create_option("--x", "A column.", required=True),
    create_option("--y", "A column.", required=True),
    create_option("--ratio", "var(y error) / var(x error), for Deming's line.", default=1.0),
    LEVEL_OPTION,
    create_path_option("--plot", "PNG, SVG or PDF, or an animated GIF."),
    JSON_OPTION,
]
