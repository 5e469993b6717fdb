"""Built-in models, methods, bands and checks that are applied through a formula."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.methods import METHODS
from qqcover.catalogue.models import INTERCEPT
from qqcover.dataset import Dataset
from qqcover.envelope import limits
from qqcover.errors import InputError
from qqcover.goodness_of_fit.factory import create_model
from qqcover.inference.methods.data import MethodData
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import CheckSpec, FormulaSpec, MethodSpec, ModelSpec, RejectionSpec
from qqcover.study.generate import truth
from qqcover.study.generate.formula_data import FormulaBatch, get_formula_data, get_probes
from qqcover.study.generate.formula_truth import compare_models, has_true_response
from qqcover.study.generate.sources import DatasetBlock, DatasetSource
from qqcover.study.generate.truth import Truth
from qqcover.study.measures.analyses import (
    NO_TRUTH,
    Analysis,
    compute_model_coefficients,
    estimate_parameters,
    get_term_name,
)
from qqcover.study.measures.outcomes import ABSENT, FAILED, Outcomes
from qqcover.study.measures.rejections import (
    BandPlot,
    DatasetLayout,
    RejectionRecorder,
    RejectionResults,
)

WEIGHTED_METHODS = "t", "hc3"  # These are least squares, so they take weights and any terms.
DUMMY_TERM = re.compile(r"(?:C\()?(\w+)\)?\[T\.([^\]]*)\]")  # such as group[T.2]


class FormulaAnalysis(Analysis):
    """An analysis whose estimands are the terms of `formula`, or the one that `targets` names."""

    def __init__(self, spec: ModelSpec | MethodSpec, formula: FormulaSpec) -> None:
        super().__init__(spec)
        self.formula = formula
        self.get_parameter_names = cache(self._map_estimands)

    def get_estimands(self, source: DatasetSource) -> tuple[str, ...]:
        return tuple(self.get_parameter_names(source))

    def compute_truth(self, source: DatasetSource, term: str) -> Truth:
        if source.generator or not all(isinstance(target, str) for target in self.spec.targets):
            return super().compute_truth(source, term)
        name = self.get_parameter_names(source).get(term, term)
        if source.regression:
            return self._compute_design_truths(source).get(name, NO_TRUTH)
        if name == INTERCEPT and has_true_response(source, self.formula):
            return truth.compute_sample_truth(source, "mean")
        return NO_TRUTH

    def analyse(self, block: DatasetBlock, subset: slice) -> Outcomes:
        names = self.get_parameter_names(block.source)
        replicates = block.datasets[subset]
        data = get_formula_data(block, self.formula, subset)
        errors = dict(data.errors)
        parts = []
        for batch in data.batches:
            positions, batch_subset = batch.locate_datasets(replicates)
            try:
                parts.append((positions, self._analyse_batch(batch, batch_subset)))
            except InputError as error:
                errors |= dict.fromkeys(replicates[positions], str(error))
        outcomes = Outcomes.from_parts(parts, len(replicates))
        if self.spec.targets:
            outcomes = replace(outcomes.select_terms(list(names.values())), terms=tuple(names))
        else:
            outcomes = outcomes.select_terms(list(dict.fromkeys([*names, *outcomes.terms])))
        expected_status = outcomes.status[: len(names)]
        expected_status[expected_status == ABSENT] = FAILED
        return replace(outcomes, errors=errors)

    def _map_estimands(self, source: DatasetSource) -> dict[str, str]:
        """Return the name of the fitted parameter for each estimand, or raise InputError."""
        probes = get_probes(source, self.formula)[1].batches
        errors = []
        for batch in sorted(probes, key=lambda batch: -len(batch.term_names)):
            try:
                terms, variance_components = self._list_parameters(batch)
                break
            except InputError as error:
                errors.append(error)
        else:
            raise errors[0]
        if not self.spec.targets:
            return {term: term for term in terms}
        (target,) = self.spec.targets
        if not isinstance(target, str):
            return {get_term_name(target): terms[-1]}
        # A design's name for a term, such as group_2, stands for the formula's group[T.2].
        aliases = {DUMMY_TERM.sub(r"\1_\2", term): term for term in terms}
        names = aliases | {name: name for name in (*terms, *variance_components)}
        name = resolve_name("target", target, names)
        return {name: names[name]}

    def _list_parameters(self, batch: FormulaBatch) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the terms and variance components for one dataset, or raise InputError."""
        raise NotImplementedError

    def _analyse_batch(self, batch: FormulaBatch, subset: slice) -> Outcomes:
        """Return the outcomes of the datasets of `batch` in `subset`, by parameter name."""
        raise NotImplementedError

    def _compute_design_truths(self, source: DatasetSource) -> dict[str, Truth]:
        """Return the truths that the built-in design of `source` determines, by parameter name."""
        raise NotImplementedError


