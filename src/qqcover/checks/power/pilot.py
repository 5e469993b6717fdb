"""A fitted model as the generator and the method of a study."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qqcover.catalogue.entry import resolve_name
from qqcover.checks.correlated_errors import ErrorCorrelation, RowLayout, simulate_quantiles
from qqcover.checks.power.designs import get_groupings, resize_groups, resize_rows, validate_design
from qqcover.dataset import Dataset, Design
from qqcover.errors import InputError
from qqcover.inference.intervals.batch import BatchInference
from qqcover.models.censored.follow_up import FollowUp
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.options import create_integer_validator
from qqcover.study.config.sections import MAX_N

VALIDATION_DRAW_COUNT = 8  # A design is refused if the model refuses this many simulations.
GROUPS_SUFFIX = "_groups"  # A factor's name with this is the config's key for its group count.

# (the row count before the groups change, that after it or 0, and each factor's group count or 0)
type DesignSize = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Pilot:
    """The `fit` of `model` to `design`, and the `term` that is tested, with its `columns`."""

    model: Model
    design: Design
    fit: Fit
    term_names: tuple[str, ...]
    term: str
    columns: tuple[int, ...]
    standard_error: float  # the largest of those columns'
    correlation: ErrorCorrelation | None  # along `cluster` and `time`, if the model omits it
    follow_up: FollowUp | None = None  # the distribution of censoring times, if there are events

    @property
    def effect(self) -> float:
        """The term's one coefficient, or the range of its coefficients and 0."""
        values = self.fit.coefficients[0, list(self.columns)]
        return float(values[0] if len(values) == 1 else np.ptp(np.append(values, 0)))

    def generate_datasets(
        self,
        rng: np.random.Generator,
        size: tuple[int, int],
        effect: float,
        n_is_total: bool = False,
        **group_counts: int,
    ) -> tuple[dict[str, Array], dict[str, float]]:
        """Return the responses `y` of `size[0]` datasets in which the term has `effect`.

        `size[1]` is the row count before `group_counts` apply, or after that if `n_is_total`.
        """
        draws, n = size
        design_size = self.get_design_size(n, n_is_total, **group_counts)
        y = self._simulate_responses(create_design(self, design_size), effect, rng, draws)
        data = {"y": y, "design_size": np.tile(design_size, (draws, 1))}
        if self.follow_up:
            times = self.follow_up.compute_quantiles(rng.random(y.shape))
            data |= {"y": np.minimum(y, times), "event": y <= times}
        return data, {self.term: effect}

    def test_term(
        self,
        data: dict[str, Array],
        level: float,
        rng: np.random.Generator,
        method: str | None = None,
        **options: int,
    ) -> dict[str, Any]:
        """Refit a batch of `generate_datasets` and test the term. A failure does not reject."""
        design = create_design(self, tuple(data["design_size"][0].tolist()))
        censoring = (data["event"] == 0).astype(np.int8) if self.follow_up else None
        dataset = Dataset(design, np.ascontiguousarray(data["y"]), censoring)
        fit = self.model.fit(dataset)
        inference = BatchInference.from_fit(method, self.model, dataset, fit, rng, **options)
        if len(self.columns) == 1:
            p_values = inference.compute_intervals(level).p_value[:, self.columns[0]]
        else:
            p_values = inference.test_terms([self.columns]).p_value[:, 0]
        return {
            self.term: {"p_value": np.nan_to_num(p_values, nan=1)},
            "failed": np.isnan(p_values),
            "row_count": np.full(len(p_values), design.n),
        }

    def get_design_size(self, n: int, n_is_total: bool = False, **group_counts: int) -> DesignSize:
        """Return the size that the arguments of `generate_datasets` specify."""
        counts = dict.fromkeys((name + GROUPS_SUFFIX for name in get_groupings(self.design)), 0)
        for key, count in group_counts.items():
            validate_count = create_integer_validator(key, 2, MAX_N)
            counts[resolve_name("key", key, counts)] = validate_count(count)
        return (self.design.n, n, *counts.values()) if n_is_total else (n, 0, *counts.values())

    def validate_size(self, design: Design) -> None:
        """Raise InputError if the model cannot be fitted to responses on the resized `design`."""
        validate_design(design, self.term_names)
        rng = create_rng("pilot")
        errors = []
        for y in self._simulate_responses(design, self.effect, rng, VALIDATION_DRAW_COUNT):
            try:
                return self.model.validate_data(Dataset(design, y[None]))
            except InputError as error:
                errors.append(error)
        raise InputError(f"the model cannot be fitted to {design.n} rows: {errors[0]}")

    def _simulate_responses(
        self, design: Design, effect: float, rng: np.random.Generator, draws: int
    ) -> Array:
        """Return responses on `design`, (draws, n), with the term's coefficients at `effect`."""
        coefficients = self.fit.coefficients.copy()
        columns = list(self.columns)
        pattern = coefficients[:, columns] / self.effect if len(columns) > 1 else 1
        coefficients[:, columns] = effect * pattern
        fit = replace(self.fit, coefficients=coefficients)
        with np.errstate(all="ignore"):
            mean = self.model.link.inverse(self.model.predict_linear_predictor(design, fit))
        if not (np.isfinite(mean) & (mean >= self.model.support_lower)).all():
            raise InputError(f"effect={effect:g} gives means that {self.model.title} cannot have.")
        simulate = partial(self.model.simulate_responses, design, replace(fit, mean=mean))
        if self.correlation is None:
            return simulate(rng, draws)
        quantiles = simulate_quantiles(simulate, design.n, rng)
        return self.correlation.simulate(RowLayout.from_design(design), quantiles, rng, draws)


@lru_cache(maxsize=32)
def create_design(pilot: Pilot, size: DesignSize) -> Design:
    """Return the design of `pilot` at `size`, or raise InputError if the model cannot use it."""
    initial_n, total_n, *counts = size
    names = get_groupings(pilot.design)
    group_counts = {name: count for name, count in zip(names, counts, strict=True) if count}
    design = resize_rows(pilot.design, initial_n)
    groupings = get_groupings(design)
    ratios = [count / len(groupings[name].labels) for name, count in group_counts.items()]
    if design.n * max(ratios, default=1) > MAX_N:
        raise InputError(f"these groups would need more than {MAX_N:,} rows.")
    design = resize_groups(design, group_counts)
    design = resize_rows(design, total_n or design.n)
    for name, grouping in get_groupings(design).items():
        if (count := group_counts.get(name)) and count != len(grouping.labels):
            raise InputError(f"{design.n} rows like the pilot's cannot have {count} of {name!r}.")
    pilot.validate_size(design)
    return design
