"""A candidate model: the user's call after a sequence of remedial steps, with its fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qqcover.checks.advice.aic import ComparedFit, compute_aic
from qqcover.checks.advice.call import CheckCall
from qqcover.checks.diagnosis import Diagnosis
from qqcover.checks.fitting import Fitted, fit_model
from qqcover.data.exclusion import get_excluded_rows
from qqcover.dataset import Dataset

# In units of AIC. An excluded row costs this much, plus 2 log n for the choice of the row.
EXCLUDED_ROW_PENALTY = 6.0
# A density gives a pile of equal values no probability, so a censored model is always better.
PILE_PENALTY = 1e9
CLEAR_REJECTION_FRACTION = 0.25  # of alpha


class Step(NamedTuple):
    """One application of a remedy, which can be repeated on a call that lacks the earlier steps.

    Attributes
    ----------
    description : str
    edit : callable or None
        Maps the formula to the new one.
    changes : mapping
        The other changes, as the argument of `CheckCall.apply_changes`.
    transform : str or None
        The key of `TRANSFORMS` that it applies to the response.
    remedy : str
        Its key in `REMEDIES`. The search sets this and `flagged`.
    flagged : tuple of str
        The aspects that were flagged before this step, the likeliest cause first.
    """

    description: str
    edit: Callable[[str], str] | None = None
    changes: Mapping[str, Any] = frozendict()
    transform: str | None = None
    remedy: str = ""
    flagged: tuple[str, ...] = ()

    @property
    def cause(self) -> str:
        """The likeliest cause of the rejection before this step, or "" if there was none."""
        return next(iter(self.flagged), "")


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted model that differs from the user's by `steps`.

    Attributes
    ----------
    call : CheckCall
    fitted : Fitted
    original : Diagnosis
        The check of the user's model.
    diagnosis : Diagnosis or None
        The candidate's own check, once it has run. It may have fewer draws than `call` specifies.
    steps : tuple of Step
    """

    call: CheckCall
    fitted: Fitted
    original: Diagnosis
    diagnosis: Diagnosis | None = None
    steps: tuple[Step, ...] = ()

    @property
    def dataset(self) -> Dataset:
        """The dataset of `call`."""
        return self.fitted.complete

    @property
    def formula(self) -> str:
        """The formula of `call`, or "" for samples."""
        return self.call.formula or ""

    @property
    def is_censored(self) -> bool:
        """Whether the model takes some responses as censored."""
        return self.fitted.model.is_censored(self.fitted.design)

    @property
    def adds_censoring(self) -> bool:
        """Whether the model has censoring limits that the user's lacks."""
        return self.call.options.censoring_limits != self.original.options.censoring_limits

    @property
    def passes(self) -> bool:
        """Whether the candidate has been checked and not rejected."""
        return self.diagnosis is not None and self.diagnosis.consistent

    @property
    def fails_clearly(self) -> bool:
        """Whether the candidate's check has a p-value well below alpha."""
        max_p_value = CLEAR_REJECTION_FRACTION * (1 - self.call.options.level)
        return self.diagnosis is not None and self.diagnosis.p_value < max_p_value

    @cached_property
    def flagged_aspects(self) -> list[str]:
        """The aspects that the candidate's check flagged, the likeliest cause first."""
        assert self.diagnosis
        aspects = self.diagnosis.aspects
        return aspects["aspect"][aspects["flagged"]].tolist()

    @cached_property
    def variables(self) -> dict[str, str]:
        """The formula's spelling of each predictor and factor, by its name in the design."""
        return self.call.format_variables(self.dataset)

    @property
    def compared_fit(self) -> ComparedFit:
        """The fit, with the untransformed response of its rows."""
        original = self.original.fitted.complete
        indices = np.searchsorted(
            original.design.input_positions, self.dataset.design.input_positions
        )
        transform = next((step.transform for step in self.steps if step.transform), None)
        return ComparedFit(self.fitted, original.response[0, indices], transform)

    @cached_property
    def criterion(self) -> float:
        """The AICc by which the search ranks candidates, extrapolated to all the original rows."""
        fit, resolution = self.compared_fit, self.original.resolution
        is_count = fit.y.min() >= 0 and not (fit.y % 1).any()
        aic = compute_aic(fit, resolution, as_counts=True) if is_count else np.nan
        if np.isnan(aic):
            aic = compute_aic(fit, resolution, assume_normal=True)
        row_count = self.original.fitted.complete.design.n
        excluded_count = len(self.call.exclude_rows) - len(get_excluded_rows(self.original.dataset))
        penalty = excluded_count * (EXCLUDED_ROW_PENALTY + 2 * np.log(row_count))
        parameter_count = self.fitted.parameter_count  # The correction for small n gives AICc.
        penalty += (
            2 * parameter_count * (parameter_count + 1) / max(row_count - parameter_count - 1, 1)
        )
        if self.adds_censoring and not is_count:
            penalty -= PILE_PENALTY
        return float(np.nan_to_num(aic * row_count / len(fit.y) + penalty, nan=np.inf))

    def apply_steps(self, steps: Sequence[Step]) -> Candidate:
        """Return the unchecked candidate after `steps`. Raise InputError if it cannot be fitted."""
        call = self.call
        for step in steps:
            formula = step.edit(call.formula) if step.edit and call.formula else call.formula
            call = call.apply_changes({**step.changes, "formula": formula})
        fitted = fit_model(call.create_dataset(), call.options)
        return replace(self, call=call, fitted=fitted, diagnosis=None, steps=(*self.steps, *steps))
