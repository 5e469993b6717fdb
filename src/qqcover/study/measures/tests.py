"""Goodness-of-fit tests: the built-in normality tests, and a user's p-value or statistic."""

import math
from functools import cached_property

import numpy as np

from qqcover.catalogue.lines import LINES
from qqcover.catalogue.methods import TESTS
from qqcover.distributions.axis import ReferenceQuantiles, SortedResidualGroup
from qqcover.envelope.limits import FAILED
from qqcover.envelope.null import MAX_BATCH_VALUES, NullSampler, SimulationStats
from qqcover.errors import DegenerateDataError, InputError
from qqcover.goodness_of_fit.factory import create_procedure
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.levels import compute_alpha
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import RejectionSpec, StatisticSpec, TestSpec, UserCall
from qqcover.study.config.user_code import UserFunctionError, in_preflight
from qqcover.study.generate.sources import DatasetBlock
from qqcover.study.measures import user_methods
from qqcover.study.measures.nulls import (
    PER_DATASET_DRAWS,
    NullDistributionCache,
    NullSummary,
    choose_default_draws,
)
from qqcover.study.measures.outcome_sums import MIN_BATCH_SIZE
from qqcover.study.measures.rejections import (
    DatasetLayout,
    RejectionResults,
    ResidualRecorder,
    get_dataset_indices,
    get_extra_levels,
)

type ErrorsByRow = dict[int, UserFunctionError]


class HypothesisTestRecorder(ResidualRecorder):
    """A recorder of a test, whose rejection counts as one point outside."""

    def __init__(self, spec: RejectionSpec, layout: DatasetLayout) -> None:
        super().__init__(spec, layout)
        self.levels = get_extra_levels(spec)
        self.alphas = [compute_alpha(level) for level in (spec.options.level, *self.levels)]

    def _create_results(self, rejections: list[Array]) -> RejectionResults:
        """Convert `rejections`, which hold 1, 0 or NaN by dataset for each of `alphas`."""
        counts = [np.nan_to_num(values, nan=FAILED).astype(np.int64) for values in rejections]
        return RejectionResults(
            counts[0], rejecting_level_counts=counts[1] if self.levels else None
        )


class NormalityTestRecorder(HypothesisTestRecorder):
    """A recorder of a built-in test of normality."""

    def __init__(self, spec: TestSpec, layout: DatasetLayout) -> None:
        super().__init__(spec, layout)
        if not self.qq.axes.normal:
            raise InputError(f"{spec.test} tests for a normal reference only.")
        self.run_test = TESTS[str(spec.test)].load()

    def _test_group(
        self, block: DatasetBlock, group: SortedResidualGroup, stats: SimulationStats
    ) -> RejectionResults:
        return self._create_results([self.run_test(group.values, alpha) for alpha in self.alphas])


class UserTestRecorder(HypothesisTestRecorder):
    """A recorder of a user's function that returns p-values."""

    def __init__(self, spec: RejectionSpec, call: UserCall, layout: DatasetLayout) -> None:
        super().__init__(spec, layout)
        self.call = call
        self.function = user_methods.bind_options(call, "x")

    def _test_group(
        self, block: DatasetBlock, group: SortedResidualGroup, stats: SimulationStats
    ) -> RejectionResults:
        self._validate_batch_independence(group.values)
        values, errors = self._evaluate_function(group.values)
        p_values = user_methods.validate_p_values(self.call, values)
        results = self._create_results([np.heaviside(alpha - p_values, 1) for alpha in self.alphas])
        results.errors = _format_errors(errors, block, group)
        return results

    def _validate_batch_independence(self, x: Array) -> None:
        """In a preflight, raise InputError if the value for one row of `x` depends on others."""

        def evaluate_rows(indices: Integers, seed: int) -> Array:
            # A Monte Carlo test seeds itself, so only a new order gives a dataset new draws.
            step = -1 if seed else 1
            return self._evaluate_function(x[indices[::step]])[0][None, ::step]

        if self.call.batched and in_preflight.get():
            user_methods.validate_batch_independence(
                self.call, evaluate_rows, min(len(x), MIN_BATCH_SIZE)
            )

    def _evaluate_function(self, x: Array) -> tuple[Array, ErrorsByRow]:
        """Return the function's value for each row of `x`, and its errors. NaN rows are skipped."""
        values = np.full(len(x), np.nan)
        errors: ErrorsByRow = {}
        valid_rows = np.flatnonzero(~np.isnan(x[:, 0]))
        if not len(valid_rows):
            return values, errors

        def evaluate_batch(batch: range) -> Array:
            rows = x.copy("K") if len(batch) == len(x) else x[valid_rows[batch.start : batch.stop]]
            returned = self.function(rows if self.call.batched else rows[0])
            return user_methods.convert_numbers(
                self.call, getattr(returned, "pvalue", returned), len(batch)
            )

        all_rows = range(len(valid_rows))
        for batch, result in user_methods.run_isolating_failures(
            self.call, evaluate_batch, all_rows
        ):
            if isinstance(result, UserFunctionError):
                errors[int(valid_rows[batch.start])] = result
            else:
                values[valid_rows[batch.start : batch.stop]] = result
        return values, errors


