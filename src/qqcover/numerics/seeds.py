"""Random number generators that are seeded by a key alone."""

from hashlib import blake2b

import numpy as np


def create_rng(*key: str | int | bytes) -> np.random.Generator:
    """Return an SFC64 generator seeded with the hash of repr(`key`)."""
    digest = blake2b(repr(key).encode(), digest_size=16).digest()
    return np.random.Generator(np.random.SFC64(np.frombuffer(digest, "<u4")))
