"""Measure how Q-Q plot bands behave, and draw one that holds its level.

Functions
---------
check
    Is a sample, a formula's model or a fitted model consistent with the data?
check_each
    The same for each group, in one table.
read
    Read a CSV file, a workbook or parquet for them, refusing totals and the like.
directions
    Fit y on x, x on y, and the orthogonal line.
run
    Run a Monte Carlo study of bands, tests or estimators, from a YAML file or a dict.
load
    Open a study that has been run.
replay
    Draw one of a study's datasets again.

Examples
--------
>>> import numpy as np, qqcover
>>> skewed = np.random.default_rng(1).exponential(size=100)
>>> qqcover.check(skewed).consistent
False
>>> qqcover.check(skewed, reference="expon").consistent
True
"""

from qqcover.errors import InputError, RunError
from qqcover.version import __version__
lazy from qqcover.checks.check import check
lazy from qqcover.checks.directions import Directions, directions
lazy from qqcover.checks.grouped import Checks, check_each
lazy from qqcover.checks.posterior import Posterior
lazy from qqcover.checks.result import Check
lazy from qqcover.data.reading import read
lazy from qqcover.study.replay import Replay, replay
lazy from qqcover.study.results.store import load
lazy from qqcover.study.results.study import Study
lazy from qqcover.study.run import run

__all__ = [
    "Check",
    "Checks",
    "Directions",
    "InputError",
    "Posterior",
    "Replay",
    "RunError",
    "Study",
    "__version__",
    "check",
    "check_each",
    "directions",
    "load",
    "read",
    "replay",
    "run",
]
