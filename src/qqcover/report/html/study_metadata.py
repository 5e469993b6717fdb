"""The report's description of a study's design and provenance."""

from collections.abc import Mapping
from io import StringIO
from pathlib import PureWindowsPath
from typing import Any

from ruamel.yaml import YAML

from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.entry import CatalogueEntry
from qqcover.catalogue.intervals import INTERVAL_METHODS
from qqcover.catalogue.lines import LINE_MEASURES
from qqcover.catalogue.methods import METHODS, TESTS
from qqcover.catalogue.models import DIRECTIONS, MODELS
from qqcover.report.study_tables import StudyTables
from qqcover.report.table import format_setting

DefinitionList = list[tuple[str, str]]
PATH_KEYS = "generator", "family", "method", "statistic", "test", "file"
MAX_LISTED_VALUES = 8


def strip_directories(value: Any, key: str = "") -> Any:
    """Return config `value` with each path reduced to its file name, so no local path leaks."""
    if isinstance(value, Mapping):
        return {name: strip_directories(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [strip_directories(item, key) for item in value]
    return _get_file_name(value) if isinstance(value, str) and key in PATH_KEYS else value


def describe_design(study: StudyTables) -> dict[str, DefinitionList]:
    """Return the settings of `study` as (name, text) pairs, grouped by heading."""
    config = study.config
    settings = [
        ("sample sizes", _format_value(sorted(study.cells["n"].unique().tolist()))),
        ("level", _format_value(config["level"])),
    ]
    if config["bands"] and not config["models"]:
        settings.append(("reference", _format_definition(config["reference"])))
    if set(study.bands) - study.tests:
        counts = config["thresholds"]["counts"]
        fractions = config["thresholds"]["shares"]
        thresholds = [*counts, *(f"{100 * fraction:g}% of n" for fraction in fractions)]
        settings.append(("thresholds p", _format_value(thresholds)))
    if target := config.get("target_mcse"):
        cap = f"or {config['replicates']:,} datasets"
        settings.append(("run until", f"Monte Carlo standard errors of {target:g}, {cap}"))
    if solve := config.get("solve"):
        settings.append(("solve", _format_value(solve)))
    design_config = config.get("design", {})
    regression = [
        (f"covariate {x}", _format_definition(distribution))
        for x, distribution in design_config.get("covariates", {}).items()
    ]
    if design_config.get("covariates"):
        frequency = "once for each n" if design_config["fixed"] else "anew for each dataset"
        regression.append(("covariates are drawn", frequency))
    for key, value in design_config.items():
        if key not in ("covariates", "fixed") and (key, value) != ("groups", 1):
            regression.append((key.replace("_", " "), _format_value(value)))
    if config["coefficients"]:
        regression.append(("true coefficients", _format_value(config["coefficients"])))
    groups = {
        "Settings": settings + regression,
        "Distributions": [
            (label, _format_definition(distribution))
            for label, distribution in config["distributions"].items()
        ],
        "Models": [
            (label, _format_definition(m, MODELS | DIRECTIONS))
            for label, m in config["models"].items()
        ],
        "Methods": [
            (label, _format_definition(m, INTERVAL_METHODS | METHODS))
            for label, m in config.get("methods", {}).items()
        ],
        "Bands": [
            (label, _format_definition(band, BANDS | TESTS))
            for label, band in config["bands"].items()
        ],
        "Source of the truth": [
            (source, ", ".join(labels)) for source, labels in study.truth_sources.items()
        ],
        "Line measures": [(name, _get_summary(LINE_MEASURES[name])) for name in config["measures"]],
    }
    return {heading: definitions for heading, definitions in groups.items() if definitions}


def describe_provenance(metadata: Mapping[str, Any]) -> dict[str, DefinitionList]:
    """Return the seed, versions and file digests of `metadata`, grouped by heading."""
    groups = {
        "Run": [
            ("seed", str(metadata["config"]["seed"])),
            ("fingerprint of the code", metadata["fingerprint"]),
            ("format of the results", str(metadata["format_version"])),
        ],
        "Versions": list(metadata["versions"].items()),
        "Input files (BLAKE2b-128)": [(_get_file_name(f), d) for f, d in metadata["files"].items()],
    }
    return {heading: definitions for heading, definitions in groups.items() if definitions}


def format_yaml(config: Mapping[str, Any]) -> str:
    """Format `config` as YAML, preserving the order of its keys."""
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(config, text := StringIO())
    return text.getvalue()


def _get_file_name(path: str) -> str:
    return PureWindowsPath(path).name  # splits at both / and \


def _format_definition(
    definition: Mapping[str, Any], catalogue: Mapping[str, CatalogueEntry] | None = None
) -> str:
    """Format `definition` as, for example, "t (df = 5)", followed by its `catalogue` summary."""
    settings = {k: v for k, v in definition.items() if v != {} and (k, v) != ("positions", "r")}
    known = catalogue or {}
    key = next(
        (
            key
            for key in ("response", "generator", "family", "method", "statistic", "test")
            if key in settings and not (key == "family" and settings.get("method") in known)
        ),
        None,
    )
    if key is None:
        return _format_value(settings)
    name = _format_value(settings.pop(key))
    entry = known.get(name)
    if key == "response":
        name += " response"
    if settings:
        name += f" ({_format_value(settings)})"
    return f"{name}: {_get_summary(entry)}" if entry else name


def _get_summary(entry: CatalogueEntry) -> str:
    return entry.summary.replace("`", "")


def _format_list_item(item: Any) -> str:
    if isinstance(item, Mapping):
        return _format_definition(item)
    return f"[{_format_value(item)}]" if isinstance(item, list) else _format_value(item)


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(
            f"{key} ({_format_value(item)})"
            if isinstance(item, Mapping)
            else f"{key} = {_format_value(item)}"
            for key, item in value.items()
        )
    if isinstance(value, list):
        parts = [_format_list_item(item) for item in value]
        if len(parts) > MAX_LISTED_VALUES:
            return f"{', '.join(parts[:3])}, …, {parts[-1]} [{len(parts):,} values]"
        return ", ".join(parts)
    return format_setting(value)
