"""Power tables and sample sizes, from the studies of `config`."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from qqcover.catalogue.entry import is_number, resolve_name
from qqcover.catalogue.intervals import INTERVAL_METHODS, RECOMMENDED
from qqcover.checks.diagnosis import Diagnosis
from qqcover.checks.power.config import (
    DEPENDENCE_ASPECTS,
    Numbers,
    create_config,
    create_pilot,
    list_effects,
    resolve_grouping,
    save_config,
)
from qqcover.checks.power.designs import get_groupings
from qqcover.checks.power.pilot import GROUPS_SUFFIX, Pilot, create_design
from qqcover.errors import InputError
from qqcover.options import create_integer_validator
from qqcover.report.power_table import PowerCurve, PowerTable
from qqcover.study.config.schema import MAX_REPLICATES
from qqcover.study.config.sections import MAX_N
from qqcover.study.run import compute_tables

# The search for a sample size extends this many times below and above Wald's approximation.
SEARCH_RATIO = 6
MIN_SEARCH_SIZE = 12
RATE_COLUMNS = "effect", "power", "mcse", "size", "failures"


@dataclass(frozen=True)
class PowerAnalysis:
    """The studies of `pilot`, the fit of `check`. `cluster_name` names its `cluster`."""

    check: Diagnosis
    pilot: Pilot
    cluster_name: object
    method: str
    replicates: int

    @classmethod
    def from_check(
        cls, check: Diagnosis, term: str | None, cluster: Any, method: str | None, replicates: int
    ) -> Self:
        """Return the analysis of `term`. `cluster` is the argument that `check` was given."""
        method = resolve_name("interval method", method or RECOMMENDED, INTERVAL_METHODS)
        replicates = create_integer_validator("replicates", 1, MAX_REPLICATES)(replicates)
        cluster_name = cluster if isinstance(cluster, str) else getattr(cluster, "name", None)
        return cls(check, create_pilot(check, term), cluster_name, method, replicates)

    def create_config(
        self,
        effect: Numbers,
        n: Numbers,
        groups: Mapping[str, Numbers] | None,
        path: str | Path | None = None,
    ) -> dict[str, Any]:
        """Return `Check.to_config` for these arguments, and save it to any `path`."""
        effects = list(dict.fromkeys([0.0, *list_effects(self.pilot, effect)]))
        config = self._create_config(effects, n, self._resolve_groups(groups))
        if path is not None:
            save_config(config, self.pilot, Path(path).expanduser())
        return config

    def simulate_power(
        self, effect: Numbers, n: Numbers, groups: Mapping[str, Numbers] | None
    ) -> PowerTable:
        """Return `Check.simulate_power` for these arguments."""
        config = self.create_config(effect, n, groups)
        self._warn_if_flagged()
        keys = {
            _name_column(raw_name): name + GROUPS_SUFFIX
            for raw_name, name in zip(groups or {}, self._resolve_groups(groups), strict=True)
        }
        rows = _list_rates(compute_tables(config), keys)
        null_rates = rows[rows["effect"] == 0].set_index(["n", *keys])["power"]
        rows = rows.join(null_rates.rename("size"), on=["n", *keys])
        rows = rows[rows["effect"].isin(list_effects(self.pilot, effect))]
        rows = rows.sort_values(["effect", *keys, "n"], ignore_index=True)
        rows = rows[["n", *keys, *RATE_COLUMNS]]
        has_free_n = n is not None or not keys
        return PowerTable.from_rows(rows, self._describe_curve(rows, [*keys, *["n"][:has_free_n]]))

    def solve_sample_size(self, power: float, effect: Numbers, grouping: str | None) -> PowerTable:
        """Return `Check.solve_sample_size` for these arguments."""
        alpha = 1 - self.check.options.level
        if not (is_number(power) and alpha < power < 1):
            raise InputError(f"power must be between {alpha:g} and 1, such as 0.8, not {power!r}.")
        effects = list_effects(self.pilot, effect)
        if 0 in effects:
            raise InputError("no sample size gives power against an effect of 0.")
        self._warn_if_flagged()
        rows, curves = zip(*(self._solve(power, x, grouping) for x in effects), strict=True)
        parameter = "n" if grouping is None else _name_column(grouping)
        curve = self._describe_curve(pd.concat(curves), [parameter])._replace(target=power)
        return PowerTable.from_rows(pd.DataFrame(rows), curve)

    def _solve(
        self, power: float, effect: float, grouping: str | None
    ) -> tuple[dict[str, Any], pd.DataFrame]:
        """Return the solution for one `effect`, and the points that its search evaluated."""
        name = None if grouping is None else self._resolve_grouping(grouping)
        key = "n" if name is None else name + GROUPS_SUFFIX
        column = "n" if grouping is None else _name_column(grouping)

        def create_sized_config(size: int, effect: float) -> dict[str, Any]:
            return self._create_config([effect], *((None, {name: size}) if name else (size, {})))

        lower, upper = self._find_bounds(power, effect, name)
        solve = {"parameter": key, "measure": "rejection", "value": power, "bounds": [lower, upper]}
        tables = compute_tables(create_sized_config(lower, effect) | {"solve": solve | {"step": 1}})
        solution = tables["solutions"].iloc[0]
        row: dict[str, Any] = {"parameter": column, "effect": effect, "power": power}
        row |= solution[["solution", "mcse", "status"]].to_dict()
        row |= dict.fromkeys(("n", "size", "failures"), np.nan)
        if row["status"] == "solved":
            size = row["solution"] = int(row["solution"])
            null = _list_rates(compute_tables(create_sized_config(size, 0.0)), {}).iloc[0]
            row |= {"n": int(null["n"]), "size": null["power"]}
        points = _list_rates(tables, {column: key} if name else {}).assign(effect=effect)
        if row["status"] == "solved":
            row["failures"] = points["failures"].iloc[points["replicates"].argmax()]
        return row, points

    def _find_bounds(self, power: float, effect: float, name: str | None) -> tuple[int, int]:
        """Return the bounds of the search for the group count of `name`, or for n if it is None."""
        pilot = self.pilot
        design = pilot.design
        pilot_size = design.n if name is None else len(get_groupings(design)[name].labels)
        z = ndtri((1 + self.check.options.level) / 2) + ndtri(power)
        estimate = pilot_size * (z * pilot.standard_error / effect) ** 2
        max_size = MAX_N * pilot_size // design.n
        if estimate > max_size:
            raise InputError(
                f"effect={effect:g} needs about {estimate * design.n / pilot_size:.2g} rows, and "
                f"at most {MAX_N:,} can be simulated."
            )
        # Under dependence, the variance falls more slowly than 1 / size, or is understated.
        is_dependent = pilot.correlation or len(get_groupings(design)) > (name is not None)
        ratio = SEARCH_RATIO**2 if is_dependent else SEARCH_RATIO
        upper = int(min(max(estimate, MIN_SEARCH_SIZE, design.k) * ratio, max_size))
        lower = int(np.clip(estimate / ratio, 2, upper / 2))
        while lower < upper:
            with suppress(InputError):
                counts = {} if name is None else {name + GROUPS_SUFFIX: lower}
                size = pilot.get_design_size(design.n if name else lower, False, **counts)
                create_design(pilot, size)
                return lower, upper
            lower = math.ceil(1.2 * lower)
        raise InputError(f"the model cannot be fitted at any size up to {upper:,}.")

    def _create_config(
        self, effects: list[float], n: Numbers, groups: Mapping[str, Numbers]
    ) -> dict[str, Any]:
        return create_config(
            self.check, self.pilot, effects, n, groups, self.method, self.replicates
        )

    def _resolve_groups(self, groups: Mapping[str, Numbers] | None) -> dict[str, Numbers]:
        if groups is not None and not isinstance(groups, Mapping):
            raise InputError(f"groups must be like {{'subject': [20, 40]}}, not {groups!r}.")
        resolved = {self._resolve_grouping(name): x for name, x in (groups or {}).items()}
        if len(resolved) < len(groups or {}):
            raise InputError("groups names one factor twice.")
        return resolved

    def _resolve_grouping(self, raw_name: object) -> str:
        return resolve_grouping(self.pilot, raw_name, self.cluster_name)

    def _describe_curve(self, points: pd.DataFrame, size_columns: list[str]) -> PowerCurve:
        alpha = 1 - self.check.options.level
        return PowerCurve(
            points, size_columns, self.pilot.term, self.method, alpha, self.replicates
        )

    def _warn_if_flagged(self) -> None:
        aspects = set(self.check.aspects.query("flagged")["aspect"])
        if self.pilot.correlation:
            aspects -= set(DEPENDENCE_ASPECTS)
        if aspects:
            logging.getLogger("qqcover").warning(
                f"The check flagged this model ({', '.join(sorted(aspects))}), and power is "
                "simulated as if it were right."
            )


def _name_column(raw_name: object) -> str:
    """Return the table's column for the group count of the factor `raw_name`."""
    name = str(raw_name)
    return name + GROUPS_SUFFIX if name in ("n", "replicates", *RATE_COLUMNS) else name


def _list_rates(tables: dict[str, pd.DataFrame], keys: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each cell of a study's `tables`. `keys` maps columns to swept keys."""
    estimates = tables["estimates"].set_index(["scenario", "n"])
    analysed_counts = estimates["replicates"] - estimates["failures"]  # The others raised an error.
    if not analysed_counts.all():
        raise InputError("no simulated dataset could be tested. Run `to_config()` for the cause.")
    statistics = tables["statistics"].pivot(index=["scenario", "n"], columns="name", values="mean")
    statistics = statistics.reindex(estimates.index)
    untested_counts = (statistics["failed"] * analysed_counts).round().astype(int)
    rows = pd.DataFrame(
        {"n": statistics["row_count"].round().astype(int)}
        | {column: estimates[key].astype(int) for column, key in keys.items()}
        | {
            "effect": estimates["effect"].astype(float),
            "power": estimates["rejection"] * (analysed_counts / estimates["replicates"]),
            "mcse": estimates["rejection_mcse"],
            "failures": untested_counts + estimates["failures"],
            "replicates": estimates["replicates"],
        }
    )
    return rows.reset_index(drop=True)
