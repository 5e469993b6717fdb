"""Generate a cell's datasets, one block at a time."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions.axis import SortedResidualGroup
from qqcover.distributions.sampling import create_sampler, create_sorted_sampler
from qqcover.errors import InputError
from qqcover.models.model import Fit, Model
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.numerics.sorting import MAX_NETWORK_SIZE, get_sort_memory_order, sort_rows
from qqcover.study.config.specs import (
    DistributionSpec,
    GeneratorSpec,
    NamedDistributionSpec,
    ResponseSpec,
    SourceSpec,
)
from qqcover.study.config.user_code import in_preflight
from qqcover.study.generate import distributions
from qqcover.study.generate.designs import broadcast_terms
from qqcover.study.generate.generators import GeneratedDatasets, UserGenerator
from qqcover.study.generate.independence import validate_rng_use
from qqcover.study.generate.regression import RegressionGenerator


def validate_source(spec: SourceSpec) -> None:
    if not isinstance(spec.distribution, ResponseSpec):
        distributions.validate_parameters(spec.distribution)


def _list_user_distributions(spec: SourceSpec) -> list[DistributionSpec]:
    """Return the user distributions of `spec` that are drawn for each dataset."""
    drawn = [effects.distribution for effects in spec.random_effects]
    if design := spec.design:
        drawn += dict(design.unobserved + (() if design.fixed else design.covariates)).values()
    return [
        distribution_spec
        for distribution_spec in (spec.distribution, *drawn)
        if distribution_spec.calls
        and not isinstance(distribution_spec, ResponseSpec | GeneratorSpec)
    ]


class DatasetSource:
    """The datasets that `spec` describes, from a built-in sampler or from a user's generator."""

    def __init__(self, spec: SourceSpec) -> None:
        self.spec = spec
        self.n = spec.n
        self.identity = spec.identity
        self.regression = RegressionGenerator(spec) if spec.design else None
        self.sample_design = Design.from_sample_size(self.n)
        self.generator = None
        if isinstance(spec.distribution, GeneratorSpec):
            call = spec.distribution.call
            self.generator = UserGenerator(call, self.identity, self.n, spec.block_size)
            if in_preflight.get():
                self.generator.validate()
        for distribution_spec in _list_user_distributions(spec):
            names = " or ".join(function.name for function in distribution_spec.functions)
            validate_rng_use(names, partial(self._draw_distribution, distribution_spec), self.n)

    def draw(self, datasets: range, ordered: bool = False) -> tuple[Array, Design]:
        """Return the responses and design of `datasets`. Exchangeable samples may be sorted."""
        rng = create_rng("data", self.identity, datasets.start)
        y, design = self._draw_unrounded(rng, (len(datasets), self.n), ordered)
        if step := self.spec.resolution:
            y = np.rint(y / step) / (1 / step)  # so that 3 steps of 0.1 are 0.3, as it is typed
        return y, design

    def get_block(self, datasets: range) -> DatasetBlock:
        # A model's band may take longer over one block than a task should, so tasks share them.
        return _shared_block(self, datasets) if self.regression else self._create_block(datasets)

    @property
    def is_exchangeable(self) -> bool:
        """Whether the order of a dataset's values means nothing."""
        return not self.regression and isinstance(self.spec.distribution, NamedDistributionSpec)

    def _draw_unrounded(
        self, rng: np.random.Generator, size: tuple[int, int], ordered: bool
    ) -> tuple[Array, Design]:
        if self.regression:
            return self.regression.draw(rng, size)
        distribution_spec = self.spec.distribution
        design = self.sample_design
        assert not isinstance(distribution_spec, ResponseSpec)
        if isinstance(distribution_spec, NamedDistributionSpec):
            selected = distributions.freeze_distribution(distribution_spec)
            draw = (
                create_sorted_sampler(selected)
                if ordered
                else create_sampler(selected, exchangeable=True)
            )
            return draw(rng, size), design
        return distributions.draw_values(distribution_spec, rng, size), design

    def _draw_distribution(
        self, distribution_spec: DistributionSpec, rng: np.random.Generator, size: tuple[int, int]
    ) -> Array:
        variables = self.regression.designs.draw_variables(rng, size[0]) if self.regression else {}
        return distributions.draw_values(
            distribution_spec, rng, size, broadcast_terms(variables, size)
        )

    def _create_block(self, datasets: range) -> DatasetBlock:
        if self.generator:
            generated = GeneratedDatasets(self.generator, datasets)
            return DatasetBlock(self, datasets, None, self.sample_design, generated)
        if self.is_exchangeable:  # drawn sorted or not, as its measures ask
            return DatasetBlock(self, datasets, None, self.sample_design)
        return DatasetBlock(self, datasets, *self.draw(datasets))


