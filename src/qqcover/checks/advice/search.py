"""The stepwise search for models that pass the check.

Each round extends the best candidates so far by one step of every remedy. The extensions are
ranked by AIC, which costs one fit, and only the best are checked. A check starts with few
simulations, and gets the user's number only if the candidate has not clearly failed.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil
from operator import attrgetter

import numpy as np
import pandas as pd

from qqcover.catalogue.bands import BANDS
from qqcover.checks.advice.aic import compute_comparable_aic
from qqcover.checks.advice.call import CheckCall, create_call_from_fit
from qqcover.checks.advice.candidate import Candidate, Step
from qqcover.checks.advice.remedies import MEAN_ASPECTS, REMEDIES
from qqcover.checks.diagnosis import Diagnosis, diagnose
from qqcover.data.exclusion import get_excluded_rows
from qqcover.data.from_statsmodels import is_statsmodels
from qqcover.errors import InputError
from qqcover.models.mixed.generalized import GeneralizedMixedModel
from qqcover.report.progress import show_progress
from qqcover.report.suggestions import format_remedy_note, format_steps

BEAM_WIDTH, EXPENSIVE_BEAM_WIDTH = 3, 2  # the number of candidates that a round extends
# The number of checks in each round. The limits are counts, so that the result is reproducible.
MAX_CHECK_COUNTS = 6, 4, 3, 2
MAX_LARGE_CHECK_COUNTS = 3, 2, 2, 1
MAX_SMALL_DESIGN_SIZE = 3000  # rows times coefficients
MAX_ITERATIVE_FIT_COST = 30_000  # rows times squared coefficients
MAX_FAILING_ROWS, MAX_HIDING_ROWS = 3, 2
# Differences in AIC. An extension must gain the first if it addresses a flagged aspect, and the
# second otherwise, since it is the best of many. The second also separates clearly worse models.
MIN_GAIN, DECISIVE_GAIN = 2.0, 12.0
LIKELIHOOD_TOLERANCE = 0.05
# A screening check has this many draws beyond the critical value. It fails clearly if the observed
# statistic exceeds all of its draws.
SCREENING_TAIL_COUNT = 5
# Another distribution can absorb these departures, while the intervals stay wrong.
CONCEALABLE_ASPECTS = frozenset(
    ["spread", "influence", "random_slopes", "clustering", "autocorrelation", "spatial"]
)
DEPENDENCE_ASPECTS = frozendict(cluster="clustering", time="autocorrelation")
get_criterion = attrgetter("criterion")


def suggest(diagnosis: Diagnosis, call: CheckCall) -> pd.DataFrame:
    """Return the table of `Check.suggest` for `diagnosis`, which is the result of `call`."""
    if diagnosis.user_model:
        raise InputError("only the built-in models can be refitted with remedies, not your own.")
    if is_statsmodels(call.data):
        call = create_call_from_fit(call.data, diagnosis.dataset, call.options)
    call = replace(call, exclude_rows=get_excluded_rows(diagnosis.dataset))
    if not np.array_equal(call.create_dataset().response, diagnosis.dataset.response):
        raise InputError("the data have been changed since they were checked. Check them again.")
    search = RemedySearch(Candidate(call, diagnosis.fitted, diagnosis, diagnosis))
    search.run()
    return search.create_table()


@dataclass
class RemedySearch:
    """The state of a search from `root`, which is the user's model."""

    root: Candidate
    checked: list[Candidate] = field(default_factory=list)
    proposed: set[frozenset[str]] = field(default_factory=set)  # each candidate's steps

    @property
    def is_large(self) -> bool:
        """Whether checks are expensive, so that fewer are run."""
        design = self.root.fitted.design
        return design.n * max(design.k, 1) > MAX_SMALL_DESIGN_SIZE

    @property
    def untested_causes(self) -> list[str]:
        """The aspects in which the residuals depend on a column that the call does not name."""
        if {"clustering", "autocorrelation", "spatial"} & set(self.root.flagged_aspects):
            return []
        return [DEPENDENCE_ASPECTS[keyword] for keyword in self.root.original.unused_dependence]

    def run(self) -> None:
        """Check candidates, round by round, until no extension is worth checking."""
        self.checked = [self.root]
        bases = [self.root]
        check_counts = MAX_LARGE_CHECK_COUNTS if self.is_large else MAX_CHECK_COUNTS
        with show_progress("Trying remedies") as update_progress:
            for round_index, max_check_count in enumerate(check_counts):
                start = len(self.checked)
                extensions = [extension for base in bases for extension in self._extend(base)]
                for candidate in self._select_promising(extensions):
                    if len(self.checked) - start == max_check_count:
                        break
                    if self._is_dominated(candidate) or not (pruned := self._prune(candidate)):
                        continue
                    if result := _screen(pruned):
                        self.checked.append(result)
                bases = self._select_bases(self.checked[start:])
                update_progress(round_index + 1, len(check_counts))

    def create_table(self) -> pd.DataFrame:
        """Return the candidates that pass, or else the best that fail, in order of preference."""
        candidates = self._select_listed()
        row_count = self.root.dataset.design.n
        aic = compute_comparable_aic(
            [candidate.compared_fit for candidate in candidates], self.root.original.resolution
        )
        is_comparable = np.array(
            [x.dataset.design.n == row_count and not x.adds_censoring for x in candidates]
        )
        aic[~is_comparable] = np.nan
        # The criterion and the listed AIC can differ slightly, so rows with an AIC follow that.
        criteria = np.array([candidate.criterion for candidate in candidates])
        ranked = np.flatnonzero(~np.isnan(aic))
        criteria[ranked[np.argsort(aic[ranked], kind="stable")]] = np.sort(criteria[ranked])
        hidden = [self._find_hidden_aspect(candidate) for candidate in candidates]
        order = sorted(
            range(len(candidates)),
            key=lambda i: (bool(hidden[i]), _rank_failure(candidates[i]), criteria[i]),
        )
        return pd.DataFrame([self._create_row(candidates[i], aic[i], hidden[i]) for i in order])

    def _extend(self, base: Candidate) -> Iterator[Candidate]:
        """Yield the best fitted extensions of `base` by each remedy."""
        flagged = tuple(base.flagged_aspects)
        steps = [step for step in base.steps if not REMEDIES[step.remedy].replaces_distribution]
        reverted: Candidate | None = base
        if len(steps) < len(base.steps):
            reverted = self._fit(self.root, steps) if steps else None
            reverted = reverted and replace(reverted, diagnosis=base.diagnosis)
        for name, remedy in REMEDIES.items():
            start = reverted if remedy.replaces_distribution else base
            if not start:
                continue
            proposed = (
                step._replace(remedy=name, flagged=flagged) for step in remedy.propose(start)
            )
            extensions = [
                extension
                for step in proposed
                if self._register([*start.steps, step]) and (extension := self._fit(start, [step]))
                if extension.criterion + self._get_min_gain(base, name) < base.criterion
            ]
            yield from sorted(extensions, key=_compute_strict_criterion)[: remedy.max_count]

    def _get_min_gain(self, base: Candidate, name: str) -> float:
        """Return the fall in the criterion that a step of the remedy `name` from `base` needs."""
        remedy = REMEDIES[name]
        if remedy.replaces_distribution and base is self.root:
            return -np.inf  # The user's distribution has no precedence over the others.
        if name == "exclusion" and base.flagged_aspects[:1] == ["influence"]:
            return -np.inf  # Influential rows attract the fit, and so can have a high likelihood.
        if any(map(_excludes_influence, base.steps)) and not base.fails_clearly:
            return DECISIVE_GAIN
        if remedy.replaces_distribution and any(
            REMEDIES[step.remedy].replaces_distribution for step in base.steps
        ):
            return 0.0
        if set(remedy.aspects) & {*base.flagged_aspects, *self.untested_causes}:
            return MIN_GAIN
        # The check does not test the columns that the call does not name.
        return 0.0 if name == "random_intercept" and base is self.root else DECISIVE_GAIN

    def _register(self, steps: Sequence[Step]) -> bool:
        """Record the combination `steps`, and return whether it is new in any order."""
        key = frozenset(step.description for step in steps)
        is_new = key not in self.proposed
        self.proposed.add(key)
        return is_new

    @staticmethod
    def _fit(base: Candidate, steps: Sequence[Step]) -> Candidate | None:
        """Return `base` after `steps`, or None if that model cannot be fitted."""
        with suppress(InputError):
            return base.apply_steps(steps)
        return None

    def _prune(self, candidate: Candidate) -> Candidate | None:
        """Return `candidate` without the steps that its last made needless, or None if not new."""
        for step in candidate.steps[:-1]:
            others = [other for other in candidate.steps if other is not step]
            reduced = self._fit(self.root, others)
            if (
                reduced
                and reduced.criterion <= candidate.criterion + MIN_GAIN
                and not _excludes_influence(step)
            ):
                candidate = reduced
        descriptions = {step.description for step in candidate.steps}
        is_checked = any({x.description for x in c.steps} == descriptions for c in self.checked)
        return None if is_checked else candidate

    def _is_expensive(self, candidate: Candidate) -> bool:
        """Return whether the check of `candidate` is too slow to run for a mere alternative."""
        model, design = candidate.fitted.model, candidate.fitted.design
        is_iterative_mixed = isinstance(model, GeneralizedMixedModel)
        is_slow = not model.pivotal and design.n * design.k**2 > MAX_ITERATIVE_FIT_COST
        return self.is_large or is_iterative_mixed or is_slow

    def _select_promising(self, extensions: list[Candidate]) -> Iterator[Candidate]:
        """Yield the `extensions` in order, unless the first makes their check pointless."""
        ordered = _prioritize(extensions)
        yield from ordered[:1]
        for candidate in ordered[1:]:
            cause, excess = candidate.steps[-1].cause, candidate.criterion - ordered[0].criterion
            may_hide = (
                cause in CONCEALABLE_ASPECTS
                and _addresses(ordered[0].steps, cause)
                and not _addresses(candidate.steps, cause)
            )
            if excess <= DECISIVE_GAIN or not (may_hide or self._is_expensive(candidate)):
                yield candidate

    def _is_dominated(self, candidate: Candidate) -> bool:
        """Return whether `candidate` repeats a checked model, or a better one has passed."""
        for other in self.checked:
            gain = candidate.fitted.log_likelihood - other.fitted.log_likelihood
            is_larger = candidate.fitted.parameter_count > other.fitted.parameter_count
            if is_larger and abs(gain) < LIKELIHOOD_TOLERANCE:
                return True  # It is the other model, with parameters at their boundary.
        for other in self._list_solutions():
            excess = candidate.criterion - other.criterion
            if len(candidate.steps) > max(len(other.steps), 1) and excess > -MIN_GAIN:
                return True
            added_count = candidate.fitted.parameter_count - other.fitted.parameter_count
            if self._is_expensive(candidate) and excess > (0 if added_count > 0 else DECISIVE_GAIN):
                return True
        return False

    def _list_solutions(self) -> list[Candidate]:
        """Return the checked candidates that pass without hiding a departure."""
        return [x for x in self.checked if x.passes and not self._find_hidden_aspect(x)]

    def _select_bases(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the `candidates` to extend: the best, and those well ahead of every solution."""
        best = min(map(get_criterion, self._list_solutions()), default=np.inf)
        promising = [
            candidate
            for candidate in candidates
            if candidate.criterion + (0 if candidate.passes else DECISIVE_GAIN) <= best
        ]
        width = EXPENSIVE_BEAM_WIDTH if any(map(self._is_expensive, promising)) else BEAM_WIDTH
        return _prioritize(promising)[:width]

    def _find_hidden_aspect(self, candidate: Candidate) -> str:
        """Return a cause that `candidate` removed from the check without modelling it, or ""."""
        steps = candidate.steps
        for cause in (
            *self.untested_causes[:1],
            *self.root.flagged_aspects[:1],
            *(x.cause for x in steps),
        ):
            if cause not in CONCEALABLE_ASPECTS or cause in candidate.flagged_aspects:
                continue
            # The last step before which the cause was flagged is the one that removed it.
            removers = [step for step in steps if cause in step.flagged][-1:] or steps
            if not (_addresses(removers, cause) or self._refutes_cause(candidate, cause)):
                return cause
        # Outliers that appear only under another remedy are likelier to be a heavy tail.
        has_late_exclusion = any(
            x.remedy == "exclusion" and x.cause != "influence" for x in steps[1:]
        )
        return (
            "shape" if has_late_exclusion and self.root.flagged_aspects[:1] != ["influence"] else ""
        )

    def _refutes_cause(self, candidate: Candidate, cause: str) -> bool:
        """Return whether the remedies for `cause` do so much worse that it was a side effect."""
        if cause == "influence":  # Any flexible model fits influential rows well.
            return any(
                _excludes_influence(other.steps[0]) and _addresses(candidate.steps, aspect)
                for other in self.checked[1:]
                if other.fails_clearly
                for aspect in MEAN_ASPECTS.intersection(other.flagged_aspects[:1])
            )
        rivals = [other.criterion for other in self.checked if _addresses(other.steps, cause)]
        return bool(rivals) and candidate.criterion + DECISIVE_GAIN < min(rivals)

    def _select_listed(self) -> list[Candidate]:
        """Return the candidates for the table, each checked with the user's number of draws."""
        solutions = self._list_solutions()
        hiding = [x for x in self.checked[1:] if x.passes and x not in solutions]
        listed = [x for x in solutions if not _has_needless_spline(x, solutions)]
        listed += sorted(hiding, key=get_criterion)[:MAX_HIDING_ROWS]
        if self.root not in solutions and (self.root.passes or not solutions):
            listed.append(self.root)
        if solutions:
            return listed
        improving = [
            candidate
            for candidate in self.checked
            if not candidate.passes
            and (
                candidate.criterion + MIN_GAIN < self.root.criterion
                or any(map(_excludes_influence, candidate.steps))
            )
        ]
        improving.sort(
            key=lambda x: (bool(self._find_hidden_aspect(x)), _rank_failure(x), x.criterion)
        )
        count = 1 if any(map(self._is_expensive, improving)) else MAX_FAILING_ROWS
        return [*listed, *filter(None, map(_run_full_check, improving[:count]))]

    def _create_row(self, candidate: Candidate, aic: float, hidden: str) -> dict[str, object]:
        """Return the table's row for `candidate`, which hides the aspect `hidden`, if any."""
        assert candidate.diagnosis
        original, design = self.root.call, candidate.dataset.design
        changes = {name: value for step in candidate.steps for name, value in step.changes.items()}
        excluded_count = len(candidate.call.exclude_rows) - len(original.exclude_rows)
        missing_count = self.root.dataset.design.n - design.n - excluded_count
        if candidate.formula != self.root.formula:
            changes = {"formula": candidate.formula} | changes
        descriptions = [
            x.description for name in REMEDIES for x in candidate.steps if x.remedy == name
        ]
        return {
            "remedy": format_steps(descriptions, missing_count),
            "aic": aic,
            "p_value": candidate.diagnosis.p_value,
            "call": candidate.call.format_python(),
            "changes": original.select_effective_changes(changes),
            "passes": candidate.passes,
            "flagged": candidate.flagged_aspects,
            "note": format_remedy_note(
                candidate.flagged_aspects,
                hidden,
                self.root.flagged_aspects + self.untested_causes,
                has_exclusion=excluded_count > 0,
                is_original=not candidate.steps,
            ),
        }


def _compute_strict_criterion(candidate: Candidate) -> float:
    """Return the criterion with twice the penalty: the best of many sizes by AIC is too large."""
    return candidate.criterion + 2 * candidate.fitted.parameter_count


def _has_needless_spline(candidate: Candidate, solutions: list[Candidate]) -> bool:
    """Return whether `candidate` has a spline, and another of `solutions` is strictly better."""
    has_spline = any(step.remedy == "spline" for step in candidate.steps)
    return has_spline and candidate is not min(solutions, key=_compute_strict_criterion)


def _addresses(steps: Sequence[Step], aspect: str) -> bool:
    """Return whether any of `steps` is a remedy for `aspect`."""
    return any(aspect in REMEDIES[step.remedy].aspects for step in steps)


def _excludes_influence(step: Step) -> bool:
    """Return whether `step` excludes rows whose influence was the likeliest cause."""
    return step.remedy == "exclusion" and step.cause == "influence"


def _prioritize(candidates: list[Candidate]) -> list[Candidate]:
    """Return `candidates` by criterion, after the best whose last step addresses its cause."""
    ordered = sorted(candidates, key=get_criterion)
    direct = [x for x in ordered if _excludes_influence(x.steps[-1])]
    direct += [x for x in ordered if _addresses(x.steps[-1:], x.steps[-1].cause)]
    return list(dict.fromkeys(direct[:1] + ordered))


def _rank_failure(candidate: Candidate) -> tuple[int, int]:
    """Return the sort key of a rejected `candidate`: its flagged aspects, then its steps."""
    if candidate.passes:
        return 0, 0
    if not candidate.steps:
        return sys.maxsize, 0
    return len(candidate.flagged_aspects), len(candidate.steps)


def _screen(candidate: Candidate) -> Candidate | None:
    """Return `candidate` with its check, which is short if it clearly fails, or None on error."""
    options = candidate.call.options
    draws = ceil(SCREENING_TAIL_COUNT / (1 - options.level))
    if BANDS[options.band].joint and (options.draws or np.inf) > 5 * draws:
        try:
            diagnosis = diagnose(candidate.dataset, replace(options, draws=draws))
        except InputError:
            return None
        if diagnosis.p_value < 1 / draws:
            return replace(candidate, diagnosis=diagnosis)
    return _run_full_check(candidate)


def _run_full_check(candidate: Candidate) -> Candidate | None:
    """Return `candidate` with the check that its call gives, or None if that raises InputError."""
    if candidate.diagnosis and candidate.diagnosis.options == candidate.call.options:
        return candidate
    try:
        return replace(candidate, diagnosis=diagnose(candidate.dataset, candidate.call.options))
    except InputError:
        return None
