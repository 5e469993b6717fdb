"""Convert a config's distributions to dataset specs."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager

from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.models import MODELS
from qqcover.errors import InputError
from qqcover.study.config.design_schema import DesignConfig
from qqcover.study.config.distributions import (
    DEPENDENCE_RULES,
    RANDOM_EFFECT_RULES,
    ConfigMapping,
    DistributionValidator,
    fill_mixture_weights,
)
from qqcover.study.config.schema import Config
from qqcover.study.config.specs import (
    DependenceSpec,
    DesignSpec,
    Product,
    RandomEffectsSpec,
    ResponseSpec,
    SourceSpec,
)


def create_source_spec(
    config: Config,
    label: str,
    entry: ConfigMapping,
    n: int,
    design: DesignSpec | None,
    checker: DistributionValidator,
) -> SourceSpec:
    """Return the spec of the datasets of `entry`, the distribution `label` with no sweeps left."""
    distribution = entry["law"]
    resolution = entry.get("resolution", 0)
    spec = (
        _create_response_spec(distribution)
        if "response" in distribution and "generator" not in distribution
        else checker.create_spec(distribution)
    )
    # Rounding is left out of the seed, so that its effect shows on the very same datasets.
    seeded = {"seed": config.seed, "n": n, "law": fill_mixture_weights(distribution)}
    if design is None:
        return SourceSpec(_format_seed_identity(seeded), n, spec, resolution)

    def annotate_errors(*key_path: str) -> AbstractContextManager[None]:
        return checker.document.annotate_errors("distributions", label, *key_path)

    coefficients = dict.fromkeys(design.terms, 0.0)
    for term, value in config.coefficients.items():
        with checker.document.annotate_errors("coefficients", term):
            coefficients[resolve_name("term", term, design.terms)] = float(value)
    with annotate_errors("coefficients"):
        for term, value in entry.get("coefficients", {}).items():
            coefficients[resolve_name("term", term, design.terms)] = float(value)
    products = {}
    for key in "omitted", "spread":
        with annotate_errors(key):
            terms = [*design.terms[1:], *dict(design.unobserved)]
            entries = [
                (_parse_product(text, terms), value) for text, value in entry.get(key, {}).items()
            ]
            products[key] = tuple((product, value) for product, value in entries if value)
    with annotate_errors("random_effects"):
        effects = _create_random_effect_specs(entry.get("random_effects", {}), design, checker)
    seeded |= {key: entry[key] for key in entry.keys() - {"law", "kind", "resolution"}}
    seeded["coefficients"] = coefficients
    seeded["design"] = (config.design or DesignConfig()).model_dump(exclude_defaults=True)
    return SourceSpec(
        _format_seed_identity(seeded),
        n,
        spec,
        resolution,
        design,
        tuple(coefficients.values()),
        entry.get("link"),
        products["omitted"],
        products["spread"],
        entry.get("x_error", 0),
        effects,
        _create_dependence_spec(entry),
    )


def _create_dependence_spec(entry: ConfigMapping) -> DependenceSpec | None:
    """Return the dependence of the errors of `entry`, or None if they are independent."""
    dependence = DependenceSpec(**{key: entry[key] for key in DEPENDENCE_RULES if key in entry})
    is_dependent = dependence.autocorrelation or dependence.amplitude or dependence.spatial_range
    return dependence if is_dependent else None


def _format_seed_identity(seeded: ConfigMapping) -> str:
    """Return the text that seeds the datasets. It is the same for 5 and 5.0."""
    return re.sub(r"\.0\b", "", json.dumps(seeded, sort_keys=True))


def _create_response_spec(distribution: ConfigMapping) -> ResponseSpec:
    family = distribution["response"]
    entries = MODELS[family].load().response_parameters
    added = {key: value for key, value in distribution.items() if key not in ("response", *entries)}
    return ResponseSpec(family, tuple((key, distribution[key]) for key in entries), **added)


def _create_random_effect_specs(
    entry: ConfigMapping, design: DesignSpec, checker: DistributionValidator
) -> tuple[RandomEffectsSpec, ...]:
    if entry and not design.random:
        raise InputError("random effects need their factors, under `design.random`.")
    names = [grouping.name for grouping in design.random]
    by_name = {resolve_name("factor", name, names): effects for name, effects in entry.items()}
    specs = []
    for grouping in design.random:
        distribution = dict(by_name.get(grouping.name, {"family": "normal"}))
        sizes = {key: distribution.pop(key) for key in RANDOM_EFFECT_RULES if key in distribution}
        if not grouping.slopes and sizes.keys() - {"sd"}:
            raise InputError(f"{grouping.name!r} has no `slopes` in the design.")
        if sizes.get("correlation", 0) * len(grouping.slopes) < -1:
            raise InputError(
                f"{len(grouping.slopes) + 1} effects cannot all have that correlation."
            )
        specs.append(RandomEffectsSpec(checker.create_spec(distribution), **sizes))
    return tuple(specs)


def _parse_product(text: str, terms: Sequence[str]) -> Product:
    """Parse x, x^2, x**2, x:z or x*z, optionally inside I(), into (term, power) pairs."""
    if text in terms:
        return ((text, 1),)
    powers: Counter[str] = Counter()
    for factor in re.split(r"[:*]", re.sub(r"^I\((.*)\)$", r"\1", text).replace("**", "^")):
        name, caret, power = factor.partition("^")
        if caret and not re.fullmatch(r"\s*[1-9]\s*", power):
            raise InputError(f"a power must be a whole number from 1 to 9, in {text!r}.")
        powers[resolve_name("term", name.strip(), terms)] += int(power or 1)
    return tuple(sorted(powers.items()))
