"""The fit type and helper functions shared by the mixed models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from qqcover.dataset import Design, RandomTerm
from qqcover.models.model import Fit
from qqcover.notes import Note
from qqcover.numerics.kernel import Array

MAX_CHUNK_SIZE = 1 << 22  # 32 MB
VARIANCE_TOLERANCE = 1e-6  # A variance below this fraction of the largest is rounding error.


@dataclass(frozen=True, kw_only=True)
class MixedFit(Fit):
    """A fit whose mean is conditional on the predicted random effects.

    Each term's effects have shape (dataset_count, q, group_count).
    """

    # Each predicted effect divided by its standard deviation, which decreases with shrinkage. At a
    # variance of 0, this is the limit as the variance tends to 0.
    standardized_effects: tuple[Array, ...]
    log_likelihood: Array  # (dataset_count,)

    def select_datasets(self, dataset_indices: list[int]) -> Self:
        return type(self)(**_map_arrays(lambda values: values[dataset_indices], vars(self)))


def fit_in_chunks(
    fit_chunk: Callable[[Design, Array], MixedFit], design: Design, y: Array, workspace_size: int
) -> MixedFit:
    """Apply `fit_chunk` to chunks of `y`, where each dataset needs `workspace_size` floats."""
    chunk_size = max(MAX_CHUNK_SIZE // workspace_size, 1)
    if len(y) <= chunk_size:
        return fit_chunk(design, y)
    chunk_fits = [
        fit_chunk(
            _slice_design(design, slice(start, start + chunk_size)), y[start : start + chunk_size]
        )
        for start in range(0, len(y), chunk_size)
    ]
    return type(chunk_fits[0])(
        **_map_arrays(lambda *values: np.concatenate(values), *map(vars, chunk_fits))
    )


def _slice_design(design: Design, dataset_slice: slice) -> Design:
    if design.is_shared:
        return design

    def slice_values(values: Array) -> Array:
        return values if len(values) == 1 else values[dataset_slice]

    random = tuple(term._replace(values=slice_values(term.values)) for term in design.random_terms)
    return replace(design, terms=slice_values(design.terms), random_terms=random)


def _map_arrays(function: Callable[..., Array], *fields: Any) -> Any:
    """Apply `function` to the corresponding arrays of the nested dicts and tuples in `fields`."""
    if isinstance(fields[0], dict):
        return {
            name: _map_arrays(function, *(mapping[name] for mapping in fields))
            for name in fields[0]
        }
    if isinstance(fields[0], tuple):
        return tuple(_map_arrays(function, *items) for items in zip(*fields, strict=True))
    return function(*fields)


def compute_covariance_parameters(term: RandomTerm, root: Array) -> dict[str, Array]:
    """Return the standard deviations and correlations of the effects of `term`, by name.

    `root` is a square root of their covariance, with shape (dataset_count, q, q). An effect with
    variance 0 has correlations of 0.
    """
    sd = np.sqrt(np.square(root).sum(axis=2))
    normalized_root = root / np.where(sd > 0, sd, 1)[:, :, None]
    parameters = {format_sd_name(term, a): sd[:, a] for a in range(len(term.names))}
    for a, b in zip(*np.triu_indices(len(term.names), 1), strict=True):
        name = f"cor({term.names[a]}, {term.names[b]} | {term.name})"
        parameters[name] = (normalized_root[:, a] * normalized_root[:, b]).sum(axis=1).clip(-1, 1)
    return parameters


def format_sd_name(term: RandomTerm, column: int) -> str:
    return f"sd({term.names[column]} | {term.name})"


def standardize_effects(root: Array, u: Array, variances: Array) -> Array:
    """Return root @ u divided by its sd, or 0 for a group with no information on its effect."""
    variance = np.einsum("dia,dib,gabd->dig", root, root, variances)
    is_informative = variance > VARIANCE_TOLERANCE * variance.max(axis=2, keepdims=True)
    return root @ u / np.sqrt(np.where(is_informative, variance, np.inf))


def collect_boundary_notes(term: RandomTerm, rank: int) -> list[Note]:
    """Return a note if the estimated covariance of `term`, which has `rank`, is singular."""
    if rank == len(term.names):
        return []
    kind = "singular_random_covariance" if rank else "zero_random_variance"
    return [Note(kind, frozendict(effects=term.names, factor=term.name))]
