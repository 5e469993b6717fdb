"""Classify a cell's rejections as false or true positives, by whether its data satisfy the null."""

from qqcover.distributions.families import get_family
from qqcover.distributions.reference import as_reference
from qqcover.goodness_of_fit.factory import create_model
from qqcover.models.model import Model
from qqcover.study.config.plan import Cell
from qqcover.study.config.specs import (
    DependenceSpec,
    DistributionSpec,
    NamedDistributionSpec,
    PerGroupSpec,
    RejectionSpec,
    ResponseSpec,
    SourceSpec,
    TestSpec,
)
from qqcover.study.generate.distributions import iterate_components
from qqcover.study.generate.sources import get_source
lazy from qqcover.study.generate.formula_truth import compare_models, has_true_response


def classify_positive(cell: Cell, spec: RejectionSpec) -> str:
    """Return the `kind` of a rejection by `spec` in `cell`, unless the config states it."""
    if cell.kind:
        return cell.kind
    return "false_positive" if _satisfies_null(cell.source, spec) else "true_positive"


def _satisfies_null(source: SourceSpec, spec: RejectionSpec) -> bool:
    """Return whether `source` satisfies the null hypothesis of `spec`. Rounding is ignored."""
    if source.dependence and not _fits_dependence(source.dependence, spec):
        return False
    if isinstance(spec, PerGroupSpec):
        return _has_iid_groups(source) and _follows_reference(source.distribution, spec.groups[0])
    if source.design is None and not spec.formula:
        return _follows_reference(source.distribution, spec)
    model = create_model(spec.options)
    if source.design is None:
        assert spec.formula
        has_family = _has_correct_family(source, spec, model)
        return has_family and has_true_response(get_source(source), spec.formula)
    return (
        _has_correct_structure(source, spec, model)
        and all(map(_is_normal, _list_random_effect_distributions(source)))
        and _is_unaffected_by_x_error(source)
        and _has_correct_family(source, spec, model)
    )


def _fits_dependence(dependence: DependenceSpec, spec: RejectionSpec) -> bool:
    """Return whether `dependence` is only AR(1), and `spec` fits that along the generated time."""
    has_true_time = spec.formula is not None and ("time", "time") in spec.formula.row_columns
    is_only_serial = not (dependence.amplitude or dependence.spatial_range)
    return bool(spec.options.correlation) and has_true_time and is_only_serial


def _has_iid_groups(source: SourceSpec) -> bool:
    """Return whether the values within each treatment group are identically distributed."""
    assert source.design
    group_terms = set(dict(source.design.factors)["group"])
    varying_terms = {term for product, _ in source.omitted + source.spread for term, _ in product}
    has_random_effects = any(effects.sd for effects in source.random_effects)
    # Regressing out a covariate mixes the errors of groups whose variances differ.
    mixes_variances = bool(source.spread and source.design.covariates)
    if varying_terms - group_terms or has_random_effects or mixes_variances:
        return False
    return _is_unaffected_by_x_error(source)


def _has_correct_structure(source: SourceSpec, spec: RejectionSpec, model: Model) -> bool:
    """Return whether `spec` fits the generating mean, random effects and relative variances."""
    if spec.formula is None:
        has_random_effects = spec.random or not _list_random_effect_distributions(source)
        has_terms = not (source.omitted or source.spread)
        return has_terms and has_random_effects and _has_correct_link(source, model)
    comparison = compare_models(get_source(source), spec.formula)
    has_terms = comparison.has_true_mean and comparison.has_true_covariance
    return has_terms and comparison.has_true_weights and _has_correct_link(source, model)


def _has_correct_link(source: SourceSpec, model: Model) -> bool:
    """Return whether the link of `model` can represent the mean of `source`."""
    design = source.design
    regression = get_source(source).regression
    assert design
    assert regression
    if model.link.name == regression.link.name:
        return True
    # Any link fits a mean that depends only on one factor.
    dummy_terms = {term for _, terms in design.factors for term in terms}
    slopes = zip(design.terms[1:], source.coefficients[1:], strict=True)
    has_only_dummies = all(term in dummy_terms or not slope for term, slope in slopes)
    return (
        has_only_dummies and not source.omitted and len(design.factors) <= 1 and not design.random
    )


def _list_random_effect_distributions(source: SourceSpec) -> list[DistributionSpec]:
    """Return the distribution of each grouping of `source` whose effects have positive variance."""
    assert source.design
    return [
        effects.distribution
        for grouping, effects in zip(source.design.random, source.random_effects, strict=True)
        if effects.sd or (grouping.slopes and effects.slope_sd)
    ]


def _has_correct_family(source: SourceSpec, spec: RejectionSpec, model: Model) -> bool:
    """Return whether `model` includes the response or error distribution of `source`."""
    distribution = source.distribution
    if isinstance(distribution, ResponseSpec):
        families = spec.options.family.removeprefix("zero_inflated_"), *model.nested_distributions
        fits_zeros = "zero_inflation" in (model.response_parameters or ())
        family = distribution.family.removeprefix("zero_inflated_" if fits_zeros else "")
        return family in families and (fits_zeros or not distribution.zero_inflation)
    if model.response_parameters is not None:
        return False
    if not model.nested_distributions:
        return _follows_reference(distribution, spec)
    component = _get_single_component(distribution)
    return component is not None and get_family(component.family).name in model.nested_distributions


def _is_unaffected_by_x_error(source: SourceSpec) -> bool:
    """Return whether errors stay normal under `x_error`, which needs random normal covariates."""
    assert source.design
    if not (source.x_error and any(source.coefficients[1:])):
        return True
    distributions = [source.distribution, *dict(source.design.covariates).values()]
    return all(map(_is_normal, distributions)) and not source.design.is_shared


def _follows_reference(distribution: DistributionSpec | ResponseSpec, spec: RejectionSpec) -> bool:
    """Return whether `distribution` belongs to the reference family of `spec`."""
    component = _get_single_component(distribution)
    if component is None:
        return False
    reference = as_reference(spec.options.reference)
    # A model estimates location and scale, and the built-in tests are invariant to them.
    if spec.design or spec.formula or (isinstance(spec, TestSpec) and not spec.calls):
        reference = reference.free_location_and_scale()
    return reference.admits(component.family, dict(component.parameters))


def _is_normal(distribution: DistributionSpec | ResponseSpec) -> bool:
    component = _get_single_component(distribution)
    return component is not None and get_family(component.family) == get_family("normal")


def _get_single_component(
    distribution: DistributionSpec | ResponseSpec,
) -> NamedDistributionSpec | None:
    """Return `distribution` if it is named, or a mixture's only component of positive weight."""
    if isinstance(distribution, ResponseSpec):
        return None
    first, *others = {component for _, component in iterate_components(distribution)}
    return first if isinstance(first, NamedDistributionSpec) and not others else None
