"""Draw the figures that the manual shows, from R's datasets and the study of bands."""

from pathlib import Path

import pandas as pd

import qqcover
from qqcover.report.plots.style import BLUE, GREY, create_panel_grid, save_figure

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "reference" / "data"
FIGURES = ROOT / "results" / "figures"

trees = pd.read_csv(DATA / "trees.csv")
qqcover.check(trees, "Volume ~ Girth + Height").save(FIGURES / "check.png")

figure, (ax,) = create_panel_grid(size=(4.8, 3.2))
rates = qqcover.run(ROOT / "configs" / "bands.yaml", out=ROOT / "results" / "bands").rates
sizes = rates.query("distribution == 'normal' and n == 40 and p == 1").set_index("band")["rate"]
sizes = sizes[["envelope", "bootstrap", "se", "ell", "beta", "calibrated", "ks"]][::-1]
bars = ax.barh(sizes.index, sizes, color=[BLUE if b == "calibrated" else GREY for b in sizes.index])
ax.bar_label(bars, [f"{size:.0%}" for size in sizes], padding=3)
ax.set_title('How often "95%" bands reject normal data', loc="left", fontsize=11)
ax.set(xlabel="Probability of any point outside, n = 40", xlim=(0, 0.8))
save_figure(figure, FIGURES / "sizes.png")

anscombe = pd.read_csv(DATA / "anscombe.csv")
qqcover.directions(anscombe["x1"], anscombe["y1"]).save(FIGURES / "directions.png")
