"""Analyses, which return estimates, intervals or p-values: the base class, models and choices."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from qqcover.catalogue.intervals import INTERVAL_METHODS
from qqcover.catalogue.methods import SAMPLE_TARGETS
from qqcover.catalogue.models import DIRECTIONS
from qqcover.dataset import Dataset
from qqcover.envelope import limits
from qqcover.goodness_of_fit.factory import create_model
from qqcover.inference.intervals.batch import BatchInference, find_separated_coefficients
from qqcover.inference.methods.data import RESULT_FIELDS
from qqcover.models.glm.model import GLM
from qqcover.models.links import identity
from qqcover.models.model import Fit, Model
from qqcover.numerics.levels import compute_alpha
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import AnalysisSpec, ChoiceSpec, DirectionSpec, ModelSpec
from qqcover.study.generate import truth
from qqcover.study.generate.sources import DatasetBlock, DatasetSource
from qqcover.study.generate.truth import Truth
from qqcover.study.measures.accumulator import Accumulator
from qqcover.study.measures.outcome_sums import Centre, add_outcomes
from qqcover.study.measures.outcomes import ABSENT, EXCLUDED, FAILED, INFINITE, Outcomes
from qqcover.study.measures.rejections import RejectionRecorder
lazy from qqcover.study.generate.formula_truth import compare_models

NO_ESTIMAND = "none"  # the term of a method that estimates nothing
NUMERIC_TARGET = "target"  # the term of a method whose `target` is a number
STATISTIC_PREFIX = "statistic:"  # of the columns of `get_rows` that hold statistics
NO_TRUTH = Truth(np.array(np.nan))


class Analysis:
    """A recorder of estimates. A subclass implements `analyse`, and may override the others."""

    def __init__(self, spec: AnalysisSpec) -> None:
        self.spec = spec
        self.get_truth: Callable[[DatasetSource, str], Truth] = lru_cache(maxsize=4096)(
            self.compute_truth
        )

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        """Return the outcomes of `part` of `block`. Its first terms are `get_estimands`."""
        raise NotImplementedError

    def get_estimands(self, source: DatasetSource) -> tuple[str, ...]:
        """Return the terms, at least one, that each dataset of `source` should have results for."""
        return tuple(map(get_term_name, self.spec.targets))

    def compute_truth(self, source: DatasetSource, term: str) -> Truth:
        """Return the truth of `term`, or NaN. For a generator it is that of the first dataset."""
        for target in self.spec.targets:
            if target is None:
                return NO_TRUTH
            if not isinstance(target, str) and term == NUMERIC_TARGET:
                return Truth(np.array(float(target)))
        if term not in list_known_estimands(source):
            return NO_TRUTH
        if source.generator:
            return Truth(np.array(source.generator.truths[term]))
        if source.spec.design is None:
            return truth.compute_sample_truth(source, term)
        return select_truth(
            self._compute_true_coefficients(source), source.spec.design.terms.index(term)
        )

    def describe_truth(self, source: DatasetSource) -> str:
        """Return where the truths for `source` come from, for the column `truth_source`."""
        if not all(isinstance(target, str) for target in self.spec.targets):
            return "target"
        if source.generator:
            return "generator"
        if source.spec.distribution.calls:
            return "simulation"
        return "coefficients" if source.spec.design else "distribution"

    def get_sharing(self, source: DatasetSource) -> tuple[bool, bool]:
        """Return whether datasets share random draws within a cluster, and within a fold."""
        return False, False

    def get_centre(self, source: DatasetSource, term: str) -> float:
        """Return the truth of `term`, or else the coefficient that generates the data, or 0."""
        value = float(self.get_truth(source, term).value)
        if not np.isnan(value):
            return value
        design = source.spec.design
        if design and term in design.terms:
            return source.spec.coefficients[design.terms.index(term)]
        return 0.0

    def get_outcomes(self, block: DatasetBlock, part: slice) -> Outcomes:
        """Return the outcomes of `part` of `block`, stored once for each dataset."""
        return self._get_cached_outcomes(block, part).expand_rows()

    def record(self, block: DatasetBlock, part: slice, accumulator: Accumulator) -> None:
        source = block.source
        outcomes = self._get_cached_outcomes(block, part)
        centres = [
            Centre(self.get_centre(source, term), self._get_dataset_truths(block, part, term))
            for term in outcomes.terms
        ]
        alpha = compute_alpha(self.spec.level)
        last_term = self.get_estimands(source)[-1]
        add_outcomes(accumulator, outcomes, centres, alpha, block, part, last_term)
        accumulator.add("sharing", np.array(self.get_sharing(source), np.int64))

    def get_rows(self, block: DatasetBlock, part: slice) -> dict[str, np.ndarray]:
        outcomes = self.get_outcomes(block, part)
        truths = np.empty(outcomes.status.shape)
        for row, term in zip(truths, outcomes.terms, strict=True):
            dataset_truths = self._get_dataset_truths(block, part, term)
            is_constant = dataset_truths is None
            row[:] = self.get_truth(block.source, term).value if is_constant else dataset_truths
        indices, terms = np.nonzero(~np.isin(outcomes.status.T, (EXCLUDED, ABSENT)))
        values = outcomes.results[terms, :, indices]
        values[outcomes.status[terms, indices] == FAILED] = np.nan
        return {
            "replicate": block.datasets[part].start + indices,
            "term": np.array(outcomes.terms)[terms],
            "truth": truths[terms, indices],
            **dict(zip(RESULT_FIELDS, values.T, strict=True)),
            **{STATISTIC_PREFIX + name: row[indices] for name, row in outcomes.statistics.items()},
        }

    def get_error(self, block: DatasetBlock, index: int) -> str | None:
        return self.get_outcomes(block, slice(index, index + 1)).errors.get(block.datasets[index])

    def _get_cached_outcomes(self, block: DatasetBlock, part: slice) -> Outcomes:
        return block.get_or_compute(self.spec, lambda: self.analyse(block, part), part)

    def _get_dataset_truths(self, block: DatasetBlock, part: slice, term: str) -> np.ndarray | None:
        """Return each dataset's truth of `term`, or None unless they come from a generator."""
        if not block.generated or term == NUMERIC_TARGET or None in self.spec.targets:
            return None
        return block.generated.get_truths(term, part)

    def _compute_true_coefficients(self, source: DatasetSource) -> Truth:
        """Return the truths of all the terms of a built-in design."""
        raise NotImplementedError


