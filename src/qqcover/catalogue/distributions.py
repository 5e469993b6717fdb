"""The families that are defined here. All of scipy.stats can be named too."""

from dataclasses import dataclass
from math import inf

from qqcover.catalogue.entry import CatalogueEntry
from qqcover.errors import InputError
lazy from qqcover.distributions import builtin


@dataclass(frozen=True)
class FamilyEntry(CatalogueEntry):
    """A family of distributions, with the names of its `required` and `optional` parameters."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ("loc", "scale")

    def validate(self, parameters: dict[str, float]) -> None:
        """Raise InputError unless all `parameters` are finite, and all but `loc` positive."""
        for name, value in parameters.items():
            if name != "loc" and value <= 0:
                raise InputError(f"{name} must be positive, not {value:g}.")
            if abs(value) == inf:
                raise InputError(f"{name} must be finite.")


FAMILIES = {
    "normal": FamilyEntry(lambda: builtin.NormalDistribution, "the normal distribution"),
    "t": FamilyEntry(lambda: builtin.StudentTDistribution, "Student's t", ("df",)),
    "negative_binomial": FamilyEntry(
        lambda: builtin.create_negative_binomial,
        "counts with variance mu + mu^2 / theta",
        ("mu", "theta"),
        (),
    ),
}

SYNONYMS = {
    "norm": "normal",
    "gaussian": "normal",
    "student_t": "t",
    "exponential": "expon",
    "chisq": "chi2",
    "chi_square": "chi2",
    "chi_squared": "chi2",
    "weibull": "weibull_min",
    "lognormal": "lognorm",
    "log_normal": "lognorm",
    "loglogistic": "fisk",
    "log_logistic": "fisk",
}


# These SciPy families have the support [0, 1] unless a reference frees `loc` or `scale`.
UNIT_INTERVAL_FAMILIES = "uniform", "beta"


def normalize_family_name(raw_name: str) -> str:
    """Return the canonical name of the family `raw_name`, in any letter case or by a synonym."""
    name = raw_name.strip().casefold().replace("-", "_").replace(" ", "_")
    return SYNONYMS.get(name, name)
