"""The choice of a method from the design and the family. It never looks at the response."""

from dataclasses import replace

import numpy as np

from qqcover.dataset import Dataset, Design
from qqcover.inference.intervals.adjusted_sandwich import (
    ClusterTraceInference,
    SkewAdjustedInference,
)
from qqcover.inference.intervals.between_within import infer_between_within
from qqcover.inference.intervals.results import CoefficientInference
from qqcover.inference.intervals.sandwich import SandwichCovariance
from qqcover.inference.intervals.satterthwaite import infer_satterthwaite
from qqcover.inference.intervals.serial import infer_serial
from qqcover.inference.intervals.spatial import create_spatial_blocks
from qqcover.inference.intervals.wald import infer_usual
from qqcover.inference.intervals.working_model import WorkingModel, is_nested_in
from qqcover.models.model import Fit, Model


def infer_recommended(
    model: Model, dataset: Dataset, fit: Fit, rng: np.random.Generator
) -> CoefficientInference:
    """Allow for each dependence that the design declares, and otherwise for unequal variances."""
    design = dataset.design
    if model.has_serial_errors and design.coordinates is None:
        return infer_satterthwaite(model, dataset, fit, rng)
    if design.coordinates is not None:
        blocked = replace(dataset, design=replace(design, cluster=create_spatial_blocks(design)))
        return ClusterTraceInference(_create_sandwich(model, blocked, fit), "spatial_blocks")
    if _has_unmodeled_clustering(design):
        return ClusterTraceInference(_create_sandwich(model, dataset, fit))
    if design.random_terms:
        return infer_between_within(model, dataset, fit)
    if design.time is not None:
        return infer_serial(model, dataset, fit)
    # The mean determines a 0/1 response's variance. Censored estimates rest on the whole model.
    if model.is_binary(design) or model.is_censored(design):
        return infer_usual(model, dataset, fit, rng)
    information = model.compute_information(design, fit) if model.discrete else None
    return SkewAdjustedInference(
        _create_sandwich(model, dataset, fit), count_information=information
    )


def _create_sandwich(model: Model, dataset: Dataset, fit: Fit) -> SandwichCovariance:
    return SandwichCovariance(WorkingModel.from_fit(model, dataset, fit), 0.5)


def _has_unmodeled_clustering(design: Design) -> bool:
    """Return whether rows may be correlated within groups in a way that no random term models."""
    if design.random_terms and design.time is not None:
        return True
    cluster = design.cluster
    return cluster is not None and not any(
        len(term.labels) == len(cluster.labels) and is_nested_in(term.codes, cluster.codes)
        for term in design.random_terms
    )
