"""`qqcover.check_each`: a separate check of each group, and one table of them all."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from qqcover.catalogue.bands import PLOT_VIEWS
from qqcover.catalogue.entry import resolve_name
from qqcover.checks.check import check
from qqcover.checks.result import Check
from qqcover.checks.simulated import align_draws
from qqcover.data.groups import split_into_groups
from qqcover.data.values import require_no_path
from qqcover.errors import InputError
from qqcover.report.grouped_summary import format_grouped_summary
from qqcover.report.serialization import to_json_value
lazy from qqcover.report.plots.qq import draw_panels
lazy from qqcover.report.plots.style import save_figure


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Mapping[str, Check]):
    """The result of `check_each`: a mapping from each group's name to its `Check`.

    Attributes
    ----------
    table : DataFrame
        One row for each group that was checked: `group`, `n`, `outside`, its own `p_value`,
        `adjusted_p_value` by Holm's method, and `consistent` by that.
    p_value : float
        The smallest adjusted p-value, which tests all the groups together.
    consistent : bool
        Whether no group is flagged after the adjustment. If every group's model is correct, this
        is false with a probability of at most 1 - level.
    failed : dict
        The reason, for each group that could not be checked.
    dropped_rows : list
        The rows that belong to no group.

    Examples
    --------
    >>> import qqcover
    >>> each = qqcover.check_each({"a": [4.1, 5.2, 4.7, 5.9, 5.0], "b": [6.3, 5.8]})
    >>> each["a"].n, list(each.failed)
    (5, ['b'])
    """

    checks: dict[str, Check]
    dropped_rows: list[Hashable]
    failed: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, group: str) -> Check:
        return self.checks[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    @property
    def table(self) -> pd.DataFrame:
        columns = {
            name: [getattr(result, name) for result in self.values()]
            for name in ("n", "outside", "p_value")
        }
        adjusted = _adjust_by_holm(np.array(columns["p_value"]))
        is_consistent = (
            adjusted.round(12) > self._alpha
        )  # Unrounded, 3 * (1 / 60) could exceed 0.05
        decisions = {"adjusted_p_value": adjusted, "consistent": is_consistent}
        return pd.DataFrame({"group": list(self)} | columns | decisions)

    @property
    def p_value(self) -> float:
        return float(self.table["adjusted_p_value"].min())

    @property
    def consistent(self) -> bool:
        return bool(self.table["consistent"].all())

    @property
    def _alpha(self) -> float:
        return next(iter(self.values())).test_result.alpha

    def __repr__(self) -> str:
        return format_grouped_summary(self.table, self, self.failed, self.dropped_rows)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as strict JSON values, with each group's check under `groups`."""
        names = "consistent", "p_value", "table", "failed", "dropped_rows"
        groups = {group: result.to_dict() for group, result in self.items()}
        return to_json_value({name: getattr(self, name) for name in names}) | {"groups": groups}

    def plot(self, view: str = "qq", band: bool = True) -> Figure:
        """Draw a Q-Q panel for each group. `view` is qq, worm (detrended) or half_normal."""
        view = resolve_name("view", view, PLOT_VIEWS)
        panels = {group: result.create_plot_data(view) for group, result in self.items()}
        return draw_panels(panels, detrended=view == "worm", band=band)

    def save(self, path: str | Path, view: str = "qq", band: bool = True) -> None:
        """Save the figure of `plot` to `path`, as PNG, SVG or PDF."""
        save_figure(self.plot(view, band), path)


def check_each(data: Any, formula: str | None = None, *, by: Any = None, **options: Any) -> Checks:
    """Check each group by itself, and adjust the p-values for the number of groups.

    Parameters
    ----------
    data : array_like, mapping or table
        Without `by`, the groups are the samples of a dict or the columns of a table. With it,
        a sample, or a table (pandas, polars, Arrow, xarray or a dict of columns) and a `formula`.
    formula : str, optional
        A model to fit in each group, as for `check`.
    by : str, array_like or list of these, optional
        A column's name, or one label for each row. Several give a group for each combination.
    **options
        Any of those of `check`.

    Returns
    -------
    Checks
        Each group's `Check`, and one table. A group that cannot be checked is named in `failed`.

    Raises
    ------
    InputError
        If no group can be checked, or there are more than 60.

    Examples
    --------
    >>> import numpy as np, qqcover
    >>> rng = np.random.default_rng(1)
    >>> each = qqcover.check_each({"even": rng.normal(size=80), "skewed": rng.exponential(size=80)})
    >>> each.table[["group", "n", "consistent"]]
        group   n  consistent
    0    even  80        True
    1  skewed  80       False
    """
    require_no_path(data)
    if options.get("exclude_rows") is not None:
        raise InputError("exclude_rows is for a single check, not for one of each group.")
    if by is not None and options.get("simulated") is not None:
        options["simulated"] = align_draws(options["simulated"], data)
    groups, ungrouped_rows = split_into_groups(data, formula, by, options)
    checks, failed = {}, {}
    for name, (group_data, group_options) in groups.items():
        try:
            checks[name] = check(group_data, formula, **group_options)
        except InputError as error:
            failed[name] = str(error)
    if not checks:
        name, reason = next(iter(failed.items()))
        is_common_reason = len(failed) > 1 and set(failed.values()) == {reason}
        raise InputError(
            reason if is_common_reason else f"no group can be checked. {name!r}: {reason}"
        )
    return Checks(checks, ungrouped_rows, failed)


def _adjust_by_holm(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` adjusted for multiple testing by the step-down method of Holm (1979)."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
