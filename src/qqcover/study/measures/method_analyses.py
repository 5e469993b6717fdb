"""The analyses of a study's `methods`, built in or the user's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from qqcover.catalogue.methods import METHODS
from qqcover.errors import InputError, create_unknown_name_error
from qqcover.inference.methods.data import RESULT_FIELDS, MethodData
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.seeds import create_rng
from qqcover.study.config.specs import MethodSpec, UserCall
from qqcover.study.config.user_code import UserFunctionError, in_preflight
from qqcover.study.generate import truth
from qqcover.study.generate.blocks import FIRST_BLOCK_SIZE, floor_power_of_two, iterate_blocks
from qqcover.study.generate.sources import DatasetBlock, DatasetSource
from qqcover.study.generate.streams import DatasetStreams
from qqcover.study.generate.truth import Truth
from qqcover.study.measures import estimands, user_methods
from qqcover.study.measures.analyses import (
    NO_ESTIMAND,
    NO_TRUTH,
    Analysis,
    get_term_name,
    list_known_estimands,
    select_truth,
)
from qqcover.study.measures.outcome_sums import MIN_BATCH_SIZE, get_batch_size
from qqcover.study.measures.outcomes import ABSENT, ANALYSED, FAILED, UNNAMED, Outcomes
from qqcover.study.measures.user_methods import UnbatchedMethodData

MAX_PROBE_COUNT = 32  # datasets in which a user method's estimands are sought
MAX_STATISTIC_ONLY_COUNT = 4  # after this many results with no estimand, the method has none


class MethodProbe(NamedTuple):
    """What a method does with the first datasets of a cell."""

    outcomes: Outcomes
    is_random: bool  # whether a batch draws from `rng`


class MethodAnalysis(Analysis):
    """A built-in method. A dataset's batch depends on its index alone, and not on the tasks."""

    spec: MethodSpec

    def __init__(self, spec: MethodSpec) -> None:
        super().__init__(spec)
        self._get_probe: Callable[[DatasetSource], MethodProbe] = lru_cache(maxsize=256)(
            self._run_probe
        )

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        size = get_batch_size(block.datasets)
        if not self._get_probe(block.source).is_random:
            size = max(size, _get_deterministic_batch_size(block))
        first = part.start - part.start % size
        batches = [range(start, start + size) for start in range(first, part.stop, size)]
        # If a slow measure keeps the tasks short, the next task needs the same batch.
        outcomes = block.get_or_compute(
            (self.spec, "batches"),
            lambda: Outcomes.concatenate([self._run_checked(block, batch) for batch in batches]),
            slice(first, batches[-1].stop),
        )
        return outcomes.select_datasets(slice(part.start - first, part.stop - first))

    def get_sharing(self, source: DatasetSource) -> tuple[bool, bool]:
        return self._get_probe(source).is_random, False

    def _compute_true_coefficients(self, source: DatasetSource) -> Truth:
        return truth.compute_mean_coefficients(source)

    def _run_probe(self, source: DatasetSource) -> MethodProbe:
        return MethodProbe(*self._run_batch(_get_first_block(source), range(MIN_BATCH_SIZE)))

    def _run_checked(self, block: DatasetBlock, indices: range) -> Outcomes:
        """Run `indices` in one call, or in the batches of a random method if it uses `rng`."""
        outcomes, is_random = self._run_batch(block, indices)
        size = get_batch_size(block.datasets)
        if not is_random or len(indices) == size:
            return outcomes
        batches = (indices[start : start + size] for start in range(0, len(indices), size))
        return Outcomes.concatenate([self._run_batch(block, batch)[0] for batch in batches])

    def _run_batch(self, block: DatasetBlock, indices: range) -> tuple[Outcomes, bool]:
        """Return the outcomes of the datasets `indices` of `block`, and whether `rng` was used."""
        assert isinstance(self.spec.method, str)
        method = METHODS[self.spec.method].load()
        part = slice(indices.start, indices.stop)
        (target,) = self.spec.targets
        if not isinstance(target, str) and (target is None or block.source.spec.design):
            target = _get_default_target(block)
        data = _create_method_data(block, part, block.drawn[part], target)
        rng = _create_batch_rng(block, indices)
        state = _get_state(rng)
        results = method(data, self.spec.level, rng, **dict(self.spec.arguments))
        outcomes = Outcomes.from_results(results, len(indices), self.get_estimands(block.source))
        return outcomes, _get_state(rng) != state


