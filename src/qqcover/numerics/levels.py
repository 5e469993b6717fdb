"""The conversion of a confidence level to a significance level."""


def compute_alpha(level: float) -> float:
    """Return 1 - `level`, rounded so that the level 0.9 rejects at a p-value of exactly 0.1."""
    return round(1 - level, 12)