class ModelAnalysis(Analysis):
    """The coefficients of a built-in model that is fitted to the design of the study."""

    spec: ModelSpec

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.model = create_model(spec.options, random=spec.random)

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        assert block.source.regression
        terms = block.source.regression.terms
        outcomes = estimate_parameters(self.spec, self.model, block, terms, part)
        estimands = self.get_estimands(block.source)
        if estimands == terms and self.spec.random:  # The variance components follow the terms.
            return outcomes
        return outcomes.select_terms(estimands)

    def compute_truth(self, source: DatasetSource, term: str) -> Truth:
        if term in self.get_estimands(source):
            return super().compute_truth(source, term)
        options = self.spec.options
        comparison = compare_models(source, None)
        truths = comparison.compute_variance_truths(create_model(options), options.family)
        return truths.get(term, NO_TRUTH)

    def _compute_true_coefficients(self, source: DatasetSource) -> Truth:
        return compute_model_coefficients(source, create_model(self.spec.options))


class DirectionAnalysis(Analysis):
    """The slope of a line through one covariate and the response."""

    spec: DirectionSpec

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        fit_line = DIRECTIONS[self.spec.line].load()
        x = block.design.terms[:, 1]
        _, slope, low, high = fit_line(x, block.y, self.spec.level, **dict(self.spec.arguments))
        results = {"estimate": slope, "low": low, "high": high}
        terms = self.get_estimands(block.source)
        return Outcomes.from_results(results, len(slope), terms).select_datasets(part)

    def _compute_true_coefficients(self, source: DatasetSource) -> Truth:
        return truth.compute_true_coefficients(source, identity)


class ChoiceAnalysis(Analysis):
    """The analysis `passed` or `failed`, as `by` decides. A missing one excludes the dataset."""

    spec: ChoiceSpec

    def __init__(
        self,
        spec: ChoiceSpec,
        by: RejectionRecorder,
        passed: Analysis | None,
        failed: Analysis | None,
    ) -> None:
        super().__init__(spec)
        self.by = by
        self.passed = passed
        self.failed = failed
        self.branches = [branch for branch in (passed, failed) if branch]

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        counts = self.by.get_rejections(block, part).outside
        datasets = block.datasets[part]
        estimands = self.get_estimands(block.source)
        parts = [(np.arange(0), Outcomes.from_status(estimands, 0, ABSENT))]
        is_excluded = np.zeros(len(counts), bool)
        for branch, is_chosen in (self.passed, counts == 0), (self.failed, counts > 0):
            if branch is None:
                is_excluded |= is_chosen
                continue
            outcomes = branch.get_outcomes(block, part)
            is_excluded |= is_chosen & (outcomes.status[0] == EXCLUDED)
            indices = np.flatnonzero(is_chosen)
            errors = {
                dataset: message
                for dataset, message in outcomes.errors.items()
                if dataset in datasets and is_chosen[dataset - datasets.start]
            }
            parts.append((indices, replace(outcomes.select_datasets(indices), errors=errors)))
        merged = Outcomes.from_parts(parts, len(counts))
        merged.status[: len(estimands), counts == limits.FAILED] = FAILED
        merged.status[:, is_excluded] = EXCLUDED
        return merged

    def get_estimands(self, source: DatasetSource) -> tuple[str, ...]:
        terms = (term for branch in self.branches for term in branch.get_estimands(source))
        return tuple(dict.fromkeys(terms))

    def compute_truth(self, source: DatasetSource, term: str) -> Truth:
        first = self.branches[0].get_truth(source, term)
        last = self.branches[-1].get_truth(source, term)
        return first if np.isclose(first.value, last.value, rtol=1e-9, atol=0) else NO_TRUTH

    def describe_truth(self, source: DatasetSource) -> str:
        return max((branch.describe_truth(source) for branch in self.branches), key=len)

    def get_sharing(self, source: DatasetSource) -> tuple[bool, bool]:
        sharing = [branch.get_sharing(source) for branch in self.branches]
        by_cluster, by_fold = np.any(sharing, axis=0)
        return by_cluster, by_fold or self.spec.by.is_simulated