class UserStatisticRecorder(UserTestRecorder):
    """A recorder of a Monte Carlo test, which rejects above a simulated critical value."""

    def __init__(self, spec: StatisticSpec, layout: DatasetLayout) -> None:
        super().__init__(spec, spec.statistic, layout)
        draws = PER_DATASET_DRAWS
        if self.call.batched:
            draws = choose_default_draws(self.layout, self.qq)
        self.procedure = create_procedure(self.qq, spec.options, draws)
        self.draws = self.procedure.draws
        self.nulls = NullDistributionCache(
            self.procedure, self.layout, self.call.function.name, spec.options.seed, is_noisy=False
        )
        self._critical_values = NullSummary(self._compute_critical_values, np.transpose)

    @property
    def epoch_length(self) -> int:
        return self.nulls.epoch_length

    @cached_property
    def needs_standardization(self) -> bool:
        """Whether the statistic depends on a location or scale that is unknown."""
        x = np.sort(create_rng("invariance").gamma(4, size=(8, self.qq.n)))
        original, _ = self._evaluate_function(np.asfortranarray(x))
        transformed, _ = self._evaluate_function(np.asfortranarray(5 + 3 * x))
        return not self.qq.axes.known and not np.allclose(original, transformed, equal_nan=True)

    def _compute_statistics(self, x: Array, axis: ReferenceQuantiles) -> tuple[Array, ErrorsByRow]:
        """Return the statistic for each row of the sorted residuals `x`, and its errors."""
        if self.needs_standardization:
            location, scale = LINES[self.qq.axes.fit_line].load()(x, axis)
            x = (x - location[:, None]) / np.where(scale > 0, scale, np.nan)[:, None]
        return self._evaluate_function(x)

    def _test_group(
        self, block: DatasetBlock, group: SortedResidualGroup, stats: SimulationStats
    ) -> RejectionResults:
        self._validate_batch_independence(group.values)
        statistics, errors = self._compute_statistics(group.values, group.axis)
        critical_values = self.nulls.get_summaries(self._critical_values, block, group, stats)
        critical_values = critical_values[:, np.arange(len(statistics)) % critical_values.shape[1]]
        is_undefined = np.isnan(statistics) | np.isnan(critical_values)
        rejections = np.where(is_undefined, np.nan, statistics > critical_values)
        results = self._create_results(list(rejections))
        results.critical_values = critical_values[0]
        results.errors = _format_errors(errors, block, group)
        return results

    def _compute_critical_values(self, null: NullSampler | None) -> Array:
        """Return the critical values, of shape (1, len(alphas)). Failed simulations are omitted."""
        if null is None:
            return np.full((1, len(self.alphas)), np.nan)
        batches = [np.empty(0)]
        batch_size = max(MAX_BATCH_VALUES // self.qq.n, 1)
        errors: ErrorsByRow = {}
        for start in range(0, null.draws, batch_size):
            for group in null.simulate(null.rng, min(batch_size, null.draws - start)):
                statistics, errors = self._compute_statistics(group.values, group.axis)
                batches.append(statistics)
        simulated = np.sort(np.concatenate(batches))
        valid_count = int(np.count_nonzero(~np.isnan(simulated)))
        null.stats.simulation_count += len(simulated)
        null.stats.failure_count += len(simulated) - valid_count
        tail_counts = np.array(
            [math.floor(alpha * (valid_count + 1) + 1e-9) for alpha in self.alphas]
        )
        if tail_counts[0] < 1:
            cause = next(iter(errors.values()), f"{self.call.function.name} returned NaN.")
            raise DegenerateDataError(
                f"{valid_count} simulations are too few for a critical value: {cause}"
            )
        return np.append(simulated[:valid_count], np.inf)[None, valid_count - tail_counts]


def _format_errors(
    errors: ErrorsByRow, block: DatasetBlock, group: SortedResidualGroup
) -> dict[int, str]:
    """Return the messages of `errors`, keyed by replicate instead of by row of `group`."""
    if not errors:
        return {}
    indices = get_dataset_indices(block, group)
    return {block.datasets[indices[row]]: str(error) for row, error in errors.items()}
