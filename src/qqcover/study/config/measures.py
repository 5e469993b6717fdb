"""Convert a config's bands, models and methods to measure specs."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from qqcover.catalogue.bands import BANDS
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS
from qqcover.catalogue.methods import CHECK, METHODS, SAMPLE_TARGETS, TESTS
from qqcover.catalogue.models import DIRECTIONS, INTERCEPT, MODELS
from qqcover.errors import InputError
from qqcover.options import VALIDATORS, Options
from qqcover.study.config.distributions import DistributionValidator
from qqcover.study.config.schema import (
    BandConfig,
    Config,
    FormulaSection,
    MethodConfig,
    ModelConfig,
)
from qqcover.study.config.sections import is_user_function
from qqcover.study.config.specs import (
    AnalysisSpec,
    BandSpec,
    CheckSpec,
    ChoiceSpec,
    DesignSpec,
    DirectionSpec,
    FormulaSpec,
    GeneratorSpec,
    LineSpec,
    MethodSpec,
    ModelSpec,
    PerGroupSpec,
    RejectionSpec,
    Spec,
    StatisticSpec,
    TestSpec,
    UserCall,
)

NO_TARGET = "none"
MAX_REFERENCE_DEPTH = 20  # of methods that name one another


@dataclass(frozen=True)
class Measure:
    label: str
    spec: Spec
    location: str
    model: str | None = None  # the label of the model whose residuals a band tests

    @property
    def is_slow(self) -> bool:
        """Whether a dataset can take so long that a block of them is too much for one task."""
        return self.spec.is_slow


class MeasureBuilder:
    """Builds the measures for one sample size `n`, from a config with no sweeps left."""

    def __init__(
        self,
        config: Config,
        n: int,
        design: DesignSpec | None,
        checker: DistributionValidator,
        generator: GeneratorSpec | None = None,
    ) -> None:
        self.generator = generator
        self.config = config
        self.n = n
        self.design = design
        self.checker = checker
        self.options = Options(config.reference, level=config.level, seed=config.seed)
        self.rejections: dict[str, RejectionSpec] = {}
        self.analyses: dict[str, AnalysisSpec] = {}

    def create_measures(self) -> tuple[Measure, ...]:
        config = self.config
        document = self.checker.document
        measures = []
        for label, band in (config.bands or {}).items():
            with document.annotate_errors("bands", label):
                model = self._resolve_band_model(band)
                self.rejections[label] = spec = self._create_band_spec(
                    band, self.config.models.get(model or "")
                )
            measures.append(Measure(label, spec, document.format_location("bands", label), model))
        for name in dict.fromkeys(config.measures):
            if self.generator:
                with document.annotate_errors("measures"):
                    raise InputError("lines are measured on plain samples, not on a `generator`.")
            line = LineSpec(name, self.options, self.n)
            measures.append(Measure(name, line, document.format_location("measures")))
        for label, fit in config.models.items():
            with document.annotate_errors("models", label):
                self.analyses[label] = analysis = self._create_model_spec(fit)
            if fit.estimates is not False:
                measures.append(Measure(label, analysis, document.format_location("models", label)))
        for label in config.methods:
            method = self._get_analysis_spec(label, ())
            measures.append(Measure(label, method, document.format_location("methods", label)))
        with document.annotate_errors("bands"):
            if not measures:
                raise InputError("there is nothing to measure: give bands, methods or models.")
            if config.target_mcse and not (self.rejections or self.analyses):
                raise InputError("target_mcse is a precision of rates; give a band or a method.")
        return tuple(measures)

    def _require_built_in_data(self, description: str) -> None:
        if self.generator:
            raise InputError(
                f'{description} needs a `formula`, such as "y ~ x", to analyse the data of a '
                "`generator`."
            )

    # Bands and tests

    def _resolve_band_model(self, band: BandConfig) -> str | None:
        if band.per_group:
            return None
        if not self.config.models:
            if band.model or (band.residual and not band.formula):
                raise InputError("`model` and `residual` need a study that has `models`.")
            return None
        usable = [label for label, model in self.config.models.items() if model.family in MODELS]
        if band.model is None and len(usable) != 1:
            if band.formula:
                return None
            raise InputError(f"say which `model` it judges: {', '.join(usable) or 'none can be'}.")
        return resolve_name("model", band.model, usable) if band.model else usable[0]

    def _create_band_spec(self, band: BandConfig, model: ModelConfig | None) -> RejectionSpec:
        if band.formula or band.family or band.link:
            model = _override_model(band, model)
        if not (model and model.formula):
            self._require_built_in_data("a band or test")
        options = replace(
            self.options,
            band=band.name if band.name in BANDS else self.options.band,
            line=band.line,
            positions=band.positions,
            level=band.level or self.config.level,
            draws=band.draws,
            aspects=band.aspects if band.method == CHECK else ("shape",),
            resolution=band.resolution if band.method == CHECK else 0,
        )
        if band.per_group:
            return self._create_per_group_spec(band, options)
        if model:
            kinds = MODELS[model.family].load().residual_kinds
            # Studentizing lengthens the tails, which a test of normality would hold against them.
            raw = "raw" in kinds and (band.method in TESTS or not band.method)
            residual = band.residual or ("raw" if raw else None)
            options = replace(options, family=model.family, link=model.link, residual=residual)
            options = replace(options, **model.model_options)
        spec = self._create_rejection_spec(
            band, options, self.n, self.design, self._is_mixed(model)
        )
        return replace(spec, formula=_create_formula_spec(model, model.family)) if model else spec

    def _create_per_group_spec(self, band: BandConfig, options: Options) -> RejectionSpec:
        if not (self.design and self.design.group_sizes):
            raise InputError("per_group needs a design with `groups`.")
        if min(sizes := self.design.group_sizes) < 3:
            raise InputError(f"per_group needs 3 rows in each group, and one has {min(sizes)}.")
        # Each group has a seed of its own, so that no two share a simulated band.
        seeds = ((options.seed + (g << 64)) % 2**128 for g in range(len(sizes)))
        groups = tuple(
            self._create_rejection_spec(band, replace(options, seed=seed), size, None, False)
            for seed, size in zip(seeds, sizes, strict=True)
        )
        return PerGroupSpec(options, self.n, self.design, False, self.config.level, groups)

    def _create_rejection_spec(
        self, band: BandConfig, options: Options, n: int, design: DesignSpec | None, random: bool
    ) -> RejectionSpec:
        common = options, n, design, random, self.config.level
        if band.method == CHECK:
            return CheckSpec(*common)
        if not is_user_function(band.name):
            return TestSpec(*common, band.name) if band.name in TESTS else BandSpec(*common)
        call = self._create_call(band.name, band.options, band.batched)
        kind = StatisticSpec if band.statistic else TestSpec if band.test else BandSpec
        return kind(*common, call)

    def _is_mixed(self, model: ModelConfig | None) -> bool:
        has_effects = bool(self.design and self.design.random)
        if model and model.random and not has_effects:
            raise InputError("`random` needs factors under `design.random`.")
        return has_effects and not (model and model.random is False)

    def _create_call(self, name: str, arguments: dict[str, Any], batched: bool | None) -> UserCall:
        function = self.checker.get_function(name)
        return UserCall(function, tuple(sorted(arguments.items())), batched is not False)

    # Models and methods

    def _create_model_spec(self, model: ModelConfig) -> AnalysisSpec:
        spec = self._create_fit_spec(model)
        if model.method is None and model.draws is None:
            return spec
        if not isinstance(spec, ModelSpec):
            raise InputError(f"the {model.family} line takes no `method` and no `draws`.")
        name = resolve_name("interval method", model.method or "usual", INTERVAL_METHODS)
        if model.draws and not INTERVAL_METHODS[name].resamples:
            raise InputError(f"{name} takes no draws.")
        return replace(
            spec, method=name, arguments=(("draws", model.draws),) if model.draws else ()
        )

    def _create_interval_spec(self, name: str, method: MethodConfig) -> AnalysisSpec:
        """Return the spec of the interval method `name`, on the model that `method` describes."""
        if method.options.keys() - {"draws"} or method.batched is not None:
            raise InputError(f"{name} takes no `options` and no `batched`.")
        if not (method.formula or self.design or self.generator):  # the mean of a plain sample
            method = method.model_copy(update={"formula": "y ~ 1", "target": INTERCEPT})
        model_keys = (*FormulaSection.model_fields, "family", "link", "random", "draws")
        values = {key: value for key in model_keys if (value := getattr(method, key)) is not None}
        return replace(
            self._create_model_spec(ModelConfig(method=name, **values | method.options)),
            level=method.level or self.config.level,
            targets=self._resolve_targets(method, bool(method.formula)),
        )

    def _create_fit_spec(self, model: ModelConfig) -> AnalysisSpec:
        if formula := _create_formula_spec(model, model.family):
            if model.family in DIRECTIONS or model.ratio or model.random is not None:
                raise InputError("a model with a `formula` takes no line, `ratio` or `random`.")
            options = Options(family=model.family, link=model.link)
            options = replace(options, **model.model_options)
            return ModelSpec(self.config.level, (), options, False, formula)
        self._require_built_in_data("a model")
        assert self.design
        level = self.config.level
        terms = self.design.terms
        line = DIRECTIONS.get(model.family)
        if model.ratio and not (line and "ratio" in inspect.signature(line.load()).parameters):
            raise InputError("only the orthogonal line takes a ratio.")
        if line is None:
            options = Options(family=model.family, link=model.link)
            return ModelSpec(level, terms, options, self._is_mixed(model))
        if len(terms) != 2 or model.link:
            raise InputError(f"the {model.family} line takes just one covariate, and no link.")
        arguments = (("ratio", model.ratio),) if model.ratio else ()
        return DirectionSpec(level, terms[1:], model.family, arguments)

    def _get_analysis_spec(self, label: str, within: tuple[str, ...]) -> AnalysisSpec:
        """Return the spec of the method `label`. `within` lists the labels that refer to it."""
        if label in within or len(within) > MAX_REFERENCE_DEPTH:
            raise InputError(f"methods name one another without end: {', '.join(within)}.")
        if label not in self.analyses:
            method = self.config.methods[label]
            with self.checker.document.annotate_errors("methods", label):
                spec = self._create_method_spec(method, (*within, label))
                for band, outcome in (method.given or {}).items():
                    branches = (spec, None) if outcome == "pass" else (None, spec)
                    spec = ChoiceSpec(
                        spec.level, spec.targets, self._get_band_spec(band), *branches
                    )
            self.analyses[label] = spec
        return self.analyses[label]

    def _create_method_spec(self, method: MethodConfig, within: tuple[str, ...]) -> AnalysisSpec:
        if method.method:
            return self._resolve_method(method.method, method, within)
        passed, failed = (
            self._resolve_method(name or "", method, within)
            for name in (method.passed, method.failed)
        )
        if (passed.targets, passed.level) != (failed.targets, failed.level):
            raise InputError("`pass` and `fail` must have the same target and level.")
        return ChoiceSpec(
            passed.level, passed.targets, self._get_band_spec(method.by), passed, failed
        )

    def _resolve_method(
        self, name: str, method: MethodConfig, within: tuple[str, ...]
    ) -> AnalysisSpec:
        """Resolve `name` to a user function, a built-in method, or a label of the study."""
        labels = [
            label for label in (*self.config.methods, *self.config.models) if label != within[-1]
        ]
        if not is_user_function(name):
            name = resolve_name(
                "method", name, dict.fromkeys([*METHODS, *labels, *INTERVAL_METHODS])
            )
        has_model = bool(method.family or method.link) or method.random is not None
        # For least squares on independent rows, hc3 has a faster route among METHODS.
        needs_model = has_model or bool(method.row_columns or method.model_options)
        needs_model |= "|" in (method.formula or "")
        if name in INTERVAL_METHODS and (needs_model or name not in (*METHODS, *labels)):
            return self._create_interval_spec(name, method)
        if has_model:
            raise InputError(f"{name} takes no `family`, `link` or `random`.")
        level = method.level or self.config.level
        model = self.config.models.get(name)
        targets = self._resolve_targets(method, bool(method.formula or (model and model.formula)))
        if method.formula and name.casefold() not in METHODS:
            raise InputError(f"only a built-in method takes a `formula`, and {name!r} is not one.")
        arguments = method.options | ({"draws": method.draws} if method.draws else {})
        if is_user_function(name):
            is_batched = method.batched
            if is_batched is None and self.generator:
                is_batched = self.generator.call.batched
            call = self._create_call(name, arguments, is_batched)
            has_target = method.target is not None or self.config.target is not None
            infers_target = not (has_target or self.generator)
            return MethodSpec(level, targets, call, (), infers_target)
        # Under `method` a name is first the built-in one's, and under `pass` or `fail` a label.
        if name in METHODS and (method.method or name not in labels):
            if method.event or method.censoring_limits:
                raise InputError(f"{name} would ignore the censoring; use a model under `models`.")
            for key in method.model_options:
                raise InputError(f"{name} takes no `{key}`; use a model under `models`.")
            if arguments.keys() - ({"draws"} if METHODS[name].resamples else set()):
                raise InputError(f"{name} takes no {' and no '.join(arguments)}.")
            if method.batched is not None:
                raise InputError("only a function of your own takes `batched`.")
            draws = tuple((key, VALIDATORS[key](value)) for key, value in arguments.items())
            if formula := _create_formula_spec(method, "gaussian"):
                return MethodSpec(level, targets, name, draws, formula=formula)
            self._require_built_in_data(f"the built-in method {name}")
            is_study_statistic = method.target is None and targets[0] in SAMPLE_TARGETS
            if is_study_statistic and not (self.design or METHODS[name].resamples):
                targets = ("mean",)  # only the bootstraps estimate another statistic
            return MethodSpec(level, targets, name, draws)
        other = self._get_analysis_spec(name, within)
        if name in self.config.models and targets and targets[0] in (other.targets or targets):
            other = replace(other, level=level, targets=targets)
        elif name in self.config.models and len(other.targets) > 1:
            raise InputError(f"the model {name!r} needs one of its terms as the `target`.")
        elif method.level or method.target is not None:
            raise InputError(f"{name!r} has its own level and target.")
        if arguments or method.batched is not None:
            raise InputError(f"{name!r} has its own options.")
        return other

    def _resolve_targets(
        self, method: MethodConfig, has_formula: bool
    ) -> tuple[str | float | None, ...]:
        """Return the `targets` of `method`. Names in a formula or generator are checked later."""
        target = self.config.target if method.target is None else method.target
        if target is None:
            if self.generator or has_formula:
                return ()
            return (self.design.terms[-1] if self.design else SAMPLE_TARGETS[0],)
        if not isinstance(target, str | bool):
            return (float(target),)
        if self.generator or has_formula:
            return (None if str(target).casefold() == NO_TARGET else str(target),)
        names = self.design.terms if self.design else SAMPLE_TARGETS
        name = resolve_name("target", target, dict.fromkeys([*names, NO_TARGET]))
        return (name if name in names else None,)

    def _get_band_spec(self, label: str | None) -> RejectionSpec:
        if not self.rejections:
            raise InputError(f"there is no band {label!r}: give it under `bands`.")
        return self.rejections[resolve_name("band", label, self.rejections)]


def _create_formula_spec(section: FormulaSection, family: str) -> FormulaSpec | None:
    """Return the formula of `section` for a model of `family`, or None if it has none."""
    if section.formula is None:
        return None
    parameter_formulas = Options(**section.model_options).parameter_formulas
    return FormulaSpec(
        section.formula,
        family,
        tuple(section.row_columns.items()),
        tuple(parameter_formulas.items()),
    )


def _override_model(band: BandConfig, model: ModelConfig | None) -> ModelConfig:
    """Return `model` with the formula, family and link that `band` specifies."""
    if band.per_group or not (model or band.formula):
        raise InputError("`formula`, `family` and `link` need a model, and no `per_group`.")
    overrides: dict[str, Any] = {"family": band.family, "link": None} if band.family else {}
    if band.link:
        overrides["link"] = band.link
    if band.formula:
        overrides |= {key: getattr(band, key) for key in FormulaSection.model_fields}
    return (model or ModelConfig()).model_copy(update=overrides)
