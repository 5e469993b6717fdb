"""The clusters and times that a statsmodels fit declares by the type of its covariance."""

import re
from typing import Any

import numpy as np
import pandas as pd

from qqcover.errors import InputError

INDEPENDENT_COV_TYPE = re.compile(r"nonrobust|hc\d|fixed[ _]scale|eim|oim")
SIMULATED_HINT = "To check it, pass the response and simulated=, draws that have this dependence."


def extract_declared_columns(result: Any, row_count: int) -> dict[str, np.ndarray]:
    """Return the arguments `cluster` and `time` that the covariance of `result` allows for."""
    cov_type = (getattr(result, "cov_type", None) or "nonrobust").lower()
    if INDEPENDENT_COV_TYPE.fullmatch(cov_type):
        return {}
    settings: Any = getattr(result, "cov_kwds", None) or {}
    groups, time = settings.get("groups"), settings.get("time")
    positions = np.arange(row_count)
    if cov_type.startswith("cluster") and np.size(groups) == row_count:
        return {"cluster": np.ravel(groups)}
    if cov_type == "hac":
        return {"time": positions}
    if cov_type in ("hac-panel", "nw-panel"):
        # Each series is a run of rows, which ends where the group changes or the time decreases.
        is_start = np.diff(np.ravel(time)) < 0 if groups is None else _find_changes(groups)
        return {"cluster": np.append(0, np.cumsum(is_start)), "time": positions}
    if cov_type in ("hac-groupsum", "nw-groupsum"):
        return {"time": np.ravel(time)}
    raise InputError(
        f"cannot simulate the dependence of this fit, with cov_type={cov_type!r}: one column of "
        f"clusters, or a HAC covariance, can be. {SIMULATED_HINT} Or pass the table and a formula "
        "with random terms, such as (1 | firm) + (1 | year)."
    )


def _find_changes(labels: Any) -> np.ndarray:
    """Return a mask, of shape (n - 1,), of the `labels` that differ from the previous one."""
    return np.diff(pd.factorize(np.ravel(labels))[0]) != 0
