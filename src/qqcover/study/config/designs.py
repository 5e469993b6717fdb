"""Convert a config's `design` to a DesignSpec."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from qqcover.catalogue.entry import resolve_name
from qqcover.errors import InputError
from qqcover.study.config.columns import create_design_table
from qqcover.study.config.covariates import create_covariate_specs
from qqcover.study.config.design_schema import MAX_TERMS, DesignConfig
from qqcover.study.config.distributions import DistributionValidator
from qqcover.study.config.factors import (
    Codes,
    assign_levels,
    expand_interactions,
    validate_between_and_within,
    validate_combinations,
)
from qqcover.study.config.groupings import apportion_rows, assign_groups, find_grouping_columns
from qqcover.study.config.schema import Config
from qqcover.study.config.sections import MAX_N
from qqcover.study.config.specs import ColumnSpec, DesignSpec, GroupingSpec, JointColumnSpec

MAX_DESIGN_VALUES = 2_000_000
TREATMENT_FACTOR = "group"  # The name of the factor that `design.groups` defines.


def count_design_file_rows(config: Config, validator: DistributionValidator) -> int:
    """Return the number of rows of `design.file`, which any `n` in `config` must equal."""
    assert config.design
    assert config.design.file
    with validator.document.annotate_errors("design", "file"):
        row_count = len(validator.inputs.get_table(config.design.file))
        if config.n not in ([], [row_count]) or not 3 <= row_count <= MAX_N:
            raise InputError(
                f"it has {row_count:,} rows, which must be n, and 3 to {MAX_N:,}. For another n, "
                "add `resample: true`."
            )
    return row_count


def create_design_spec(config: Config, n: int, validator: DistributionValidator) -> DesignSpec:
    """Return the design of `n` rows for `config`, which has no sweeps left."""
    entry = config.design or DesignConfig()
    annotate_errors = validator.document.annotate_errors
    grouping_columns = find_grouping_columns(entry, validator)
    with annotate_errors("design"):
        covariates, unobserved = create_covariate_specs(entry, validator)
        sizes = _compute_treatment_sizes(entry, n)
        design = DesignSpec(config.seed, n, covariates, unobserved, entry.fixed, sizes)
        if entry.file:
            design = _add_table(design, entry, tuple(grouping_columns), validator)
    treatment_codes = {}
    if sizes:
        treatment_codes[TREATMENT_FACTOR] = [g for g, size in enumerate(sizes) for _ in range(size)]
        labels = [str(g + 1) for g in range(len(sizes))]
        design = _declare_factor(design, TREATMENT_FACTOR, labels)
    _validate_size(design, validator)

    grouping_codes = assign_groups(entry, design, grouping_columns, validator)
    entry = _resolve_grouping_variables(entry, design, validator)
    factor_codes = assign_levels(entry, n, treatment_codes, grouping_codes)
    for name, levels in (entry.factors or {}).items():
        with annotate_errors("design", "factors", name):
            design = _add_factor(design, name, levels, factor_codes[name])
    with annotate_errors("design", "interactions"):
        interactions = expand_interactions(entry.interactions or (), get_variable_terms(design))
        design = replace(design, interactions=interactions)
    with annotate_errors("design"):
        _validate_names(design, grouping_codes)
    _validate_size(design, validator)
    if entry.factors:
        with annotate_errors("design", "factors"):
            level_counts = {name: len(levels) for name, levels in entry.factors.items()}
            validate_combinations(
                treatment_codes | factor_codes, {TREATMENT_FACTOR: len(sizes)} | level_counts
            )
    groupings = []
    for name in entry.random or ():
        with annotate_errors("design", "random", name):
            groupings.append(_create_grouping(name, entry, design, grouping_codes, treatment_codes))
    return replace(design, random=tuple(groupings))


def get_variable_terms(design: DesignSpec) -> dict[str, tuple[str, ...]]:
    """Return the terms that code each variable of `design`: a factor's dummies, or itself."""
    dummies = {term for _, terms in design.factors for term in terms}
    main_effects = design.terms[1 : len(design.terms) - len(design.interactions)]
    return {term: (term,) for term in main_effects if term not in dummies} | dict(design.factors)


