"""The input and result types of an analysis method."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from qqcover.errors import InputError
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers

RESULT_FIELDS = "estimate", "se", "low", "high", "p_value"
# Any of the result fields, each of shape (dataset_count,). NaN marks a failure.
MethodResults = dict[str, Array]


@dataclass(frozen=True)
class IndexedResults(Mapping[str, Array]):
    """Results stored once per distinct value, so that each is accumulated only once."""

    table: MethodResults
    row_indices: Integers  # each dataset's index into `table`

    def __getitem__(self, name: str) -> Array:
        return self.table[name][self.row_indices]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table)

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class MethodData:
    """A batch of datasets. `matrix` is None for a sample without a design."""

    y: Array  # (dataset_count, n)
    # A term's name, or the estimand of a sample without a design.
    target: str | float = "mean"
    # Shape (1, k, n) if the datasets share the design, else (dataset_count, k, n).
    matrix: Array | None = None
    names: tuple[str, ...] = ()  # the k term names, intercept first
    factors: tuple[tuple[str, ...], ...] = ()  # each factor's dummy terms
    # The group indices of each random-effects factor, with shape (n,).
    groupings: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def terms(self) -> dict[str, Array]:
        """The values of each term except the intercept, by name, with the shape of `y`."""
        if self.matrix is None:
            return {}
        columns = np.broadcast_to(self.matrix, (len(self.y), *self.matrix.shape[1:]))
        return {name: columns[:, k] for k, name in enumerate(self.names) if k}

    @property
    def is_one_sample(self) -> bool:
        return len(self.names) <= 1

    @property
    def target_index(self) -> int:
        """The index of `target` in `names`."""
        return self.names.index(str(self.target))

    @cached_property
    def basis(self) -> WeightedQR:
        assert self.matrix is not None
        return WeightedQR.from_terms(self.matrix, np.ones(self.y.shape[1]))

    def compare_groups(self, method: Callable[[Array, Array], MethodResults]) -> MethodResults:
        """Return `method(baseline, group)`, where `group` has the rows whose target term is 1."""
        results: MethodResults = {}
        for selection, baseline, group in self._split_groups():
            for name, values in method(baseline, group).items():
                results.setdefault(name, np.full(len(self.y), np.nan))[selection] = values
        return results or {"p_value": np.full(len(self.y), np.nan)}

    def _split_groups(self) -> Iterator[tuple[slice | np.ndarray, Array, Array]]:
        """Yield (dataset selection, baseline, group) for each distinct pair of group sizes."""
        if self.matrix is None or self.is_one_sample or self.target_index == 0:
            raise InputError("it compares two groups, so it needs `design: {groups: 2}`.")
        factor_terms = next((f for f in self.factors if self.target in f), (str(self.target),))
        dummies = self.matrix[:, [self.names.index(name) for name in factor_terms]]
        if ((dummies != 0) & (dummies != 1)).any():
            raise InputError(f"it compares two groups, and {self.target!r} is not a 0/1 term.")
        baseline = dummies.sum(axis=1) == 0
        group = self.matrix[:, self.target_index] == 1
        if (group == group[0]).all() and (baseline == baseline[0]).all():
            if group.any() and baseline.any():
                yield (
                    slice(None),
                    _select_observations(self.y, baseline[0]),
                    _select_observations(self.y, group[0]),
                )
            return
        sizes = group.sum(axis=1)
        for size in np.unique(sizes[(sizes > 0) & baseline.any(axis=1)]):
            has_size = sizes == size
            first, second = (self.y[has_size][rows[has_size]] for rows in (baseline, group))
            yield has_size, first.reshape(has_size.sum(), -1), second.reshape(has_size.sum(), -1)


def _select_observations(y: Array, mask: np.ndarray) -> Array:
    rows = np.flatnonzero(mask)
    is_contiguous = rows[-1] - rows[0] + 1 == len(rows)
    return y[:, rows[0] : rows[-1] + 1] if is_contiguous else y[:, rows]
