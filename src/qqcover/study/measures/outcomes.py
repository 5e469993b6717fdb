"""The per-dataset results of an analysis."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qqcover.inference.methods.data import RESULT_FIELDS, IndexedResults
from qqcover.numerics.kernel import Array, Integers

# The status of one term in one dataset. EXCLUDED is a dataset that `given` does not select.
# ABSENT is a term that a user method returns for other datasets only.
ANALYSED, FAILED, INFINITE, EXCLUDED, ABSENT = range(5)
UNNAMED = ""  # the term of results that do not name their estimand


@dataclass(frozen=True)
class Outcomes:
    """The results for each of `terms` in consecutive datasets, which lie along the last axis."""

    terms: tuple[str, ...]
    results: Array  # (terms, len(RESULT_FIELDS), datasets); NaN for a field that is not returned
    status: np.ndarray  # (terms, datasets)
    statistics: dict[str, Array] = field(default_factory=dict)  # each (datasets,)
    errors: dict[int, str] = field(default_factory=dict)  # messages, by dataset index in the cell
    # If datasets have equal outcomes, the arrays hold each once, and this is each dataset's index.
    row_indices: Integers | None = None

    @classmethod
    def from_results(
        cls, results: Mapping[str, Array], dataset_count: int, terms: Sequence[str] = (UNNAMED,)
    ) -> Outcomes:
        """Convert `results`, each of shape (datasets,) or (datasets, terms). NaN is a failure."""
        if isinstance(results, IndexedResults):
            distinct = cls.from_results(results.table, int(results.row_indices.max()) + 1, terms)
            return replace(distinct, row_indices=results.row_indices)
        table = np.empty((len(terms), len(RESULT_FIELDS), dataset_count))
        defaults = {}
        if "low" in results or "high" in results:  # an interval may be one-sided
            defaults = {"low": -np.inf, "high": np.inf}
        status = np.full((len(terms), dataset_count), ANALYSED if results else FAILED, np.int8)
        for row, name in enumerate(RESULT_FIELDS):
            if name in results:
                table[:, row] = np.reshape(results[name], (dataset_count, -1)).T
                if name == "estimate":
                    status[np.isinf(table[:, row])] = INFINITE
                status[np.isnan(table[:, row])] = FAILED
            else:
                table[:, row] = defaults.get(name, np.nan)
        return cls(tuple(terms), table, status)

    @classmethod
    def from_status(cls, terms: Sequence[str], dataset_count: int, status: int) -> Outcomes:
        """Return outcomes that have no results, and the same `status` throughout."""
        results = np.full((len(terms), len(RESULT_FIELDS), dataset_count), np.nan)
        return cls(tuple(terms), results, np.full((len(terms), dataset_count), status, np.int8))

    @classmethod
    def from_parts(
        cls, parts: Sequence[tuple[slice | Sequence[int] | Integers, Outcomes]], dataset_count: int
    ) -> Outcomes:
        """Combine `parts`, each (indices, outcomes). A term is ABSENT where no part has it."""
        terms = _merge_names(part.terms for _, part in parts)
        merged = cls.from_status(terms, dataset_count, ABSENT)
        for name in _merge_names(part.statistics for _, part in parts):
            merged.statistics[name] = np.full(dataset_count, np.nan)
        for indices, part in parts:
            expanded = part.expand_rows()
            for term, results, status in zip(
                part.terms, expanded.results, expanded.status, strict=True
            ):
                merged.results[terms.index(term)][:, indices] = results
                merged.status[terms.index(term)][indices] = status
            for name, values in part.statistics.items():
                merged.statistics[name][indices] = values
            merged.errors.update(part.errors)
        return merged

    @classmethod
    def concatenate(cls, parts: Sequence[Outcomes]) -> Outcomes:
        """Return the outcomes of the datasets of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        bounds = np.cumsum([0, *(part.status.shape[1] for part in parts)]).tolist()
        located = [
            (slice(start, stop), replace(part, row_indices=None))
            for part, start, stop in zip(parts, bounds, bounds[1:], strict=False)
        ]
        row_indices = [
            part.row_indices + start
            for part, start in zip(parts, bounds, strict=False)
            if part.row_indices is not None
        ]
        merged = cls.from_parts(located, bounds[-1])
        return replace(merged, row_indices=np.concatenate(row_indices) if row_indices else None)

    def select_datasets(self, selection: slice | Integers) -> Outcomes:
        """Return the outcomes of the datasets at `selection`."""
        if self.row_indices is not None:
            return replace(self, row_indices=self.row_indices[selection])
        return replace(
            self,
            results=self.results[:, :, selection],
            status=self.status[:, selection],
            statistics={name: values[selection] for name, values in self.statistics.items()},
        )

    def select_terms(self, terms: Sequence[str]) -> Outcomes:
        """Return the outcomes of `terms`, in that order. An unknown term is ABSENT."""
        if tuple(terms) == self.terms:
            return self
        selected = Outcomes.from_status(terms, self.status.shape[1], ABSENT)
        for index, term in enumerate(terms):
            if term in self.terms:
                selected.results[index] = self.results[self.terms.index(term)]
                selected.status[index] = self.status[self.terms.index(term)]
        return replace(self, terms=tuple(terms), results=selected.results, status=selected.status)

    def expand_values(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` from one for each stored outcome to one for each dataset."""
        return values if self.row_indices is None else values.take(self.row_indices, axis=-1)

    def expand_rows(self) -> Outcomes:
        """Return the same outcomes, stored once for each dataset."""
        if self.row_indices is None:
            return self
        return replace(
            self,
            results=self.expand_values(self.results),
            status=self.expand_values(self.status),
            row_indices=None,
        )


def _merge_names(name_lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple({name: None for names in name_lists for name in names})