def _compute_treatment_sizes(design: DesignConfig, n: int) -> tuple[int, ...]:
    """Return the number of rows in each treatment group, or () for a single group."""
    if not (shares := design.group_shares):
        ends = [-(-n * g // design.groups) for g in range(design.groups + 1)]
        sizes = [end - start for start, end in pairwise(ends)]
    elif design.groups in (1, len(shares)):
        sizes = apportion_rows(n, shares)
    else:
        raise InputError(f"there are {design.groups} groups, but {len(shares)} group_shares.")
    return tuple(sizes) if len(sizes) > 1 else ()


def _add_table(
    design: DesignSpec,
    entry: DesignConfig,
    grouping_columns: tuple[str, ...],
    validator: DistributionValidator,
) -> DesignSpec:
    """Return `design` with the terms of `entry.file`, as fixed columns or as resampled rows."""
    assert entry.file
    if entry.resample and grouping_columns:
        raise InputError(
            f"`resample` draws single rows, so the column {grouping_columns[0]!r} cannot define "
            "random groups. Remove `resample`, or give the random factor another name."
        )
    if entry.columns or entry.resample:
        frame = validator.inputs.get_table(entry.file).drop(columns=list(grouping_columns))
        names = [resolve_name("column", name, frame.columns) for name in entry.columns or ()]
        frame = frame[list(dict.fromkeys(names))] if names else frame
        table = create_design_table(frame, resample=bool(entry.resample))
    else:
        table = validator.get_design_table(entry.file, grouping_columns)
    design = replace(
        design,
        factors=table.factors,
        levels=table.levels,
        assigned_terms=tuple(term for term, x in table.columns if set(x.values) <= {0, 1}),
    )
    if not entry.resample:
        return replace(design, columns=table.columns)
    resampled = tuple((term, JointColumnSpec(x.values, "design.file")) for term, x in table.columns)
    if duplicates := dict(resampled).keys() & dict(design.covariates).keys():
        raise InputError(f"{min(duplicates)!r} is both a covariate and a column of `file`.")
    return replace(design, covariates=resampled + design.covariates)


def _declare_factor(design: DesignSpec, name: str, labels: Sequence[str]) -> DesignSpec:
    """Return `design` with the categorical factor `name`, whose first label is the reference."""
    return replace(
        design,
        factors=(*design.factors, (name, tuple(f"{name}_{label}" for label in labels[1:]))),
        levels=(*design.levels, (name, tuple(labels))),
    )


def _add_factor(design: DesignSpec, name: str, levels: list, codes: list[int]) -> DesignSpec:
    """Return `design` with a column of numeric `levels`, or a dummy for each label but one."""
    if name in get_variable_terms(design):
        raise InputError(f"the design has another variable named {name!r}.")
    if isinstance(levels[0], str):
        design = _declare_factor(design, name, levels)
        columns = {
            term: [float(code == index) for code in codes]
            for index, term in enumerate(design.factors[-1][1], start=1)
        }
    else:
        columns = {name: [float(levels[code]) for code in codes]}
    if duplicates := columns.keys() & set(design.terms):
        raise InputError(f"two of the design's terms would be named {min(duplicates)!r}.")
    return replace(
        design,
        columns=(*design.columns, *((term, ColumnSpec(x)) for term, x in columns.items())),
        assigned_terms=(*design.assigned_terms, *columns),
    )


def _resolve_grouping_variables(
    entry: DesignConfig, design: DesignSpec, validator: DistributionValidator
) -> DesignConfig:
    """Return `entry` with each name in `between` and `within` spelled as its variable is."""
    variables = get_variable_terms(design)
    drawn = dict(design.covariates)
    assigned = [name for name, terms in variables.items() if terms[0] not in drawn]
    assigned += entry.factors or ()
    candidates = [*assigned, *entry.covariates, *(entry.unobserved or ())]
    groupings = {}
    units: dict[str, str] = {}
    for name, grouping in (entry.random or {}).items():
        with validator.document.annotate_errors("design", "random", name):
            between = [resolve_name("variable", v, candidates) for v in grouping.between or ()]
            within = [resolve_name("factor", v, assigned) for v in grouping.within or ()]
            for variable in between:
                if units.setdefault(variable, name) != name:
                    raise InputError(
                        f"{variable} is in `between` of {units[variable]} too. Name it only under "
                        "the coarser factor."
                    )
            groupings[name] = grouping.model_copy(update={"between": between, "within": within})
    units_by_table: dict[str, str | None] = {}
    for name, column in design.covariates + design.unobserved:
        unit = units.get(name)
        if (
            isinstance(column, JointColumnSpec)
            and units_by_table.setdefault(column.table, unit) != unit
        ):
            with validator.document.annotate_errors("design", "random"):
                raise InputError(
                    f"{name} is resampled with the other columns of its table, so one `between` "
                    "must name all of them, or none."
                )
    return entry.model_copy(update={"random": groupings})


def _create_grouping(
    name: str, entry: DesignConfig, design: DesignSpec, groupings: Codes, treatment_codes: Codes
) -> GroupingSpec:
    """Return the spec of the entry `name` of `entry.random`, after validating its claims."""
    grouping = (entry.random or {})[name]
    variables = get_variable_terms(design)
    columns = dict(design.columns)
    values: dict[str, Sequence] = dict(treatment_codes)
    for variable in (*(grouping.between or ()), *(grouping.within or ())):
        if (terms := variables.get(variable)) and terms[0] in columns:
            values[variable] = list(zip(*(columns[term].values for term in terms), strict=True))
    validate_between_and_within(name, grouping, groupings[name], values)
    choices = {term: (term,) for term in design.terms[1:]} | variables
    slopes = [term for s in grouping.slopes for term in choices[resolve_name("term", s, choices)]]
    covariates = tuple(variable for variable in grouping.between or () if variable not in values)
    return GroupingSpec(name, list(groupings[name]), tuple(dict.fromkeys(slopes)), covariates)


def _validate_names(design: DesignSpec, groupings: Iterable[str]) -> None:
    """Raise InputError if two terms or variables of `design` share a name, or one is y."""
    names = [*design.terms, *dict(design.unobserved), *groupings]
    factors = [name for name, _ in design.factors]
    variables = [name for name in (*factors, *names) if name != TREATMENT_FACTOR]
    for listed in names, variables:
        if len({name.casefold() for name in listed} - {"y"}) < len(listed):
            text = ", ".join(map(repr, listed))
            raise InputError(f"terms need different names, and y is the response's: {text}.")


def _validate_size(design: DesignSpec, validator: DistributionValidator) -> None:
    """Raise InputError if `design` has too many terms, or too few rows for its terms."""
    term_count = len(design.terms)
    with validator.document.annotate_errors("design"):
        if term_count > min(MAX_TERMS + 1, MAX_DESIGN_VALUES / design.n):
            raise InputError(
                f"at most {MAX_TERMS} terms, and {MAX_DESIGN_VALUES:,} terms times rows."
            )
    with validator.document.annotate_errors("n"):
        if design.n < term_count + 2:
            raise InputError(f"{term_count} coefficients need an n of {term_count + 2} or more.")
        if 0 in design.group_sizes:
            group = design.group_sizes.index(0) + 1
            raise InputError(f"group {group} gets no rows out of {design.n}.")
