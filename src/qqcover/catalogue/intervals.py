"""Methods for the confidence intervals and tests of a model's coefficients."""

from qqcover.catalogue.methods import MethodEntry
lazy from qqcover.inference.intervals import (
    parametric_bootstrap,
    recommended,
    sandwich,
    satterthwaite,
    wald,
    wild_bootstrap,
)

RECOMMENDED = "recommended"

INTERVAL_METHODS = {
    RECOMMENDED: MethodEntry(
        lambda: recommended.infer_recommended, "the method that suits the design and the family"
    ),
    "usual": MethodEntry(lambda: wald.infer_usual, "the model's standard errors, with t or z"),
    "hc3": MethodEntry(lambda: sandwich.infer_hc3, "HC3 standard errors, or CR3 for clusters"),
    "bell_mccaffrey": MethodEntry(
        lambda: sandwich.infer_bell_mccaffrey, "HC2, or CR2 for clusters, with adjusted df"
    ),
    "wild_bootstrap": MethodEntry(
        lambda: wild_bootstrap.infer_wild_bootstrap,
        "the wild bootstrap of rows or clusters, with the null imposed",
        resamples=True,
    ),
    "satterthwaite": MethodEntry(
        lambda: satterthwaite.infer_satterthwaite, "Satterthwaite's df for a linear mixed model"
    ),
    "parametric_bootstrap": MethodEntry(
        lambda: parametric_bootstrap.infer_parametric_bootstrap,
        "the bootstrap of t in refitted simulations",
        resamples=True,
    ),
}
