"""Quantiles for those SciPy families that have a quick cdf but no formula for its inverse.

SciPy solves for one value at a time, which takes minutes for a large sample. Here all are solved
for together.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.optimize.elementwise import bracket_root, find_root

from qqcover.numerics.kernel import Array

# Other such families integrate for each value of the cdf, so they would gain nothing.
FAMILIES = (
    *("argus", "dpareto_lognorm", "exponnorm", "foldcauchy", "foldnorm"),
    *("recipinvgauss", "rel_breitwigner", "vonmises", "vonmises_line"),
    "invgauss",  # SciPy's solver fails at extreme shapes, with a warning.
)


class _VectorizedQuantiles:
    """A mixin that replaces the quantile methods of `rv_continuous` by vectorized root finding."""

    def _ppf(self: Any, p: Array, *shapes: Array) -> Array:
        return self._solve_quantiles(self.cdf, p, shapes)

    def _isf(self: Any, p: Array, *shapes: Array) -> Array:
        return self._solve_quantiles(self.sf, p, shapes)

    def _solve_quantiles(
        self: Any, tail: Callable[..., Array], p: Array, shapes: tuple[Array, ...]
    ) -> Array:
        def compute_excess(x: Array, p: Array, *shapes: Array) -> Array:
            return tail(x, *shapes) - p

        with np.errstate(all="ignore"):
            bracket = bracket_root(compute_excess, 0.0, 1.0, args=(p, *shapes)).bracket
            return find_root(
                compute_excess, bracket, args=(p, *shapes), tolerances={"xrtol": 1e-13}
            ).x


@cache
def vectorize_quantiles(generator: Any) -> Any:
    """Return a copy of the SciPy `generator` with vectorized quantiles, if it is in FAMILIES."""
    generator_type = type(generator)
    if generator.name not in FAMILIES or not generator_type.__module__.startswith("scipy."):
        return generator
    # Some moments are integrals over one quantile at a time, where SciPy's search is the quicker.
    vectorized_type = type(
        generator_type.__name__,
        (_VectorizedQuantiles, generator_type),
        {"_munp": staticmethod(generator._munp)},
    )
    return vectorized_type(
        a=generator.a, b=generator.b, name=generator.name, shapes=generator.shapes
    )
