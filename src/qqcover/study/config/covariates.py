"""Build the specs of a design's covariates. Columns of one table are resampled by whole rows."""

from collections import defaultdict
from os.path import normpath

lazy import pandas as pd

from qqcover.errors import InputError
from qqcover.study.config.columns import create_column_spec
from qqcover.study.config.design_schema import DesignConfig
from qqcover.study.config.distributions import DistributionValidator
from qqcover.study.config.specs import DistributionSpec, JointColumnSpec
lazy from qqcover.data.values import as_numbers

type Covariates = tuple[tuple[str, DistributionSpec], ...]


def create_covariate_specs(
    design: DesignConfig, validator: DistributionValidator
) -> tuple[Covariates, Covariates]:
    """Return the (name, distribution) pairs of the observed and the unobserved covariates."""
    sections = design.covariates, design.unobserved or {}
    columns_by_table: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for section in sections:
        for name, entry in section.items():
            if "family" not in entry:
                file = str(entry["file"])
                column = entry.get("column")
                table = validator.inputs.get_table(file, None if column is None else str(column))
                columns_by_table[normpath(file)][name] = table.iloc[:, 0].reset_index(drop=True)

    joint_columns = {}
    for file, columns in columns_by_table.items():
        if len({column.name for column in columns.values()}) < 2:
            continue
        if design.fixed and all(columns.keys() & section.keys() for section in sections):
            raise InputError(
                f"{', '.join(columns)} are resampled as whole rows of {file}, but `fixed: true` "
                "draws `covariates` once and `unobserved` for each dataset. Remove `fixed`."
            )
        rows = pd.DataFrame({name: as_numbers(column) for name, column in columns.items()}).dropna()
        for name in columns:
            joint_columns[name] = JointColumnSpec(create_column_spec(rows[[name]]).values, file)

    observed, unobserved = (
        tuple(
            (name, joint_columns.get(name) or validator.create_spec(entry))
            for name, entry in section.items()
        )
        for section in sections
    )
    return observed, unobserved
