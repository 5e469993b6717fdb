"""Validate a config's distributions and convert them to specs."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from qqcover.catalogue.distributions import FAMILIES, normalize_family_name
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.models import MODELS
from qqcover.errors import InputError
from qqcover.options import VALIDATORS
from qqcover.study.config.columns import DesignTable, create_column_spec, create_design_table
from qqcover.study.config.document import ConfigError, Document, KeyPath
from qqcover.study.config.inputs import Inputs
from qqcover.study.config.sections import (
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    ConfigKeyError,
    Rule,
    allow_sweep,
    create_choice_rule,
    create_integer_rule,
    create_number_rule,
    is_generator,
    is_user_function,
    normalize_keys,
    parse_distribution_spec,
    validate_argument,
)
from qqcover.study.config.specs import (
    ColumnSpec,
    DistributionSpec,
    GeneratorSpec,
    MixtureSpec,
    NamedDistributionSpec,
    UserCall,
    UserDistributionSpec,
)
from qqcover.study.config.sweeps import Sweep
from qqcover.study.config.user_code import UserFunction, get_parameter_names
lazy from qqcover.distributions import families

ConfigMapping = dict[str, Any]  # a mapping of the config, with normalized names
TERMS_PARAMETER = "terms"  # the parameter by which a user's distribution asks for the design


def _validate_shape(value: Any) -> Any:
    """Validate a shape parameter. `value` may be infinite, as a bound of truncnorm is."""
    return value if value in (-math.inf, math.inf) else FINITE(value)


def _validate_generator_argument(value: Any) -> Any:
    """Validate a generator's argument. A list within the list of swept values is one argument."""
    return [FINITE(item) for item in value] if isinstance(value, list) else validate_argument(value)


def _validate_term_values(entry: Any) -> ConfigMapping:
    if not isinstance(entry, dict):
        raise InputError(f"give a number for each term, such as {{x: 0.5}}, not {entry!r}.")
    return {term: allow_sweep(FINITE)(value) for term, value in entry.items()}


# The reserved keys, which are not parameters of a distribution.
COMMON_RULES: dict[str, Rule] = {
    "kind": create_choice_rule("kind", ["false_positive", "true_positive"]),
    "resolution": allow_sweep(VALIDATORS["resolution"]),
}
GENERATOR_RULES = frozendict(kind=COMMON_RULES["kind"])
DEPENDENCE_RULES: dict[str, Rule] = {
    "autocorrelation": allow_sweep(
        create_number_rule("above -1 and below 1", lambda value: abs(value) < 1)
    ),
    "period": allow_sweep(POSITIVE),
    "amplitude": allow_sweep(NOT_NEGATIVE),
    "spatial_range": allow_sweep(NOT_NEGATIVE),
}
DESIGN_RULES: dict[str, Rule] = {
    **DEPENDENCE_RULES,
    "x_error": allow_sweep(NOT_NEGATIVE),
    "coefficients": _validate_term_values,
    "spread": _validate_term_values,
    "omitted": _validate_term_values,
    "link": VALIDATORS["link"],
    "random_effects": lambda raw_value: raw_value,
}
RANDOM_EFFECT_RULES: dict[str, Rule] = {
    "sd": allow_sweep(NOT_NEGATIVE),
    "slope_sd": allow_sweep(NOT_NEGATIVE),
    "correlation": allow_sweep(create_number_rule("from -1 to 1", lambda value: abs(value) <= 1)),
}
COMPONENT_RULES = {
    "weight": allow_sweep(create_number_rule("between 0 and 1", lambda value: 0 <= value <= 1))
}
RESPONSE_RULES = {
    "zero_inflation": create_number_rule("at least 0 and below 1", lambda value: 0 <= value < 1),
    "trials": create_integer_rule(1, 10**9),
}


