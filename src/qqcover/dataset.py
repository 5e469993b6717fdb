"""The data model: a response, and the design that a model conditions on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qqcover.notes import Note
from qqcover.numerics.basis import WeightedQR
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.rank import find_independent_terms


class GroupingFactor(NamedTuple):
    """A categorical variable, stored as an index into `labels` for each row."""

    codes: Integers  # (n,), zero-based
    labels: tuple[str, ...]

    def select_rows(self, indices: Integers) -> GroupingFactor:
        """Return the factor at the rows `indices`, without the levels that no longer occur."""
        levels, codes = np.unique(self.codes[indices], return_inverse=True)
        return GroupingFactor(codes, tuple(self.labels[level] for level in levels))


class RandomTerm(NamedTuple):
    """The random effects of one grouping factor, as in (1 + x | subject)."""

    name: str  # the grouping factor's name
    codes: Integers  # (n,), zero-based
    labels: tuple[str, ...]
    names: tuple[str, ...]  # the names of the q effects
    values: Array  # (1, q, n) or (dataset_count, q, n)

    def select_rows(self, indices: Integers) -> RandomTerm:
        """Return the term at the rows `indices`, without the groups that no longer occur."""
        codes, labels = GroupingFactor(self.codes, self.labels).select_rows(indices)
        return self._replace(codes=codes, labels=labels, values=self.values.take(indices, axis=2))


class ParameterTerms(NamedTuple):
    """The design matrix of a parameter other than the mean, such as the dispersion."""

    names: tuple[str, ...]
    values: Array  # (1, len(names), n) or (dataset_count, len(names), n)

    def drop_collinear_terms(self) -> ParameterTerms:
        """Return one dataset's terms without those that earlier ones span."""
        indices = find_independent_terms(self.values[0])
        return ParameterTerms(tuple(self.names[i] for i in indices), self.values.take(indices, 1))