class UserMethodAnalysis(MethodAnalysis):
    """A user's method, on a built-in distribution or on the data of a user's generator."""

    def __init__(self, spec: MethodSpec, call: UserCall) -> None:
        super().__init__(spec)
        self.call = call
        self.method = user_methods.bind_options(call, "data", "level", "rng")

    def analyse(self, block: DatasetBlock, part: slice) -> Outcomes:
        if self.call.batched:
            outcomes = super().analyse(block, part)
        else:
            outcomes = self._run_each(block, range(part.start, part.stop))
        source = block.source
        expected_terms = self.get_estimands(source)
        terms = self._name_terms(source, outcomes.terms)
        outcomes = replace(outcomes, terms=terms).select_terms(
            list(dict.fromkeys(expected_terms + terms))
        )
        status = outcomes.status.copy()
        is_missing = status[: len(expected_terms)] == ABSENT
        status[: len(expected_terms)][is_missing] = FAILED
        if self._has_only_statistics(source):
            datasets = block.datasets[part]
            is_missing[:, [i - datasets.start for i in outcomes.errors if i in datasets]] = False
            status[:1][is_missing] = ANALYSED
        return replace(outcomes, status=status)

    def get_estimands(self, source: DatasetSource) -> tuple[str, ...]:
        if terms := self._get_probe(source).outcomes.terms:
            return self._name_terms(source, terms)
        if self._has_only_statistics(source):
            return (NO_ESTIMAND,)
        # It failed on all the first datasets.
        return super().get_estimands(source) or list_known_estimands(source) or (NO_ESTIMAND,)

    @np.errstate(all="ignore")
    def compute_truth(self, source: DatasetSource, term: str) -> Truth:
        if not self._infers_target(source) or term not in self.spec.targets:
            return super().compute_truth(source, term)
        block = _get_first_block(source)
        method = partial(self._run_on_responses, block)
        if source.spec.design is None:
            if estimands.is_mean_estimator(method, block):
                return super().compute_truth(source, term)
        elif coefficients := estimands.infer_coefficients(method, block):
            return select_truth(coefficients, -1)
        return NO_TRUTH

    def describe_truth(self, source: DatasetSource) -> str:
        origin = super().describe_truth(source)
        return f"{origin} (inferred)" if self._infers_target(source) else origin

    def _compute_true_coefficients(self, source: DatasetSource) -> Truth:
        """Return the coefficients on the scale of the link that generates the data."""
        return truth.compute_true_coefficients(source, None)

    def _infers_target(self, source: DatasetSource) -> bool:
        """Return whether neither the config nor the method names the estimand."""
        return self.spec.infers_target and set(self._get_probe(source).outcomes.terms) <= {UNNAMED}

    def _has_only_statistics(self, source: DatasetSource) -> bool:
        outcomes = self._get_probe(source).outcomes
        return bool(outcomes.statistics) and not outcomes.terms

    def _name_terms(self, source: DatasetSource, terms: Sequence[str]) -> tuple[str, ...]:
        """Return `terms` with a name for a flat result. Raise InputError for an unknown one."""
        name = self.call.function.name
        known = list_known_estimands(source)
        targets = self.spec.targets
        for term in terms:
            if term != UNNAMED and known and term not in known and None not in targets:
                error = create_unknown_name_error(f"estimand that {name} returned:", term, known)
                remedy = "a truth of None" if source.generator else "`target: none`"
                raise InputError(f"{error} An estimand with no true value needs {remedy}.")
        if UNNAMED not in terms:
            return tuple(terms)
        if not targets and len(known) > 1:
            raise InputError(
                f"{name} does not name its estimand, and the generator has {', '.join(known)}. "
                f"Return {{{known[0]!r}: {{...}}}}, or give the method a `target`."
            )
        default = get_term_name((*targets, *known, None)[0])
        if targets and isinstance(targets[0], str) and default not in known:
            raise create_unknown_name_error("target", default, [*known, NO_ESTIMAND])
        if default in terms:
            raise InputError(f"{name} names the estimand {default!r} for some datasets only.")
        return tuple(default if term == UNNAMED else term for term in terms)

    def _run_probe(self, source: DatasetSource) -> MethodProbe:
        block = _get_first_block(source)
        if self.call.batched:
            probe = MethodProbe(*self._run_batch(block, range(MIN_BATCH_SIZE)))
            if in_preflight.get():
                indices = _list_valid_indices(block, range(MIN_BATCH_SIZE))
                evaluate = partial(self._run_trial, block, np.array(indices), probe.outcomes)
                user_methods.validate_batch_independence(self.call, evaluate, len(indices))
            return probe
        parts: list[Outcomes] = []
        for index in range(min(MAX_PROBE_COUNT, len(block.datasets))):
            parts.append(self._run_each(block, range(index, index + 1)))
            statistic_only_count = sum(bool(part.statistics) for part in parts)
            if parts[-1].terms or statistic_only_count == MAX_STATISTIC_ONLY_COUNT:
                break
        return MethodProbe(Outcomes.concatenate(parts), False)

    def _run_trial(
        self, block: DatasetBlock, indices: Integers, probe: Outcomes, rows: Integers, seed: int
    ) -> Array:
        """Return all values that `probe` has for the batch `indices[rows]`, one in each row."""
        selected = indices[rows].tolist()
        outcomes = Outcomes.from_status((), len(rows), ABSENT)
        with suppress(UserFunctionError):
            returned = self.method(
                self._take_batch(block, selected), self.spec.level, create_rng(seed)
            )
            outcomes = user_methods.convert_batch(self.call, returned, selected)
        results = outcomes.select_terms(probe.terms).results.reshape(-1, len(rows))
        missing = np.full(len(rows), np.nan)
        return np.vstack(
            [results, *(outcomes.statistics.get(n, missing) for n in probe.statistics)]
        )

    def _run_on_responses(self, block: DatasetBlock, y: Array) -> Array:
        """Return the flat results on the responses `y`, with the designs of `block`.

        The shape is (len(RESULT_FIELDS), len(y)). A dataset that the method rejects gets NaN.
        """
        results = np.full((len(RESULT_FIELDS), len(y)), np.nan)

        def evaluate(indices: range) -> None:
            part = slice(indices.start, indices.stop)
            data = replace(self._take_batch(block, indices), y=y[part].copy())
            argument = data if self.call.batched else UnbatchedMethodData.from_batch(data)
            returned = self.method(argument, self.spec.level, create_rng("probe", indices.start))
            outcomes = user_methods.convert_batch(self.call, returned, indices)
            outcomes = outcomes.select_terms([UNNAMED])
            results[:, part] = np.where(outcomes.status == FAILED, np.nan, outcomes.results[0])

        with suppress(InputError):
            user_methods.run_isolating_failures(self.call, evaluate, range(len(y)))
        return results

    def _run_batch(self, block: DatasetBlock, indices: range) -> tuple[Outcomes, bool]:
        valid_indices = _list_valid_indices(block, indices)
        is_random = False

        def evaluate(rows: range) -> Outcomes:
            nonlocal is_random
            selected = valid_indices[rows.start : rows.stop]
            data = self._take_batch(block, selected)
            rng = _create_batch_rng(block, selected)
            state = _get_state(rng)
            returned = self.method(data, self.spec.level, rng)
            is_random |= _get_state(rng) != state
            return user_methods.convert_batch(
                self.call, returned, _to_cell_indices(block, selected)
            )

        parts = []
        if valid_indices:
            all_rows = range(len(valid_indices))
            for rows, result in user_methods.run_isolating_failures(self.call, evaluate, all_rows):
                if isinstance(result, UserFunctionError):
                    errors = {block.datasets[valid_indices[rows.start]]: str(result)}
                    result = replace(Outcomes.from_status((), 1, ABSENT), errors=errors)
                parts.append(result)
        outcomes = Outcomes.concatenate(parts)
        return _insert_generator_failures(block, indices, valid_indices, outcomes), is_random

    def _run_each(self, block: DatasetBlock, indices: range) -> Outcomes:
        """Return the outcomes of one call for each of the datasets `indices` of `block`."""
        valid_indices = _list_valid_indices(block, indices)
        arguments = self._iterate_arguments(block, valid_indices)
        datasets = _to_cell_indices(block, valid_indices)
        outcomes = user_methods.run_unbatched(self.call, arguments, datasets)
        return _insert_generator_failures(block, indices, valid_indices, outcomes)

    def _iterate_arguments(
        self, block: DatasetBlock, indices: Sequence[int]
    ) -> Iterator[tuple[Any, float, np.random.Generator]]:
        """Yield (data, level, rng) for each of the datasets `indices` of `block`."""
        level = self.spec.level
        if generated := block.generated:
            streams = DatasetStreams("method", block.source.identity, block.datasets)
            for index in indices:
                yield generated.take_dataset(index), level, streams.create_rng(index)
            return
        for index in indices:
            batch = range(index, index + 1)
            data = UnbatchedMethodData.from_batch(self._take_batch(block, batch))
            yield data, level, _create_batch_rng(block, batch)

    def _take_batch(self, block: DatasetBlock, indices: Sequence[int]) -> Any:
        """Return the datasets `indices` of `block` as a batch that the method may modify."""
        if block.generated:
            return block.generated.take_batch(indices)
        is_range = isinstance(indices, range)
        part = slice(indices[0], indices[-1] + 1) if is_range else np.array(indices)
        (target,) = self.spec.targets
        target = _get_default_target(block) if target is None else target
        return _create_method_data(block, part, block.observed[part].copy("K"), target)


