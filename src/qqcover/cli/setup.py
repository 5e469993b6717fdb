"""The `init` and `list` commands."""

import os
from collections.abc import Mapping
from pathlib import Path

from click import argument, command

from qqcover.catalogue.bands import ASPECTS, BANDS, OBSERVATION_PROCESSES
from qqcover.catalogue.distributions import FAMILIES
from qqcover.catalogue.entry import CatalogueEntry, resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS
from qqcover.catalogue.lines import LINE_MEASURES, LINES, POSITIONS
from qqcover.catalogue.methods import METHODS, TESTS
from qqcover.catalogue.models import DIRECTIONS, LINKS, MODELS
from qqcover.errors import InputError


def _find_templates() -> dict[str, Path]:
    """Return each template's config by name, in the installed package or a checkout's configs/."""
    package = Path(__file__).resolve().parents[1]
    directory = package / "templates"
    directory = directory if directory.is_dir() else package.parents[1] / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.yaml"))}


@command("init", epilog="`qqcover list` names the templates. The default is coverage.")
@argument("template", default="coverage")
def init_study(template: str) -> None:
    """Write a commented study config, and any functions of its own, into the current directory."""
    templates = _find_templates()
    config = templates[resolve_name("template", template.removesuffix(".yaml"), templates)]
    sources = [path for path in (config, config.with_suffix(".py")) if path.exists()]
    for source in sources:
        if os.path.lexists(source.name):
            raise InputError(f"{source.name} already exists, and is left as it is.")
    for source in sources:
        with Path(source.name).open("xb") as file:
            file.write(source.read_bytes())
    names = " and ".join(source.name for source in sources)
    print(f"Wrote {names}. Run the study with: qqcover run {config.name}")


@command("list")
def list_choices() -> None:
    """List every name that a config or an option accepts."""
    families = {
        name: f"{family.summary}: {', '.join(family.required + family.optional)}"
        for name, family in FAMILIES.items()
    } | {
        "any scipy.stats name": "with SciPy's parameters, such as {family: weibull_min, c: 1.7}",
        "mixture": "components: a list of distributions, each with a weight",
        "file.py:function": "your own function(rng, size, ...) and its parameters",
        "generator": "in place of family: your own function(rng, n, ...) of any data and truths",
    }
    bands = {
        name: band.summary + (f"; draws ({band.draws or 'automatic'})" if band.simulated else "")
        for name, band in BANDS.items()
    } | {"file.py:function": "your own function(null, level, ...), in a study; draws, options"}
    models = {
        name: f"{model.summary}; residual: {', '.join(model.load().residual_kinds)}"
        for name, model in MODELS.items()
    }
    sections = {
        "Distributions (family); a list in place of a number sweeps it": families,
        "Lines (line)": _get_summaries(LINES),
        "Bands (method); each takes line, positions and level": bands,
        "Tests (method), in a study": _get_summaries(TESTS),
        "Methods of analysis (methods), in a study": _get_summaries(METHODS)
        | {"file.py:function": "your own function(data, level, rng, ...); options"},
        "Interval methods (--intervals, --tests; methods, in a study)": _get_summaries(
            INTERVAL_METHODS
        ),
        "Plotting positions (positions)": _get_summaries(POSITIONS),
        "Models (family)": models | _get_summaries(DIRECTIONS),
        "Aspects that a check tests (aspects)": _get_summaries(ASPECTS),
        "Observation processes that a check allows for": _get_summaries(OBSERVATION_PROCESSES),
        "Links (link)": _get_summaries(LINKS),
        "Line measures (measures)": _get_summaries(LINE_MEASURES),
        "Templates (qqcover init)": {
            name: path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
            for name, path in _find_templates().items()
        },
    }
    for title, entries in sections.items():
        width = max(map(len, entries), default=0)
        lines = (f"  {name:<{width}}  {text}" for name, text in entries.items())
        print(title, *lines, sep="\n", end="\n\n")


def _get_summaries(table: Mapping[str, CatalogueEntry]) -> dict[str, str]:
    return {name: entry.summary for name, entry in table.items()}