@dataclass(frozen=True, eq=False)
class Design:
    """All that a model conditions on. An array whose first axis has length 1 serves all datasets.

    Attributes
    ----------
    terms : ndarray of shape (1, k, n) or (dataset_count, k, n)
        The full-rank design matrix of the mean, in C order. A univariate sample has k = 0.
    offset, weights, trials : ndarray of shape (n,)
        The known part of the linear predictor, positive inverse variances, and binomial totals.
    predictors : dict of ndarray of shape (1, n) or (dataset_count, n)
        The numeric variables that diagnostics plot residuals against.
    factors : dict of GroupingFactor
        The categorical variables between whose levels diagnostics compare residuals.
    random_terms : tuple of RandomTerm
    parameter_terms : dict of ParameterTerms
        The terms of "dispersion" and "zero_inflation", if they have a formula.
    cluster : GroupingFactor or None
        The groups within which rows may be correlated.
    time : ndarray of shape (n,) or None
    coordinates : ndarray of shape (2, n) or None
    event : ndarray of shape (n,) or None
        1 where the observed response is exact, and 0 where it is right-censored. Simulations
        condition on it, and have their own `Dataset.censoring`.
    row_index : ndarray of shape (n,) or None
        Each row's position in the input. None if no row was dropped or moved.
    """

    terms: Array
    offset: Array
    weights: Array
    trials: Array
    predictors: dict[str, Array] = field(default_factory=dict)
    factors: dict[str, GroupingFactor] = field(default_factory=dict)
    random_terms: tuple[RandomTerm, ...] = ()
    parameter_terms: dict[str, ParameterTerms] = field(default_factory=dict)
    cluster: GroupingFactor | None = None
    time: Array | None = None
    coordinates: Array | None = None
    event: Array | None = None
    row_index: Integers | None = None

    @classmethod
    def from_terms(cls, terms: Array) -> Design:
        """Return a design with `terms`, zero offset, unit weights and one trial per row."""
        n = terms.shape[-1]
        return cls(np.ascontiguousarray(terms), np.zeros(n), np.ones(n), np.ones(n))

    @classmethod
    def from_sample_size(cls, n: int) -> Design:
        """Return the design of a univariate sample of size `n`, which has no terms."""
        zeros = np.broadcast_to(0.0, n)
        ones = np.broadcast_to(1.0, n)
        return cls(np.empty((1, 0, n)), zeros, ones, ones)

    @property
    def n(self) -> int:
        """The number of observations."""
        return self.terms.shape[2]

    @property
    def k(self) -> int:
        """The number of coefficients of the mean."""
        return self.terms.shape[1]

    @property
    def is_shared(self) -> bool:
        """Whether all datasets have the same fixed, random and parameter terms."""
        matrices = [self.terms, *(term.values for term in self.random_terms)]
        matrices += [terms.values for terms in self.parameter_terms.values()]
        return all(len(matrix) == 1 for matrix in matrices)

    @property
    def has_dependence_columns(self) -> bool:
        """Whether the rows have a cluster, a time or coordinates."""
        return any(column is not None for column in (self.cluster, self.time, self.coordinates))

    @property
    def has_dependent_rows(self) -> bool:
        """Whether random terms, clusters, times or coordinates relate the rows to one another."""
        return bool(self.random_terms) or self.has_dependence_columns

    @property
    def input_positions(self) -> Integers:
        """Each row's position in the input, with shape (n,)."""
        return np.arange(self.n) if self.row_index is None else self.row_index

    def map_parameter_terms(self, function: Callable[[Array], Array]) -> dict[str, ParameterTerms]:
        """Return `parameter_terms` with `function` applied to each matrix."""
        return {
            name: terms._replace(values=function(terms.values))
            for name, terms in self.parameter_terms.items()
        }

    def select_dataset(self, dataset_index: int) -> Design:
        """Return the design of the dataset at `dataset_index`."""
        if self.is_shared:
            return self

        def select_values(values: Array) -> Array:
            return values[dataset_index % len(values)][None]

        return replace(
            self,
            terms=select_values(self.terms),
            predictors={name: select_values(values) for name, values in self.predictors.items()},
            random_terms=tuple(
                term._replace(values=select_values(term.values)) for term in self.random_terms
            ),
            parameter_terms=self.map_parameter_terms(select_values),
        )

    def select_rows(self, indices: Integers) -> Design:
        """Return the design of the rows at `indices`, in that order."""

        def select_values(values: Array) -> Array:
            return values.take(indices, axis=-1)

        return Design(
            terms=select_values(self.terms),
            offset=self.offset[indices],
            weights=self.weights[indices],
            trials=self.trials[indices],
            predictors={name: select_values(values) for name, values in self.predictors.items()},
            factors={name: factor.select_rows(indices) for name, factor in self.factors.items()},
            random_terms=tuple(term.select_rows(indices) for term in self.random_terms),
            parameter_terms=self.map_parameter_terms(select_values),
            cluster=None if self.cluster is None else self.cluster.select_rows(indices),
            time=None if self.time is None else self.time[indices],
            coordinates=None if self.coordinates is None else select_values(self.coordinates),
            event=None if self.event is None else self.event[indices],
            row_index=self.input_positions[indices],
        )

    @cached_property
    def canonical_order(self) -> Integers:
        """The row indices sorted by the design's values, of shape (1, n) or (dataset_count, n)."""
        keys = [*self.terms.swapaxes(0, 1), self.offset, self.trials, self.weights]
        keys += [term.codes for term in self.random_terms]
        keys += [x for terms in self.parameter_terms.values() for x in terms.values.swapaxes(0, 1)]
        keys = [key for key in keys if np.ptp(key) != 0] or [self.offset]
        return np.lexsort(np.broadcast_arrays(*map(np.atleast_2d, keys[::-1])))

    @cached_property
    def basis(self) -> WeightedQR:
        """The weighted QR decomposition of the terms."""
        return WeightedQR.from_terms(self.terms, self.weights)


class DroppedRow(NamedTuple):
    """A row of the input that is not used: its label, the reason, and its sample's name if any."""

    row: Hashable
    reason: str
    group: Hashable = None


