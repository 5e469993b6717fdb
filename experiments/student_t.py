"""Plot a regression with t(2.5) errors, which rejects the normal model but not the t model."""

from pathlib import Path

import pandas as pd

import qqcover
from qqcover.report.plots.style import create_panel_grid, save_figure

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "results" / "figures"

data = pd.read_csv(ROOT / "tests" / "reference" / "data" / "student_t.csv")
results = {
    "Normal errors, least squares": qqcover.check(data, "y_normal ~ x"),
    "t errors, least squares": qqcover.check(data, "y_t ~ x"),
    "t errors, t fit": qqcover.check(data, "y_t ~ x", family="student_t"),
}
figure, axes = create_panel_grid(1, 3, (4.4, 4.0))
for ax, (title, result) in zip(axes, results.items(), strict=True):
    print(f"{title}\n{result}\n")
    result.plot(ax)
    ax.set_title(f"{title}\n{ax.get_title('left')}", loc="left", fontsize=11)
save_figure(figure, FIGURES / "student_t.png")

posterior = results["t errors, t fit"].posterior(slope_variance=1000, precision_rate=0.5)
print(posterior)
posterior.save(FIGURES / "student_t_posterior.png")
