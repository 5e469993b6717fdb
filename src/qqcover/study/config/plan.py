"""Expand a config into a plan of cells and their measures."""

from dataclasses import dataclass
from typing import Any

from qqcover.catalogue.models import DIRECTIONS
from qqcover.errors import InputError
from qqcover.study.config.designs import count_design_file_rows, create_design_spec
from qqcover.study.config.distributions import DistributionValidator
from qqcover.study.config.document import Document
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.measures import Measure, MeasureBuilder
from qqcover.study.config.schema import RESPONSE, BandConfig, Config, ModelConfig, parse_config
from qqcover.study.config.sections import is_generator
from qqcover.study.config.sources import create_source_spec
from qqcover.study.config.specs import DesignSpec, RejectionSpec, SourceSpec
from qqcover.study.config.sweeps import MAX_CELLS, expand_sweeps, name_swept_values
lazy from qqcover.distributions.reference import as_reference

DEFAULT_REPLICATES = 10_000
DEFAULT_MAX_REPLICATES = 10_000_000
MAX_TOTAL_VALUES = 10**15


@dataclass(frozen=True, eq=False)
class Cell:
    """One distribution, at one value of each swept setting, and one n."""

    distribution: str
    swept: dict[str, Any]
    n: int
    source: SourceSpec
    location: str
    kind: str | None  # of a positive, if the config states it
    measures: tuple[Measure, ...]

    @property
    def block_size(self) -> int:
        return self.source.block_size

    @property
    def scenario(self) -> str:
        values = ", ".join(f"{key}={value}" for key, value in self.swept.items())
        return f"{self.distribution} ({values})" if values else self.distribution


@dataclass(frozen=True)
class Plan:
    config: Config  # with its defaults filled in
    cells: list[Cell]
    files: dict[str, str]

    @property
    def replicates(self) -> int:
        assert self.config.replicates
        return self.config.replicates

    @property
    def needs_processes(self) -> bool:
        """Whether much of the work is in Python, where threads would wait for one another."""
        specs = {measure.spec for cell in self.cells for measure in cell.measures}
        if self.config.models or any(spec.is_slow or spec.calls for spec in specs):
            return True
        references = {spec.options.reference for spec in specs if isinstance(spec, RejectionSpec)}
        return any(as_reference(reference).estimated for reference in references)

    @property
    def resolved(self) -> dict[str, Any]:
        """The config as it is saved, from which `make_plan` returns an equal plan."""
        config = self.config.model_dump(exclude_none=True, by_alias=True)
        for label, entry in config["distributions"].items():
            config["distributions"][label] = entry.pop("law") | entry
        return config


def make_plan(document: Document, inputs: Inputs, **overrides: Any) -> Plan:
    """Return the plan of `document`. `overrides` replace its values, unless they are None."""
    checker = DistributionValidator(document, inputs)
    config = _fill_defaults(_validate_distributions(parse_config(document, **overrides), checker))
    with document.annotate_errors():
        settings = list(expand_sweeps(config.model_copy(update={"distributions": {}})))
    _validate_cell_count(len(settings) * len(config.n), document)
    layouts: list[tuple[Any, Config, int, DesignSpec | None, dict]] = []
    for selected_values, expanded_config in settings:
        _require_reference(expanded_config, document)
        for n in sorted(config.n):
            design = (
                create_design_spec(expanded_config, n, checker) if config.is_regression else None
            )
            layouts.append((selected_values, expanded_config, n, design, {}))

    cells = []
    for label, distribution in config.distributions.items():
        key_path = "distributions", label
        with document.annotate_errors(*key_path):
            for swept_values, entry in expand_sweeps(distribution):
                generating = _get_generating_model(entry)
                generator = None
                key: Any = generating if _follows_response(config) else None
                if is_generator(entry):
                    generator = checker.create_generator_spec(entry["law"])
                    key = "generator", generator.call.batched
                for selected_values, expanded_config, n, built_in_design, by_model in layouts:
                    design = None if generator else built_in_design
                    if key not in by_model:
                        by_model[key] = MeasureBuilder(
                            _substitute_response_models(expanded_config, generating),
                            n,
                            design,
                            checker,
                            generator,
                        ).create_measures()
                    swept = name_swept_values(
                        {(*key_path, *key): value for key, value in swept_values.items()}
                        | selected_values
                    )
                    source = create_source_spec(expanded_config, label, entry, n, design, checker)
                    where = document.format_location(*key_path)
                    kind = entry.get("kind")
                    cells.append(Cell(label, swept, n, source, where, kind, by_model[key]))
                _validate_cell_count(len(cells), document)
    if len({(cell.scenario, cell.n) for cell in cells}) < len(cells):
        with document.annotate_errors("distributions"):
            raise InputError("a label is the same as the name of a swept cell; change it.")
    if sum(cell.n for cell in cells) * (config.replicates or 0) > MAX_TOTAL_VALUES:
        with document.annotate_errors("replicates"):
            raise InputError(f"a study may draw at most {MAX_TOTAL_VALUES:.0e} values in all.")
    return Plan(config, cells, inputs.texts)


