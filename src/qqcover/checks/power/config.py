"""The study of a check's power, as a config."""

import pickle
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from qqcover.catalogue.entry import is_number, resolve_name
from qqcover.checks.coefficients import SAMPLE_TERM, get_tested_fit, require_declared_dependence
from qqcover.checks.correlated_errors import ErrorCorrelation, has_unmodeled_correlation
from qqcover.checks.diagnosis import Diagnosis
from qqcover.checks.power.designs import CLUSTER, get_groupings
from qqcover.checks.power.pilot import GROUPS_SUFFIX, Pilot, create_design
from qqcover.errors import InputError
from qqcover.files import write_atomically
from qqcover.models.censored.follow_up import FollowUp
from qqcover.numerics.seeds import create_rng
from qqcover.options import create_integer_validator
from qqcover.study.config.sections import MAX_N

PILOT_LABEL = "pilot"
DEPENDENCE_ASPECTS = "autocorrelation", "clustering"
SCRIPT = '''"""The fitted model of a power study. It is in the pickle of the same name."""

import pickle
from pathlib import Path

pilot = pickle.loads(Path(__file__).with_suffix(".pickle").read_bytes())


def generate_datasets(rng, size, effect, **options):
    return pilot.generate_datasets(rng, size, effect, **options)


def test_term(data, level, rng, **options):
    return pilot.test_term(data, level, rng, **options)
'''

type Numbers = float | Iterable[float] | None


def create_pilot(check: Diagnosis, raw_term: str | None) -> Pilot:
    """Return the pilot of `check` for a coefficient or a whole term, by default the last term."""
    model, dataset, fit, term_columns = get_tested_fit(check)
    design = dataset.design
    names = dataset.metadata.term_names if check.is_regression else (SAMPLE_TERM,)
    require_declared_dependence(check)
    flagged = check.aspects.query("flagged")["aspect"]
    if design.coordinates is not None:
        raise InputError("power cannot be simulated with spatial correlation (`coordinates`).")
    if not has_unmodeled_correlation(model, design) and flagged.isin(DEPENDENCE_ASPECTS).any():
        raise InputError(
            "the residuals are correlated in a way that the model omits, so simulations would "
            "overstate the power. Add the correlation to the model, or name `time` or `cluster`."
        )
    if model.detect_separation(dataset, fit)[0]:
        raise InputError("some estimates diverge, as for a group of zeros, so none is a pilot.")
    columns_by_name = {name: [index] for index, name in enumerate(names)}
    columns_by_name |= {":".join(term): columns for term, columns in term_columns.items()}
    default = ":".join(list(term_columns)[-1]) if term_columns else names[-1]
    term = resolve_name("term", default if raw_term is None else raw_term, columns_by_name)
    correlation = None
    if has_unmodeled_correlation(model, design):
        simulate = partial(model.simulate_responses, design, fit)
        rng = create_rng("pilot", check.options.seed)
        correlation = ErrorCorrelation.from_fit(model, dataset, fit, simulate, rng)
    follow_up = None
    if design.event is not None:
        follow_up = FollowUp.estimate(dataset.response[0], design.event == 1)
    columns = tuple(columns_by_name[term])
    standard_error = float(model.compute_standard_errors(dataset, fit)[0, columns].max())
    return Pilot(model, design, fit, names, term, columns, standard_error, correlation, follow_up)


def resolve_grouping(pilot: Pilot, raw_name: object, cluster_name: object) -> str:
    """Return the name of a grouping of `pilot`. Its cluster may be called `cluster_name`."""
    names = get_groupings(pilot.design)
    if not names:
        raise InputError(
            f"the model has no random factor or `cluster`, so {raw_name!r} has no groups to vary. "
            "Vary the rows with n."
        )
    if isinstance(cluster_name, str) and raw_name == cluster_name and raw_name not in names:
        return CLUSTER
    return resolve_name("grouping", raw_name, names)


def list_effects(pilot: Pilot, effect: Numbers) -> list[float]:
    """Return the distinct values of the argument `effect`, by default the pilot's estimate."""
    effects = _list_values("effect", pilot.effect if effect is None else effect)
    if not all(is_number(value) and np.isfinite(value) for value in effects):
        raise InputError(f"effect must be a finite number or a list of them, not {effect!r}.")
    if len(pilot.columns) > 1 and not pilot.effect:
        raise InputError(f"all estimates of {pilot.term!r} are 0. Name one of its coefficients.")
    return list(dict.fromkeys(map(float, effects)))


def create_config(
    check: Diagnosis,
    pilot: Pilot,
    effects: list[float],
    n: Numbers,
    groups: Mapping[str, Numbers],
    method: str,
    replicates: int,
) -> dict[str, Any]:
    """Return the study of `pilot` at each of `effects`, `n` and `groups`, by resolved name."""
    distribution: dict[str, Any] = {"generator": pilot.generate_datasets, "effect": effects}
    for name, values in groups.items():
        distribution[name + GROUPS_SUFFIX] = _list_counts(f"the number of {name!r}", values)
    if groups and n is not None:
        distribution["n_is_total"] = True
    sizes = _list_counts("n", pilot.design.n if n is None else n)
    if not groups:
        for size in sizes:
            create_design(pilot, pilot.get_design_size(size))
    return {
        "name": "power",
        "seed": check.options.seed,
        "replicates": replicates,
        "level": check.options.level,
        "n": sizes,
        "distributions": {PILOT_LABEL: distribution},
        "methods": {method: {"method": pilot.test_term, "options": {"method": method}}},
    }


def save_config(config: dict[str, Any], pilot: Pilot, path: Path) -> None:
    """Write `config` to the YAML file `path`, with a script and a pickle of `pilot` beside it."""
    script_path = path.with_name(f"{path.stem}_pilot.py")
    pickle_path = script_path.with_suffix(".pickle")
    for output in path, script_path, pickle_path:
        if output.exists():
            raise InputError(f"{output} exists, and would be overwritten. Give another path.")

    def replace_functions(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: replace_functions(item) for key, item in value.items()}
        return f"{script_path.name}:{value.__name__}" if callable(value) else value

    with write_atomically(pickle_path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(pilot))
    with write_atomically(script_path) as temporary_path:
        temporary_path.write_text(SCRIPT)
    with write_atomically(path) as temporary_path:
        yaml = YAML()
        yaml.default_flow_style = None
        yaml.dump(replace_functions(config) | {"name": path.stem}, temporary_path)


def _list_values(name: str, values: Any) -> list[Any]:
    items = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not items:
        raise InputError(f"{name} is an empty list. Give at least one value.")
    return items


def _list_counts(name: str, values: Numbers) -> list[int]:
    return sorted(set(map(create_integer_validator(name, 2, MAX_N), _list_values(name, values))))