_shared_block = lru_cache(maxsize=16)(DatasetSource._create_block)
get_source = lru_cache(maxsize=256)(DatasetSource)


@dataclass(eq=False)
class DatasetBlock:
    """A range of datasets, with a cache of the results that their measures share."""

    source: DatasetSource
    datasets: range
    _drawn: Array | None
    design: Design
    generated: GeneratedDatasets | None = None  # a generator's data, in place of the responses
    _cache: dict[Hashable, tuple[Any, Any]] = field(default_factory=dict)

    def get_or_compute[Value](
        self, key: Hashable, compute: Callable[[], Value], part: slice | None = None
    ) -> Value:
        """Return the result of `compute`, cached under `key` for the most recent `part`."""
        cached = self._cache.get(key)
        if cached is None or cached[0] != part:
            cached = self._cache[key] = part, compute()
        return cached[1]

    def get_table(self, index: int) -> Any:
        """Return a generator's dataset `index`, for reading only, or None if it failed."""
        assert self.generated
        return self.generated.get_dataset(index)

    def iterate_parts(self, part: slice) -> Iterator[slice]:
        """Yield pieces of `part` whose datasets fit in memory, and free the data after each."""
        if not self.generated:
            yield part
            return
        for piece in self.generated.split_part(part):
            yield piece
            self.generated.clear_buffer()

    @property
    def drawn(self) -> Array:
        if self._drawn is None:
            self._drawn = self.source.draw(self.datasets)[0]
        return self._drawn

    @property
    def y(self) -> Array:
        """The responses as models take them, of shape (datasets, n). Plain samples are sorted."""
        if not self.design.k:
            return self.ordered
        return self.get_or_compute("y", lambda: np.ascontiguousarray(self.drawn))

    @property
    def observed(self) -> Array:
        """The responses as user code gets them. Samples that were drawn sorted are shuffled."""
        if not (self.source.is_exchangeable and self.source.n > MAX_NETWORK_SIZE):
            return self.drawn
        rng = partial(create_rng, "order", self.source.identity, self.datasets.start)
        return self.get_or_compute("observed", lambda: rng().permuted(self.drawn, axis=1))

    @property
    def ordered(self) -> Array:
        def compute_ordered() -> Array:
            if self._drawn is None:
                return self.source.draw(self.datasets, ordered=True)[0]
            return sort_rows(self._drawn.copy(get_sort_memory_order(self.design.n)))

        return self.get_or_compute("ordered", compute_ordered)

    def fit(self, model: Model) -> Fit:
        return self.get_or_compute(model, lambda: model.fit(Dataset(self.design, self.y)))

    def compute_residuals(self, qq: QQPlot) -> Array:
        """Return the residuals in row order, of shape (datasets, n)."""
        if not self.design.k:
            return self.observed
        self.require_residuals()
        rng = create_rng("residuals", self.source.identity, self.datasets.start)
        return qq.compute_residuals(Dataset(self.design, self.y), self.fit(qq.model), rng)

    def require_residuals(self) -> None:
        design = self.design
        if design.k and design.is_shared and (leverage := design.basis.leverage).max() > 1 - 1e-10:
            raise InputError(
                f"observation {leverage.argmax() + 1} of the design has leverage 1, as "
                "in a group of one, so it has no residual. Remove it, or raise n."
            )

    def get_panels(self, qq: QQPlot) -> list[SortedResidualGroup]:
        def compute_panels() -> list[SortedResidualGroup]:
            if not self.design.k:
                x = self.ordered
                if qq.axes.in_logs:  # which keep the order
                    x = qq.compute_residuals(
                        Dataset(self.design, x), self.fit(qq.model), create_rng("residuals")
                    )
                return list(qq.axes.group_by_axis(np.asfortranarray(x), {}))
            return list(
                qq.axes.group_by_axis(
                    sort_rows(self.compute_residuals(qq)), self.fit(qq.model).parameters
                )
            )

        return self.get_or_compute(qq, compute_panels)

    def get_group(self, g: int) -> DatasetBlock:
        """Return group `g` as a block of plain samples, with any covariates regressed out."""

        def create_block() -> DatasetBlock:
            layout = self.source.spec.design
            y = self.drawn
            assert layout
            if layout.covariates or layout.columns:
                _, y, _ = self.design.basis.project_responses(y)
            start = sum(layout.group_sizes[:g])
            size = layout.group_sizes[g]
            selected = np.array(y[:, start : start + size], order="F")
            return DatasetBlock(self.source, self.datasets, selected, Design.from_sample_size(size))

        return self.get_or_compute(("group", g), create_block)
