"""Words the effect sizes of autocorrelation, clustering and spatial correlation."""

from collections.abc import Callable

from qqcover.diagnostics.diagnostic import EffectSize


def _format_correlation(effect: EffectSize) -> str:
    """Return the correlation in `effect`, qualified if its sign hides the side of the band."""
    is_excess = effect.values["is_excess"]
    if (effect.size > 0) == is_excess:
        return f"{effect.size:.2g}"
    return f"{effect.size:.2g}, which is {'high' if is_excess else 'low'} for this model"


def _format_autocorrelation(effect: EffectSize) -> str:
    """Describe the correlation at one lag along `effect.where`."""
    prefix = "within groups, " if effect.values["is_within_groups"] else ""
    correlation = _format_correlation(effect)
    if not (lag := effect.values["lag"]):
        return f"{prefix}residuals at the same {effect.where} have a correlation of {correlation}"
    subject = "mean residuals" if effect.values["has_ties"] else "residuals"
    steps = "1 step" if lag == 1 else f"{lag} steps"
    return f"{prefix}{subject} {steps} apart in {effect.where} have a correlation of {correlation}"


def _format_intraclass_correlation(effect: EffectSize) -> str:
    """Describe the intraclass correlation, with Kish's design effect if it is positive."""
    clause = (
        f"within the {effect.values['cluster_count']:,} clusters, residuals have a correlation of "
        f"{_format_correlation(effect)}"
    )
    design_effect = 1 + (effect.values["mean_size"] - 1) * effect.size
    if design_effect < 1.05:
        return clause
    return f"{clause}, which multiplies the variance of their mean by about {design_effect:.1f}"


def _format_cluster_mean(effect: EffectSize) -> str:
    """Describe the mean residual of one cluster."""
    return (
        f"in cluster {effect.values['label']!r}, the residuals lie {abs(effect.size):.2g} sd "
        f"{'above' if effect.size > 0 else 'below'} the overall mean on average"
    )


def _format_spatial_correlation(effect: EffectSize) -> str:
    """Describe the correlation in one distance class, with Moran's I."""
    distance = effect.values["distance"]
    where = f"about {float(f'{distance:.2g}'):g} apart" if distance else "at the same coordinates"
    clause = f"residuals {where} have a correlation of {_format_correlation(effect)}"
    moran = effect.values["moran"]
    return clause if moran is None else f"{clause} (Moran's I of near neighbours is {moran:.2g})"


# Maps each kind of effect to the name of its measure and the function that words it.
DEPENDENCE_EFFECT_FORMATS: frozendict[str, tuple[str, Callable[[EffectSize], str]]] = frozendict(
    autocorrelation=("correlation at that lag", _format_autocorrelation),
    intraclass=("intraclass correlation", _format_intraclass_correlation),
    cluster_mean=("mean residual of that cluster, in sds", _format_cluster_mean),
    spatial=("correlation at that distance", _format_spatial_correlation),
)