class FormulaModelAnalysis(FormulaAnalysis):
    """The coefficients and variance components of a built-in model with a formula."""

    spec: ModelSpec

    def _list_parameters(self, batch: FormulaBatch) -> tuple[tuple[str, ...], tuple[str, ...]]:
        names = self._analyse_batch(batch, slice(0, 1)).terms
        return batch.term_names, names[len(batch.term_names) :]

    def _analyse_batch(self, batch: FormulaBatch, subset: slice) -> Outcomes:
        block = batch.block
        model = create_model(self.spec.options, random=bool(block.design.random_terms))
        if len(block.datasets) == 1:
            model.validate_data(Dataset(block.design, block.y))
        return estimate_parameters(self.spec, model, block, batch.term_names, subset)

    def _compute_design_truths(self, source: DatasetSource) -> dict[str, Truth]:
        model = create_model(self.spec.options)
        comparison = compare_models(source, self.formula)
        coefficients = compute_model_coefficients(source, model)
        term_truths = comparison.compute_term_truths(coefficients, model.link.name)
        return term_truths | comparison.compute_variance_truths(model, self.spec.options.family)


class FormulaMethodAnalysis(FormulaAnalysis):
    """A built-in method, applied to each term of a formula."""

    spec: MethodSpec

    def __init__(self, spec: MethodSpec, formula: FormulaSpec) -> None:
        super().__init__(spec, formula)
        self.name = str(spec.method)
        self.method = partial(METHODS[self.name].load(), **dict(spec.arguments))

    def _list_parameters(self, batch: FormulaBatch) -> tuple[tuple[str, ...], tuple[str, ...]]:
        terms = self._select_terms(batch)
        self._run_method(batch, terms[-1], slice(0, 1))
        return terms, ()

    def _select_terms(self, batch: FormulaBatch) -> tuple[str, ...]:
        """Return the terms that the method estimates, or raise InputError if it cannot apply."""
        design = batch.block.design
        names = batch.term_names
        is_least_squares = self.name in WEIGHTED_METHODS and len(names) > 1
        if design.random_terms:
            raise InputError(f"{self.name} takes no random terms; give the formula under `models`.")
        if names[0] != INTERCEPT and not is_least_squares:
            raise InputError(f"{self.name} needs an intercept in {self.formula.text!r}.")
        if (design.weights != 1).any() and not is_least_squares:
            raise InputError("only t and hc3 take weights, and only with two or more terms.")
        if is_least_squares or len(names) == 1:
            return names
        if len(_group_dummy_terms(names[1:])) != 1:
            raise InputError(
                f'{self.name} compares groups, so its formula has one factor, as in "y ~ group".'
            )
        return names[1:]

    def _analyse_batch(self, batch: FormulaBatch, subset: slice) -> Outcomes:
        terms = self._select_terms(batch)
        if self.spec.targets:
            requested = self.get_parameter_names(batch.block.source).values()
            terms = tuple(term for term in terms if term in requested)
        subsets = [subset]
        if METHODS[self.name].resamples:  # Each dataset gets independent resamples.
            subsets = [slice(index, index + 1) for index in range(subset.start, subset.stop)]
        parts = [
            (
                slice(run.start - subset.start, run.stop - subset.start),
                self._run_method(batch, term, run),
            )
            for term in terms
            for run in subsets
        ]
        return Outcomes.from_parts(parts, subset.stop - subset.start)

    def _run_method(self, batch: FormulaBatch, term: str, subset: slice) -> Outcomes:
        """Return the method's outcomes for `term`, on the datasets of `batch` in `subset`."""
        block = batch.block
        design = block.design
        root_weights = np.sqrt(design.weights)
        y = (block.y[subset] - design.offset) * root_weights
        matrix = (design.terms if len(design.terms) == 1 else design.terms[subset]) * root_weights
        data = MethodData(
            y, term, matrix, batch.term_names, _group_dummy_terms(batch.term_names[1:])
        )
        rng = create_rng("method", block.source.identity, block.datasets[subset].start, len(y))
        return Outcomes.from_results(self.method(data, self.spec.level, rng), len(y), (term,))

    def _compute_design_truths(self, source: DatasetSource) -> dict[str, Truth]:
        coefficients = truth.compute_mean_coefficients(source)
        return compare_models(source, self.formula).compute_term_truths(coefficients, "identity")


