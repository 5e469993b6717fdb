"""A p-value for any band: the probability of at least as many points outside it."""

from collections.abc import Sequence

import numpy as np

from qqcover.envelope.calibration import EnvelopeTestResult
from qqcover.envelope.limits import Limits, count_outside
from qqcover.envelope.lines.line import ReferenceLine
from qqcover.envelope.null import NullSampler
from qqcover.numerics.kernel import Array


class ExceedanceCountTest:
    """A Monte Carlo test, with `draws` simulations, of the number of points outside `limits`."""

    transforms = (None,)  # The limits do not come from normal scores.

    def __init__(self, null: NullSampler, limits: Limits, draws: int) -> None:
        self.limits = limits
        self.counts = np.hstack(list(null.summarize_batches(self._count_outside, draws)))

    def run(self, curves: Sequence[Array], level: float) -> EnvelopeTestResult:
        """Test the one Q-Q plot in `curves`, of shape (1, n). The limits already fix `level`."""
        count = self._count_outside(curves)[0]
        p_value = (1 + (self.counts >= count).sum()) / (1 + self.counts.size)
        return EnvelopeTestResult(np.array([p_value]), count, [self.limits])

    def _count_outside(self, curves: Sequence[Array]) -> Array:
        """Return the number of points outside in each Q-Q plot, with shape (1, dataset_count)."""
        standardized = curves[0]
        identity = ReferenceLine(np.zeros(len(standardized)), np.ones(len(standardized)))
        lower, upper = (np.ascontiguousarray(limit)[:, None] for limit in self.limits)
        return count_outside(standardized, identity, lower, upper)[None].astype(float)
