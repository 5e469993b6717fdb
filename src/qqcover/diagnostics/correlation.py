"""The base of the diagnostics that test a correlation between rows."""

import numpy as np

from qqcover.dataset import Design
from qqcover.diagnostics.diagnostic import Diagnostic
from qqcover.envelope.normal_scores import NormalScoreTransform
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.rank import find_independent_terms
from qqcover.numerics.seeds import create_rng

# The alpha weight of an aspect whose column the user named, and so has reason to suspect.
NAMED_ASPECT_WEIGHT = 0.6


class CorrelationDiagnostic(Diagnostic):
    """Correlations, of which positive ones are more common and more harmful than negative ones."""

    lower_limit_multiplier = 1.6

    def fit_transform(self, pilot: Array) -> NormalScoreTransform:
        """Return the normal scores of `pilot`, with more distant lower limits."""
        transform = super().fit_transform(pilot)
        unit = self.lower_limit_multiplier * transform.below.unit
        return transform._replace(below=transform.below._replace(unit=unit))


def has_fixed_effects(design: Design, codes: Integers) -> bool:
    """Return whether the terms of `design` fit a separate mean to each group in `codes`, (n,)."""
    group_count = codes.max() + 1
    if group_count > design.k:
        return False
    group_values = create_rng("fixed effects").normal(size=group_count)
    terms = np.vstack([design.terms[0], group_values[codes]])
    return len(find_independent_terms(terms)) <= design.k