def get_term_name(target: str | float | None) -> str:
    """Return the name of the row of `estimates` for `target`."""
    if isinstance(target, str):
        return target
    return NO_ESTIMAND if target is None else NUMERIC_TARGET


def list_known_estimands(source: DatasetSource) -> tuple[str, ...]:
    """Return the names of the estimands for which `source` defines a truth."""
    if source.generator:
        return tuple(source.generator.truths)
    return source.spec.design.terms if source.spec.design else tuple(SAMPLE_TARGETS)


def select_truth(coefficients: Truth, index: int) -> Truth:
    """Return the truth of the term at `index`, from the truths of all `coefficients`."""
    values, errors = np.broadcast_arrays(*coefficients)
    return Truth(values[index], errors[index])


def estimate_parameters(
    spec: ModelSpec, model: Model, block: DatasetBlock, terms: tuple[str, ...], subset: slice
) -> Outcomes:
    """Return the outcomes of `model` on `subset` of `block`: `terms`, then variance components."""
    fit = block.fit(model)
    if not (spec.method and INTERVAL_METHODS[spec.method].resamples):
        dataset = Dataset(block.design, block.y)
        estimate = partial(_estimate_batch, spec, model, dataset, fit, terms, create_rng("method"))
        return block.get_or_compute((spec, "block"), estimate).select_datasets(subset)
    # A bootstrap is slow, and each dataset's draws depend on its index alone.
    parts = []
    for index in range(subset.start, subset.stop):
        dataset = Dataset(block.design.select_dataset(index), block.y[[index]])
        rng = create_rng("method", block.source.identity, block.datasets[index])
        parts.append(
            _estimate_batch(spec, model, dataset, fit.select_datasets([index]), terms, rng)
        )
    return Outcomes.concatenate(parts)


def _estimate_batch(
    spec: ModelSpec,
    model: Model,
    dataset: Dataset,
    fit: Fit,
    terms: tuple[str, ...],
    rng: np.random.Generator,
) -> Outcomes:
    """Return the outcomes of the `fit` of each response of `dataset`."""
    if dataset.design.random_terms and not model.has_random_effects:  # as with `random: false`
        dataset = replace(dataset, design=replace(dataset.design, random_terms=()))
    if spec.method or dataset.design.has_dependent_rows:
        arguments = dict(spec.arguments)
        inference = BatchInference.from_fit(spec.method, model, dataset, fit, rng, **arguments)
        results = inference.compute_intervals(spec.level)._asdict()
    else:
        se = model.compute_standard_errors(dataset, fit)
        low, high = model.compute_confidence_intervals(dataset, fit, spec.level)
        results = {"estimate": fit.coefficients, "se": se, "low": low, "high": high}
    count = len(dataset.response)
    outcomes = Outcomes.from_results(results, count, terms)
    outcomes.status[find_separated_coefficients(model, dataset, fit).T] = INFINITE
    names = [name for name in fit.parameters if "(" in name or name == "rho"]
    if not names:
        return outcomes
    if "scale" in fit.parameters:
        names.append("scale")
    estimates = np.column_stack([fit.parameters[name] for name in names])
    components = Outcomes.from_results({"estimate": estimates}, count, names)
    return Outcomes.from_parts([(slice(None), outcomes), (slice(None), components)], count)


def compute_model_coefficients(source: DatasetSource, model: Model) -> Truth:
    """Return the truths of the design's terms for `model`, which has no random effects."""
    fits_mean = model.pivotal or model.response_parameters is not None or bool(model.link.scale)
    fits_mean |= model.has_serial_errors or isinstance(model, GLM)
    return truth.compute_true_coefficients(source, model.link, fits_mean)
