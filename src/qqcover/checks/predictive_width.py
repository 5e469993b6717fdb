"""Detection of a user model that predicts the mean of the response instead of the response.

Every diagnostic rejects such a model, and the one with most evidence is not the cause.
"""

from dataclasses import replace

import numpy as np

from qqcover.checks.diagnosis import Diagnosis
from qqcover.dataset import Dataset, Design
from qqcover.models.model import Model
from qqcover.notes import Note
from qqcover.numerics.kernel import Array
from qqcover.numerics.seeds import create_rng
from qqcover.report.departure import WIDTH_RATIO_MEASURE, format_narrow_predictions

DRAW_COUNT = 100
# Draws of a mean have a ratio near sqrt(n / parameter_count).
MIN_WIDTH_RATIO = 1.8


def compute_width_ratio(model: Model, y: Array) -> float:
    """Return how many times as far `y`, (n,), lies from its predictions as `model`'s draws do.

    The distances are medians, and exclude any error of the predictions that is linear in them. The
    ratio is 1 for a discrete model, whose dispersion has a diagnostic of its own.
    """
    if model.discrete:
        return 1.0
    design = Design.from_sample_size(len(y))
    draws = model.simulate_responses(
        design, model.fit(Dataset(design, y[None])), create_rng("width"), DRAW_COUNT
    )
    median = np.median(draws, axis=0)
    width = np.median(np.abs(draws - median), axis=0)
    if not (varies := width > 0).any():
        return 1.0
    errors = y - median
    terms = np.vander(median - median.mean(), 2)
    detrended = errors - terms @ np.linalg.lstsq(terms, errors)[0]
    candidates = np.abs([errors, errors - np.median(errors), detrended])[:, varies]
    return float(np.median(candidates / width[varies], axis=1).min())


def report_narrow_predictions(diagnosis: Diagnosis, width_ratio: float) -> Diagnosis:
    """Return `diagnosis` with `width_ratio` as the finding of its first flagged aspect, the shape.

    If the shape is not flagged, the ratio goes into a note.
    """
    aspects = diagnosis.aspects.copy()
    if not (is_cause := aspects["flagged"] & (aspects["aspect"] == "shape")).any():
        note = Note("narrow_predictions", frozendict(width_ratio=width_ratio))
        return replace(diagnosis, raw_notes=[note, *diagnosis.raw_notes])
    finding = format_narrow_predictions(width_ratio)
    aspects.loc[is_cause, ["size", "measure", "finding"]] = (
        width_ratio,
        WIDTH_RATIO_MEASURE,
        finding,
    )
    order = np.argsort(~is_cause.to_numpy(), kind="stable")
    return replace(diagnosis, aspects=aspects.iloc[order].reset_index(drop=True))
