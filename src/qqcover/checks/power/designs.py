"""Designs with more or fewer rows and groups than a pilot's, made of copies of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qqcover.dataset import Design, GroupingFactor
from qqcover.errors import InputError
from qqcover.inference.intervals.working_model import is_nested_in
from qqcover.numerics.kernel import Integers
from qqcover.numerics.rank import find_independent_terms
from qqcover.numerics.seeds import create_rng

CLUSTER = "cluster"  # the name of a design's `cluster` among its groupings
CANDIDATE_COUNT = 200  # subsets, of which the most representative is selected
MAX_CANDIDATE_VALUES = 2e7  # This limits the candidates of a large design.


def get_groupings(design: Design) -> dict[str, GroupingFactor]:
    """Return the random factors and any cluster of `design` by name, the coarsest first."""
    groupings = {term.name: GroupingFactor(term.codes, term.labels) for term in design.random_terms}
    if design.cluster is not None:
        groupings.setdefault(CLUSTER, design.cluster)
    return dict(sorted(groupings.items(), key=lambda item: len(item[1].labels)))


def resize_rows(design: Design, n: int) -> Design:
    """Return `design` with `n` rows in the same groups. Copies of a series continue it in time."""
    if n == design.n:
        return design
    copy_count, remainder = divmod(n, design.n)
    if design.time is None:
        extra_rows = _select_units(design, np.arange(design.n), remainder)
    else:
        extra_rows = np.sort(np.argsort(design.time, kind="stable")[:remainder])
    resized, copy_indices = _copy_rows(design, copy_count, extra_rows)
    if design.time is None or resized.time is None:
        return resized
    gaps = np.diff(np.unique(design.time))
    period = gaps.sum() + np.median(gaps) if len(gaps) else 0
    return replace(resized, time=resized.time + copy_indices * period)


def resize_groups(design: Design, group_counts: Mapping[str, int]) -> Design:
    """Return `design` with `group_counts` groups by factor. Each has the rows of a pilot's group.

    Factors that are nested in a copied group get new groups too. Crossed ones keep theirs.
    """
    for name in get_groupings(design):
        if name in group_counts:
            design = _resize_grouping(design, name, group_counts[name])
    return design


def validate_design(design: Design, term_names: tuple[str, ...]) -> None:
    """Raise InputError unless every one of the coefficients `term_names` can be estimated."""
    if design.n < design.k + 2:
        raise InputError(f"{design.n} rows are too few for {design.k} coefficients.")
    independent = find_independent_terms(design.terms[0], design.weights)
    if len(independent) < design.k:
        name = next(name for index, name in enumerate(term_names) if index not in independent)
        raise InputError(f"{design.n} rows are too few to estimate {name!r}.")
    for name, grouping in get_groupings(design).items():
        if len(grouping.labels) < 2:
            raise InputError(f"{name!r} would have only one group.")


def _resize_grouping(design: Design, name: str, group_count: int) -> Design:
    """Return `design` with `group_count` groups of the factor `name`."""
    codes, labels = get_groupings(design)[name]
    if group_count == len(labels):
        return design
    copy_count, remainder = divmod(group_count, len(labels))
    resized, copy_indices = _copy_rows(design, copy_count, _select_units(design, codes, remainder))

    def split_copies(pilot_codes: Integers, copied: GroupingFactor) -> GroupingFactor:
        if not is_nested_in(pilot_codes, codes):
            return copied
        keys, new_codes = np.unique(copy_indices * design.n + copied.codes, return_inverse=True)
        return GroupingFactor(new_codes, tuple(map(str, range(1, len(keys) + 1))))

    random_terms = tuple(
        new._replace(**split_copies(old.codes, GroupingFactor(new.codes, new.labels))._asdict())
        for old, new in zip(design.random_terms, resized.random_terms, strict=True)
    )
    cluster = resized.cluster
    if cluster is not None and design.cluster is not None:
        cluster = split_copies(design.cluster.codes, cluster)
    return replace(resized, random_terms=random_terms, cluster=cluster)


def _copy_rows(design: Design, copy_count: int, extra_rows: Integers) -> tuple[Design, Integers]:
    """Return `copy_count` copies of `design` and then `extra_rows`, with each row's copy index."""
    rows = np.concatenate([np.tile(np.arange(design.n), copy_count), extra_rows])
    return replace(design.select_rows(rows), row_index=None), np.arange(len(rows)) // design.n


def _select_units(design: Design, unit_codes: Integers, count: int) -> Integers:
    """Return the rows of `count` of the units in `unit_codes`, (n,), which are rows or groups.

    Candidates are spread evenly over the groupings that contain the units, and every second one
    over the factors too. The one whose information per unit is closest to that of `design` is used.
    """
    if not count:
        return np.empty(0, np.int64)
    _, first_rows = np.unique(unit_codes, return_index=True)
    unit_count = len(first_rows)
    group_keys, factor_keys = (
        [x.codes[first_rows] for x in factors.values() if is_nested_in(unit_codes, x.codes)]
        for factors in (get_groupings(design), design.factors)
    )
    group_keys = [codes for codes in group_keys if codes.max() + 1 < unit_count]
    vectors = design.basis.vectors[0] * np.sqrt(design.weights * design.trials)
    expected = vectors @ vectors.T * count / unit_count
    rng = create_rng("pilot")

    def draw_candidate(index: int) -> Integers:
        keys = [rng.random(unit_count), *(() if index % 2 else factor_keys), *group_keys[::-1]]
        positions = (np.arange(count) + rng.random()) * unit_count / count
        return np.flatnonzero(np.isin(unit_codes, np.lexsort(keys)[positions.astype(int)]))

    def compute_distance(rows: Integers) -> float:
        return np.linalg.norm(vectors[:, rows] @ vectors[:, rows].T - expected).item()

    candidate_count = int(np.clip(MAX_CANDIDATE_VALUES / vectors.size, 2, CANDIDATE_COUNT))
    return min(map(draw_candidate, range(candidate_count)), key=compute_distance)
