"""Compact blocks of nearby rows, which serve as clusters under spatial correlation."""

import numpy as np

from qqcover.dataset import Design, GroupingFactor
from qqcover.inference.intervals.working_model import find_clusters

# Few large blocks have little correlation across their borders, and the t interval has few df.
BISECTION_COUNT = 3


def create_spatial_blocks(design: Design) -> GroupingFactor:
    """Bisect the design's `coordinates` into up to 8 blocks that split no cluster or position."""
    assert design.coordinates is not None
    if (clusters := find_clusters(design)) is None:
        positions, codes = np.unique(design.coordinates, axis=1, return_inverse=True)
    else:
        codes = clusters.codes
        positions = np.array([np.bincount(codes, x) for x in design.coordinates])
        positions /= np.bincount(codes)
    blocks = [np.arange(positions.shape[1])]
    for _ in range(BISECTION_COUNT):
        halves = []
        for block in blocks:
            longest_axis = positions[:, block].std(axis=1).argmax()
            ordered = block[np.argsort(positions[longest_axis, block], kind="stable")]
            halves += np.array_split(ordered, min(len(block), 2))
        blocks = halves
    block_codes = np.empty(positions.shape[1], np.int64)
    for code, block in enumerate(blocks):
        block_codes[block] = code
    return GroupingFactor(block_codes[codes], tuple(map(str, range(len(blocks)))))