class FormulaRejectionRecorder(RejectionRecorder):
    """A band, test or check of the model that a formula specifies.

    `create_recorder` returns the recorder of `spec` for the layout that the formula gives.
    """

    def __init__(
        self,
        spec: RejectionSpec,
        formula: FormulaSpec,
        create_recorder: Callable[[RejectionSpec, DatasetLayout], RejectionRecorder],
    ) -> None:
        super().__init__(spec)
        self.formula = formula
        self.is_batched = not isinstance(spec, CheckSpec)
        self.get_recorder = cache(partial(create_recorder, spec))
        # A generator's n need not count rows, and can be below a Q-Q plot's minimum of 3.
        unshared = self.get_recorder(DatasetLayout(max(spec.n, 3), 1, False, False))
        self.levels = unshared.levels
        self.draws = unshared.draws

    def create_plots(self, label: str, block: DatasetBlock, index: int) -> dict[str, BandPlot]:
        subset = slice(index, index + 1)
        if self.get_rejections(block, subset).outside[0] == limits.FAILED:
            return {}
        (batch,) = get_formula_data(block, self.formula, subset, self.is_batched).batches
        batch_index = batch.block.datasets.index(block.datasets[index])
        return self._select_recorder(batch).create_plots(label, batch.block, batch_index)

    def get_check_options(self, block: DatasetBlock, index: int) -> dict[str, int]:
        recorder = self.get_recorder(DatasetLayout(max(self.spec.n, 3), 1, False, False))
        return recorder.get_check_options(block, index)

    def _select_recorder(self, batch: FormulaBatch) -> RejectionRecorder:
        design = batch.block.design
        is_shared = design.is_shared and len(batch.block.datasets) > 1
        layout = DatasetLayout(design.n, design.k, bool(design.random_terms), is_shared)
        return self.get_recorder(layout)

    def _test_datasets(self, block: DatasetBlock, subset: slice) -> RejectionResults:
        get_probes(block.source, self.formula)  # This raises if the formula never works.
        replicates = block.datasets[subset]
        data = get_formula_data(block, self.formula, subset, self.is_batched)
        results = RejectionResults(
            np.full(len(replicates), limits.FAILED), errors=dict(data.errors)
        )
        if self.levels:
            results.rejecting_level_counts = np.zeros(len(replicates), np.int64)
        for batch in data.batches:
            if self.is_batched and len(batch.block.datasets) == 1:
                try:
                    batch.block.require_residuals()
                except InputError as error:
                    results.errors[batch.block.datasets.start] = str(error)
                    continue
            positions, batch_subset = batch.locate_datasets(replicates)
            batch_results = self._select_recorder(batch).get_rejections(batch.block, batch_subset)
            if not self.levels:
                batch_results = replace(batch_results, rejecting_level_counts=None)
            results.assign_datasets(positions, batch_results)
            results.stats.simulation_count += batch_results.stats.simulation_count
            results.stats.failure_count += batch_results.stats.failure_count
        return results


def _group_dummy_terms(names: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """Return `names` grouped by the factor that they code. Any other term is a group by itself."""
    groups = defaultdict(list)
    for name in names:
        groups[name if ":" in name else name.partition("[T.")[0]].append(name)
    return tuple(map(tuple, groups.values()))
