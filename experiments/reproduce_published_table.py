"""Print the 36 published rates beside qqcover's.

They come from J. Walker, "Normal Q-Q plots - what is the robust line and should we prefer it?"
(R Doodles, 2020-10-15), with 1,000 datasets each.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import qqcover

ROOT = Path(__file__).parents[1]
KEYS = ["distribution", "n", "band", "p"]

published = pd.read_csv(ROOT / "tests" / "reference" / "coverage_published.csv")
with TemporaryDirectory() as directory:
    rates = qqcover.run(ROOT / "configs" / "coverage.yaml", out=directory).rates
table = published.rename(columns={"rate": "published"}).merge(rates[[*KEYS, "rate", "mcse"]])
# The published rate's standard error uses qqcover's rate, since a rate of 0 would give 0.
error = np.sqrt(table["rate"] * (1 - table["rate"]) / table.pop("replicates") + table["mcse"] ** 2)
table["z"] = (table["published"] - table["rate"]) / error
print(
    table.round({"rate": 4, "mcse": 5, "z": 2})
    .rename(columns={"rate": "qqcover"})
    .to_string(index=False)
)
print(f"\nLargest |z| {table['z'].abs().max():.2f}; mean z squared {(table['z'] ** 2).mean():.2f}.")