@dataclass(frozen=True, eq=False)
class DatasetMetadata:
    """The names in a user's input, and what its conversion dropped or noticed.

    Attributes
    ----------
    response_name : str or None
    term_names : tuple of str
        The name of each of the design's terms.
    term_variables : frozendict
        For each of `term_names` that a formula produced, the variables of the formula's term.
    row_labels : array-like
        The label of each row of the input, indexed by `Design.input_positions`.
    sample_names : ndarray or None
        For a dict of samples, the sample of each row of the input, indexed like `row_labels`.
    is_sample : bool
        Whether the input specified no terms, not even an intercept.
    row_columns : tuple of str
        The fields of the design, such as "weights", that the input specified.
    origin : int
        The constant that was subtracted from integer responses that floats cannot represent.
    dropped : tuple of DroppedRow
    notes : tuple of Note
    """

    response_name: str | None = None
    term_names: tuple[str, ...] = ()
    term_variables: frozendict[str, tuple[str, ...]] = frozendict()
    row_labels: Any = None
    sample_names: np.ndarray | None = None
    is_sample: bool = False
    row_columns: tuple[str, ...] = ()
    origin: int = 0
    dropped: tuple[DroppedRow, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class Dataset:
    """One observed response, or a batch of simulated responses, with its design.

    Attributes
    ----------
    design : Design
    response : ndarray of shape (dataset_count, n)
    censoring : ndarray of shape (dataset_count, n) or None
        -1 where the true value is at most `response`, 1 where it is at least that, and otherwise 0.
        If None, a censored model derives it from its limits or from `design.event`.
    metadata : DatasetMetadata
    """

    design: Design
    response: Array
    censoring: NDArray[np.int8] | None = None
    metadata: DatasetMetadata = DatasetMetadata()

    @property
    def row_labels(self) -> Any:
        """The label of each row: a pandas Index for a user's dataset, and otherwise positions."""
        labels, positions = self.metadata.row_labels, self.design.input_positions
        return positions if labels is None else labels[positions]

    @property
    def sample_names(self) -> np.ndarray | None:
        """The name of each row's sample, with shape (n,), if the input was a dict of samples."""
        names = self.metadata.sample_names
        return None if names is None else names[self.design.input_positions]

    def format_row(self, index: int) -> str:
        """Return the user's name for the row at `index`, such as "row 3 of 'control'"."""
        names = self.sample_names
        suffix = "" if names is None else f" of {names[index]!r}"
        return f"row {self.row_labels[index]}{suffix}"

    def with_notes(self, *notes: Note) -> Self:
        """Return the dataset with `notes` appended to those of its metadata."""
        return replace(self, metadata=replace(self.metadata, notes=self.metadata.notes + notes))

    def with_response(self, response: Array, censoring: NDArray[np.int8] | None = None) -> Self:
        """Return a dataset with the same design and another `response`, (dataset_count, n)."""
        return replace(self, response=response, censoring=censoring)

    def select_rows(self, indices: Integers) -> Self:
        """Return the dataset of the rows at `indices`, in that order."""
        return replace(
            self,
            design=self.design.select_rows(indices),
            response=self.response.take(indices, axis=1),
            censoring=None if self.censoring is None else self.censoring.take(indices, axis=1),
        )

    def drop_rows(self, mask: NDArray[np.bool_], reason: str | None = None) -> Self:
        """Return the dataset without the rows in `mask`, (n,). With a `reason`, record them."""
        if not mask.any():
            return self
        dataset = self.select_rows(np.flatnonzero(~mask))
        if reason is None:
            return dataset
        labels, names = self.row_labels[mask].tolist(), self.sample_names
        samples = [None] * len(labels) if names is None else names[mask]
        dropped = self.metadata.dropped + tuple(
            DroppedRow(label, reason, sample) for label, sample in zip(labels, samples, strict=True)
        )
        return replace(dataset, metadata=replace(self.metadata, dropped=dropped))

    def drop_redundant_columns(self) -> Self:
        """Return the dataset without collinear terms, their predictors and one-level factors."""
        design, names = self.design, self.metadata.term_names
        indices = find_independent_terms(design.terms[0], design.weights) if design.k else []
        design = replace(
            design,
            terms=design.terms.take(indices, axis=1) if len(indices) < design.k else design.terms,
            predictors=_drop_redundant_predictors(design.predictors),
            factors={name: x for name, x in design.factors.items() if len(x.labels) > 1},
            parameter_terms={
                name: terms.drop_collinear_terms() for name, terms in design.parameter_terms.items()
            },
        )
        names = tuple(name for index, name in enumerate(names) if index in indices)
        return replace(self, design=design, metadata=replace(self.metadata, term_names=names))


def _drop_redundant_predictors(predictors: dict[str, Array]) -> dict[str, Array]:
    """Return `predictors` without those that are constant or an earlier one in other units."""
    varying = {name: x for name, x in predictors.items() if np.ptp(x)}
    if len(varying) < 2:
        return varying
    correlations = np.corrcoef(np.vstack([x / np.ptp(x) for x in varying.values()]))
    is_duplicate = np.tril(np.abs(correlations) > 1 - 1e-14, -1).any(axis=1)
    return dict(compress(varying.items(), ~is_duplicate))
