"""The statistical terms by which the text and the figures name the aspects of a check."""

# These aspects have a standard term besides their name. Each has a plain gloss too.
TERMS = frozendict(trend="nonlinearity", spread="heteroscedasticity", spatial="spatial correlation")
GLOSSES = frozendict(
    trend="a trend in the residuals",
    spread="unequal spread",
    interaction="one variable's effect depends on another",
    random_slopes="an effect that differs between groups",
    influence="a few rows that move the fit",
    autocorrelation="dependence between neighbouring rows",
    clustering="dependence within groups",
    spatial="dependence between nearby rows",
)


def format_aspect_term(aspect: str) -> str:
    """Return the term for `aspect`, such as "heteroscedasticity" for "spread"."""
    return TERMS.get(aspect, aspect.replace("_", " "))


def format_aspect_cause(aspect: str) -> str:
    """Return a noun phrase for a departure in `aspect`, such as "the dispersion"."""
    term = format_aspect_term(aspect)
    return f"{term} ({GLOSSES[aspect]})" if aspect in GLOSSES else f"the {term}"