def _get_generating_model(distribution: dict[str, Any]) -> ModelConfig:
    if is_generator(distribution):
        return ModelConfig(family="gaussian")
    family = distribution["law"].get("response", "gaussian")
    return ModelConfig(family=family, link=distribution.get("link"))


def _follows_response(config: Config) -> bool:
    return any(model.family == RESPONSE for model in config.models.values())


def _substitute_response_models(config: Config, generating: ModelConfig) -> Config:
    """Return `config` with `generating` substituted for each model of family `response`."""
    models = {
        label: model.model_copy(
            update={"family": generating.family, "link": model.link or generating.link}
        )
        for label, model in config.models.items()
        if model.family == RESPONSE
    }
    return config.model_copy(update={"models": config.models | models})


def _validate_cell_count(cells: int, document: Document) -> None:
    with document.annotate_errors("distributions"):
        if cells > MAX_CELLS:
            raise InputError(f"a study may have at most {MAX_CELLS:,} cells.")


def _require_reference(config: Config, document: Document) -> None:
    with document.annotate_errors("reference"):
        as_reference(config.reference)


def _validate_distributions(config: Config, checker: DistributionValidator) -> Config:
    """Return `config` with validated distributions, and with n set by any `design.file`."""
    update: dict[str, Any] = {
        "distributions": {
            label: checker.validate_scenario(entry, ("distributions", label), config.is_regression)
            for label, entry in config.distributions.items()
        }
    }
    if design := config.design:
        distributions = {
            key: {
                name: checker.validate_distribution(distribution, ("design", key, name))
                for name, distribution in entry.items()
            }
            for key, entry in (("covariates", design.covariates), ("unobserved", design.unobserved))
            if entry
        }
        update["design"] = design.model_copy(update=distributions)
        if design.sets_row_count:
            update["n"] = [count_design_file_rows(config, checker)]
    return config.model_copy(update=update)


def _fill_defaults(config: Config) -> Config:
    replicates = config.replicates or (
        DEFAULT_MAX_REPLICATES if config.target_mcse else DEFAULT_REPLICATES
    )
    models = config.models
    bands = config.bands
    tests_residuals = any(not band.per_group for band in (bands or {}).values())
    if config.is_regression and not models and (tests_residuals or not config.methods):
        model = _get_generating_model(next(iter(config.distributions.values())))
        family = model.family
        estimates = False if config.methods else None
        models = {family: model.model_copy(update={"estimates": estimates})}
        if family in config.methods:
            raise InputError(f"the method {family!r} has the default model's label; change it.")
    if bands is None and (config.methods or not config.has_built_in_data):
        bands = {}
    elif bands is None and models:
        bands = {
            label: BandConfig(method="calibrated", model=label)
            for label, model in models.items()
            if model.family not in DIRECTIONS
        }
    elif bands is None:
        bands = {
            "quartile_se": BandConfig(method="se"),
            "bootstrap": BandConfig(method="bootstrap"),
        }
    return config.model_copy(update={"replicates": replicates, "models": models, "bands": bands})