class DistributionValidator:
    """Normalizes distribution names and keys, and reports errors with their location."""

    def __init__(self, document: Document, inputs: Inputs) -> None:
        self.document = document
        self.inputs = inputs
        self._functions: dict[str, UserFunction] = {}
        self._columns: dict[tuple[str, str | None], ColumnSpec] = {}
        self._tables: dict[tuple[str, tuple[str, ...]], DesignTable] = {}

    def validate_scenario(
        self, entry: ConfigMapping, key_path: KeyPath, regression: bool
    ) -> ConfigMapping:
        """Return a `distributions` entry as its validated `law`, plus the reserved settings."""
        if is_generator(entry):
            settings, remaining = self._extract_settings(GENERATOR_RULES, entry, key_path)
            return {"law": self._validate_generator(remaining, key_path), **settings}
        rules = COMMON_RULES | DESIGN_RULES
        names = [value for key, value in entry.items() if key.casefold() == "family"]
        if names and isinstance(names[0], str) and is_user_function(names[0]):
            required, optional = self._get_parameter_names(names[0], (*key_path, "family"))
            user_keys = {*required, *(optional or entry)} - (
                {"kind", "x_error"} if regression else {"kind"}
            )
            rules = {key: rule for key, rule in rules.items() if key not in user_keys}
        settings, remaining = self._extract_settings(rules, entry, key_path)
        is_response = "response" in map(str.casefold, remaining)
        if not regression and is_response:
            raise self._create_error(
                (*key_path, "response"), "a response needs `models` to fit to it."
            )
        if not regression and (design_keys := settings.keys() & DESIGN_RULES):
            raise self._create_error((*key_path, min(design_keys)), "this needs a `design`.")
        if is_response and "spread" in settings:
            raise self._create_error(
                (*key_path, "spread"), "it scales errors, and a response has none."
            )
        if is_response and (dependence_keys := settings.keys() & DEPENDENCE_RULES):
            raise self._create_error(
                (*key_path, min(dependence_keys)), "it correlates errors, and a response has none."
            )
        if ("period" in settings) != ("amplitude" in settings):
            raise self._create_error(key_path, "a seasonal wave needs `period` and `amplitude`.")
        if "random_effects" in settings:
            effects = settings["random_effects"]
            settings["random_effects"] = self._validate_random_effects(
                effects, (*key_path, "random_effects")
            )
        distribution = (
            self._validate_response(remaining, key_path)
            if is_response
            else self.validate_distribution(remaining, key_path)
        )
        return {"law": distribution, **settings}

    def validate_distribution(self, entry: Any, key_path: KeyPath) -> ConfigMapping:
        if "file" in (keys := {key.casefold() for key in entry}) and "family" not in keys:
            arguments = self._validate_keys(entry, key_path, "real data", ["file"], ["column"])
            with self.document.annotate_errors(*key_path):
                self._get_column(arguments)
            return arguments
        raw_name, remaining = self._extract_name("family", entry, key_path)
        if is_user_function(raw_name):
            required, optional = self._get_parameter_names(raw_name, (*key_path, "family"))
            if optional is None:
                optional = [key for key in remaining if key not in required]
            required, optional = (
                [k for k in ks if k != TERMS_PARAMETER] for ks in (required, optional)
            )
            arguments = self._validate_keys(remaining, key_path, raw_name, required, optional)
            return {"family": raw_name} | self._validate_values(
                arguments, key_path, dict.fromkeys(arguments, validate_argument)
            )
        with self.document.annotate_errors(*key_path, "family"):
            raw_name, inline = self._extract_name(
                "family", parse_distribution_spec(raw_name), key_path
            )
        name = normalize_family_name(raw_name)
        remaining = inline | remaining
        if name == "mixture":
            return self._validate_mixture(
                self._validate_keys(remaining, key_path, name, ["components"], []), key_path
            )
        family: Any = FAMILIES.get(name)
        if family is None:
            with self.document.annotate_errors(*key_path, "family"):
                family = families.get_family(raw_name)
        arguments = self._validate_keys(remaining, key_path, name, family.required, family.optional)
        arguments = self._validate_values(
            arguments,
            key_path,
            dict.fromkeys(arguments, _validate_shape) | {"loc": FINITE, "scale": FINITE},
        )
        for key, value in arguments.items() if name in FAMILIES else ():
            with self.document.annotate_errors(*key_path, key):
                for item in value if isinstance(value, Sweep) else [value]:
                    family.validate({key: item})
        return {"family": name} | arguments

    def create_spec(self, distribution: ConfigMapping) -> DistributionSpec:
        """Return the spec of a validated distribution that has no sweeps left."""
        if "generator" in distribution:
            return self.create_generator_spec(distribution)
        if "family" not in distribution:
            return self._get_column(distribution)
        name = distribution["family"]
        arguments = {k: v for k, v in sorted(distribution.items()) if k != "family"}
        if is_user_function(name):
            required, optional = self._get_parameter_names(name, ())
            call = UserCall(self.get_function(name), tuple(arguments.items()))
            return UserDistributionSpec(call, TERMS_PARAMETER in [*required, *(optional or ())])
        if "components" not in arguments:
            return NamedDistributionSpec(name, tuple(arguments.items()))
        parts = [dict(part) for part in fill_mixture_weights(distribution)["components"]]
        weights = tuple(part.pop("weight") for part in parts)
        return MixtureSpec(tuple(map(self.create_spec, parts)), weights)

    def create_generator_spec(self, distribution: ConfigMapping) -> GeneratorSpec:
        """Return the spec of a validated generator that has no sweeps left."""
        arguments = dict(sorted(distribution.items()))
        function = self.get_function(arguments.pop("generator"))
        is_batched = list(inspect.signature(function.load()).parameters)[1:2] == ["size"]
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
        return GeneratorSpec(UserCall(function, tuple(values.items()), is_batched))

    def get_function(self, name: str) -> UserFunction:
        if name not in self._functions:
            self._functions[name] = self.inputs.get_function(name)
        return self._functions[name]

    def get_design_table(self, name: str, grouping_columns: tuple[str, ...]) -> DesignTable:
        """Return the fixed terms of the table `name`: every column but the `grouping_columns`."""
        if (key := (name, grouping_columns)) not in self._tables:
            table = self.inputs.get_table(name).drop(columns=list(grouping_columns))
            self._tables[key] = create_design_table(table)
        return self._tables[key]

    def _get_parameter_names(
        self, name: str, key_path: KeyPath
    ) -> tuple[list[str], list[str] | None]:
        with self.document.annotate_errors(*key_path):
            return get_parameter_names(self.get_function(name).load())

    def _get_column(self, distribution: ConfigMapping) -> ColumnSpec:
        key = (
            str(distribution["file"]),
            None if distribution.get("column") is None else str(distribution["column"]),
        )
        if key not in self._columns:
            self._columns[key] = create_column_spec(self.inputs.get_table(*key))
        return self._columns[key]

    def _validate_generator(self, entry: ConfigMapping, key_path: KeyPath) -> ConfigMapping:
        name, remaining = self._extract_name("generator", entry, key_path)
        with self.document.annotate_errors(*key_path, "generator"):
            if not is_user_function(name):
                raise InputError(f"name a function of your own as file.py:function, not {name!r}.")
            function = self.get_function(name).load()
            signature = inspect.signature(function)
            names = list(signature.parameters)
            try:
                signature.bind_partial("rng", "n")
                is_misordered = "rng" in names[1:] or "n" in names[:1] + names[2:]
            except TypeError:
                is_misordered = True
            if is_misordered:
                raise InputError(
                    f"{name} must take (rng, n, ...), or (rng, size, ...) for a batch of datasets, "
                    f"not ({', '.join(names)})."
                )
        required, optional = get_parameter_names(function)
        if optional is None:
            optional = [key for key in remaining if key not in required]
        arguments = self._validate_keys(remaining, key_path, name, required, optional)
        rules = dict.fromkeys(arguments, _validate_generator_argument)
        return {"generator": name} | self._validate_values(arguments, key_path, rules)

    def _validate_mixture(self, arguments: ConfigMapping, key_path: KeyPath) -> ConfigMapping:
        key_path = (*key_path, "components")
        components = []
        if (
            not isinstance(arguments["components"], list)
            or not 1 <= len(arguments["components"]) <= 100
        ):
            raise self._create_error(key_path, "must be a list of 1 to 100 distributions.")
        for index, entry in enumerate(arguments["components"]):
            entry = entry if isinstance(entry, dict) else {"family": entry}
            weight, remaining = self._extract_settings(COMPONENT_RULES, entry, (*key_path, index))
            components.append(self.validate_distribution(remaining, (*key_path, index)) | weight)
        return {"family": "mixture", "components": components}

    def _validate_random_effects(self, entry: Any, key_path: KeyPath) -> ConfigMapping:
        if not (isinstance(entry, dict) and all(isinstance(v, dict) for v in entry.values())):
            raise self._create_error(
                key_path, "give each factor its effects, such as {subject: {sd: 2}}."
            )
        checked = {}
        for name, effects in entry.items():
            sizes, remaining = self._extract_settings(
                RANDOM_EFFECT_RULES, effects, (*key_path, name)
            )
            checked[name] = (
                self.validate_distribution(remaining or {"family": "normal"}, (*key_path, name))
                | sizes
            )
        return checked

    def _validate_response(self, entry: ConfigMapping, key_path: KeyPath) -> ConfigMapping:
        raw_name, remaining = self._extract_name("response", entry, key_path)
        with self.document.annotate_errors(*key_path, "response"):
            models = {name: entry.load() for name, entry in MODELS.items()}
            drawn = [name for name in models if models[name].response_parameters is not None]
            model = models[name := resolve_name("response", raw_name, drawn)]
        optional = ["zero_inflation"] if model.discrete else []
        if model.has_trials:
            optional.append("trials")
        arguments = self._validate_keys(
            remaining, key_path, name, model.response_parameters, optional
        )
        rules = dict.fromkeys(arguments, POSITIVE) | RESPONSE_RULES
        return {"response": name} | self._validate_values(arguments, key_path, rules)

    def _extract_settings(
        self, rules: Mapping[str, Rule], entry: ConfigMapping, key_path: KeyPath
    ) -> tuple[ConfigMapping, ConfigMapping]:
        """Return the validated entries that have one of the `rules`, and the other entries."""
        taken = {}
        remaining = {}
        for key, value in entry.items():
            if key.casefold() in rules:
                with self.document.annotate_errors(*key_path, key):
                    taken[key.casefold()] = rules[key.casefold()](value)
            else:
                remaining[key] = value
        return taken, remaining

    def _validate_values(
        self, arguments: ConfigMapping, key_path: KeyPath, rules: Mapping[str, Rule]
    ) -> ConfigMapping:
        checked = {}
        for key, value in arguments.items():
            with self.document.annotate_errors(*key_path, key):
                checked[key] = allow_sweep(rules[key])(value)
        return checked

    def _extract_name(
        self, key: str, entry: ConfigMapping, key_path: KeyPath
    ) -> tuple[str, ConfigMapping]:
        names = [value for raw_name, value in entry.items() if raw_name.casefold() == key]
        if len(names) != 1 or not isinstance(names[0], str):
            keys = ", ".join(map(repr, entry))
            raise self._create_error(
                key_path, f"needs one `{key}`, as a name. Its keys are: {keys}."
            )
        return names[0], {
            raw_name: value for raw_name, value in entry.items() if raw_name.casefold() != key
        }

    def _validate_keys(
        self,
        entry: ConfigMapping,
        key_path: KeyPath,
        name: str,
        required: Sequence[str],
        optional: Sequence[str],
    ) -> ConfigMapping:
        try:
            arguments = normalize_keys(
                entry, f"{name} parameter", dict.fromkeys([*required, *optional])
            )
        except ConfigKeyError as error:
            raise self._create_error((*key_path, error.key), str(error)) from None
        if missing := [key for key in required if key not in arguments]:
            raise self._create_error(
                key_path, f"{name} needs the parameter {' and '.join(missing)}."
            )
        return arguments

    def _create_error(self, key_path: KeyPath, message: str) -> ConfigError:
        return ConfigError(f"{self.document.format_location(*key_path)}: {message}")


def fill_mixture_weights(distribution: ConfigMapping) -> ConfigMapping:
    """Divide the remaining weight equally among mixture components that have no `weight`."""
    if distribution.get("family") != "mixture":
        return distribution
    parts = [fill_mixture_weights(part) for part in distribution["components"]]
    remaining = 1 - sum(part.get("weight", 0) for part in parts)
    unweighted = sum("weight" not in part for part in parts)
    if remaining < -1e-6 or (remaining > 1e-6 and not unweighted):
        raise InputError(f"the weights add up to {1 - remaining:g}, not 1.")
    return distribution | {
        "components": [{"weight": max(remaining, 0) / (unweighted or 1)} | p for p in parts]
    }
