"""Compare the conclusions of the quartile line and the robust line on one published dataset.

    python experiments/which_line.py WORKBOOK [IMAGE]

WORKBOOK is the source data of Figure 1 in Wellenstein et al., Nature 572, 538-542 (2019).
"""

import argparse

import qqcover
from qqcover.io import read_table

GROUPS = ["Trp53+/+", "Trp53-/-"]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("workbook")
parser.add_argument("image", nargs="?", default="which_line.png")
arguments = parser.parse_args()

try:
    table = read_table(arguments.workbook, GROUPS, sheet="Fig. 1f")
    groups = {name: table.read_numbers(name) for name in GROUPS}
except qqcover.InputError as error:
    parser.error(str(error))
for band, line in ("se", "quartile"), ("bootstrap", "robust"), ("calibrated", None):
    result = qqcover.check(groups, residual="raw", band=band, line=line)
    print(
        f"{band} band, {result.procedure.line} line {result.intercept:.3f} + {result.slope:.3f} z: "
        f"{result.outside} of {result.n} outside, p = {result.p_value:.3f}"
    )
result.compare("quartile", "robust", "se", "bootstrap", "calibrated").figure.savefig(
    arguments.image, dpi=160
)
print(f"Wrote {arguments.image}.")