def _get_first_block(source: DatasetSource) -> DatasetBlock:
    return source.get_block(next(iterate_blocks(0, 1, source.spec.block_size)))


def _get_deterministic_batch_size(block: DatasetBlock) -> int:
    """Return a batch size that needs few calls, but wastes little work at the end of a run."""
    if block.generated:
        return block.generated.batch_size
    size = max(floor_power_of_two(block.datasets.start) // 4, FIRST_BLOCK_SIZE)
    return min(size, len(block.datasets))


def _list_valid_indices(block: DatasetBlock, indices: range) -> Sequence[int]:
    """Return the `indices` of `block` on which a user's generator did not fail."""
    return block.generated.generate(indices) if block.generated else indices


def _to_cell_indices(block: DatasetBlock, indices: Sequence[int]) -> Sequence[int]:
    """Convert `indices` within `block` to dataset indices within the cell."""
    if isinstance(indices, range):
        return block.datasets[indices.start : indices.stop]
    return [block.datasets[index] for index in indices]


def _insert_generator_failures(
    block: DatasetBlock, indices: range, valid_indices: Sequence[int], outcomes: Outcomes
) -> Outcomes:
    """Extend the `outcomes` of `valid_indices` to all `indices`, with the generator's errors."""
    if not block.generated or len(valid_indices) == len(indices):
        return outcomes
    rows = [index - indices.start for index in valid_indices]
    extended = Outcomes.from_parts([(rows, outcomes)], len(indices))
    for index in set(indices).difference(valid_indices):
        extended.errors[block.datasets[index]] = block.generated.errors[index]
    return extended


def _create_batch_rng(block: DatasetBlock, indices: Sequence[int]) -> np.random.Generator:
    return create_rng("method", block.source.identity, block.datasets[indices[0]], len(indices))


def _get_state(rng: np.random.Generator) -> bytes:
    return rng.bit_generator.state["state"]["state"].tobytes()


def _get_default_target(block: DatasetBlock) -> str:
    design = block.source.spec.design
    return design.terms[-1] if design else "mean"


def _create_method_data(
    block: DatasetBlock, part: slice | Integers, y: Array, target: str | float
) -> MethodData:
    """Return the responses `y` with the designs of `part` of `block`."""
    design_spec = block.source.spec.design
    if design_spec is None:
        return MethodData(y, target)
    design = block.design
    return MethodData(
        y,
        target,
        design.terms if len(design.terms) == 1 else design.terms[part],
        design_spec.terms,
        tuple(terms for _, terms in design_spec.factors),
        {term.name: term.codes.copy() for term in design.random_terms},
    )
