"""Selects from the catalogue the diagnostics that test one dataset."""

from collections.abc import Sequence

from qqcover.catalogue.bands import ASPECTS
from qqcover.dataset import Design
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext
from qqcover.diagnostics.qq import QQDiagnostic
from qqcover.errors import InputError
from qqcover.models.model import Model

# The option of `check` that fills the design's column which each of these aspects tests.
ASPECT_COLUMNS = frozendict(autocorrelation="time", clustering="cluster", spatial="coordinates")
# The aspects that a covariance allows for, by the design's column that it is robust to.
DECLARED_ASPECTS = frozendict(
    cluster=("clustering", "autocorrelation", "random_slopes"), time=("autocorrelation",)
)


def list_applicable_aspects(model: Model, design: Design) -> list[str]:
    """Return the names of the aspects that have a diagnostic for `model` with `design`."""
    return list(_find_applicable_classes(model, design))


def create_diagnostics(
    context: DiagnosticContext, aspects: Sequence[str] | None, declared_columns: Sequence[str] = ()
) -> list[Diagnostic]:
    """Return the diagnostics of `aspects`, or of all that apply if it is None.

    The Q-Q plot is always drawn, so it is always the first. Its weight is 0 if it is not requested.
    The aspects of `DECLARED_ASPECTS` for `declared_columns` do not apply.
    """
    model = context.data.model
    classes = _find_applicable_classes(model, context.data.design)
    for column in declared_columns:
        classes = {key: classes[key] for key in classes if key not in DECLARED_ASPECTS[column]}
    requested = aspects or list(classes)
    for aspect in requested:
        if aspect not in classes:
            _require_column(aspect, context.data.design)
            raise InputError(
                f"{aspect} cannot be tested for {model.title}. "
                f"The aspects here are: {', '.join(classes)}."
            )
    if context.ranks is not None:  # Only order statistics are simulated for a long sample.
        return list(QQDiagnostic.create(context))
    diagnostics = [
        diagnostic
        for aspect in requested
        for diagnostic_class in classes[aspect]
        for diagnostic in diagnostic_class.create(context)
    ]
    if not diagnostics:
        _require_column(requested[0], context.data.design)
        raise InputError(f"this model has no predictor that could show {' or '.join(requested)}.")
    if QQDiagnostic.aspect not in requested:
        diagnostics.insert(0, QQDiagnostic(context, alpha_weight=0.0))
    return diagnostics


def _require_column(aspect: str, design: Design) -> None:
    """Raise InputError if `aspect`, which has no diagnostic, tests a column of `design`."""
    if (column := ASPECT_COLUMNS.get(aspect)) is None:
        return
    if getattr(design, column) is None:
        raise InputError(f"{aspect} cannot be tested without the option `{column}`.")
    raise InputError(
        f"{aspect} cannot be tested: the model fits `{column}`, or too few rows are neighbours."
    )


def _find_applicable_classes(model: Model, design: Design) -> dict[str, list[type[Diagnostic]]]:
    """Return the diagnostic classes that apply to `model` with `design`, by aspect."""
    classes = {
        aspect: [cls for cls in entry.load() if cls.applies_to(model, design)]
        for aspect, entry in ASPECTS.items()
    }
    return {aspect: applicable for aspect, applicable in classes.items() if applicable}
