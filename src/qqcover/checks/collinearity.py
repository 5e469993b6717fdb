"""Detection of severe collinearity between a model's predictors."""

import numpy as np

from qqcover.dataset import Dataset
from qqcover.notes import Note

MIN_VARIANCE_INFLATION = 10.0


def collect_collinearity_notes(dataset: Dataset) -> list[Note]:
    """Return a note of the numeric predictors whose variance inflation factors are severe.

    Only a variable's own term counts. Powers, products and a factor's dummies are collinear by
    construction, and harm no test of the whole effect.
    """
    design, term_names = dataset.design, dataset.metadata.term_names
    indices = [
        index
        for index, name in enumerate(term_names)
        if name in design.predictors or name in design.factors
    ]
    if len(indices) < 2:
        return []
    terms = design.terms[0, indices]
    terms = terms - np.average(terms, axis=1, weights=design.weights)[:, None]
    terms *= np.sqrt(design.weights)
    terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(terms @ terms.T)
    inflation = eigenvectors**2 @ (1 / np.maximum(eigenvalues, np.finfo(float).eps))
    order = np.argsort(-inflation, kind="stable")
    names = tuple(term_names[indices[i]] for i in order if inflation[i] >= MIN_VARIANCE_INFLATION)
    values = frozendict(names=names, max_inflation=float(inflation.max()))
    return [Note("collinearity", values)] if names else []
