import numpy as np
import pytest
from matplotlib.colors import same_color

from qqcover import check_each
from qqcover.diagnostics.diagnostic import DiagnosticPanel
from qqcover.report.plots import style
from qqcover.report.plots.aspects import draw_model
from qqcover.report.plots.qq import draw_overlay
from qqcover.report.plots.qq_data import QQPlotData

X = np.linspace(-2, 2, 9)


def create_qq_data(observed=X, width=1.0):
    return QQPlotData(X, observed, X - width, X + width, 0, 1, str, "", "band", "line", "z", "y")


def create_smooth_panel(aspect, name, height):
    return DiagnosticPanel(
        aspect, "smooth", name, "y", X, height * X, X * 0 - 1, X * 0 + 1, rows=(X, X)
    )


def create_group_panel(values):
    ones = np.ones(len(values))
    labels = tuple(f"$g{i}" for i in range(len(values)))
    return DiagnosticPanel(
        "spread", "groups", "g", "sd", ones.cumsum() - 1, values, ones / 2, 2 * ones, labels=labels
    )


def count_marked_points(ax):
    return sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() == "D")


@pytest.mark.parametrize("outside_indices", [[], [7], [0, 3, 5, 8, 11, 12, 15, 18, 19]])
def test_draw_model_shows_every_panel_with_points_outside(outside_indices):
    panels = [
        create_smooth_panel("trend", f"x{j}", 0.6 if j in outside_indices else 0.01 * j)
        for j in range(20)
    ]
    figure = draw_model(
        "A model", create_qq_data(), [*panels, create_smooth_panel("spread", "x0", 0)]
    )
    assert [ax.get_xlabel() for ax in figure.axes if count_marked_points(ax)] == [
        f"x{j}" for j in outside_indices
    ]
    assert {ax.get_title("left") for ax in figure.axes} == {
        "Shape",
        "Nonlinearity",
        "Heteroscedasticity",
    }
    assert f"{22 - len(figure.axes)} more panels" in figure.texts[-1].get_text()


@pytest.mark.parametrize("count", [2, 7, 5000])
def test_group_panel_marks_and_labels_outside_group(count, tmp_path):
    figure = draw_model(
        "A model", None, [create_group_panel(np.where(np.arange(count) == 1, 1e6, 1.0))]
    )
    style.save_figure(figure, tmp_path / "plot.svg")
    (ax,) = figure.axes
    assert count_marked_points(ax) == 1
    assert r"\$g1" in [text.get_text() for text in [*ax.texts, *ax.get_xticklabels()]]


def test_legend_mentions_curve_only_with_smooth_panel():
    for panel, expected in (
        (create_smooth_panel("trend", "x", 0), True),
        (create_group_panel(np.ones(3)), False),
    ):
        (legend,) = draw_model("A model", create_qq_data(), [panel]).legends
        assert any("curve" in text.get_text() for text in legend.texts) == expected


def test_grouped_plot_titles_give_shape_p_value():
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    checks = check_each({"x": x, "y": y}, "y ~ x", by=["a", "b"] * 20, draws=200)
    for ax, group_check in zip(checks.plot().axes, checks.values(), strict=True):
        p = group_check.aspects.set_index("aspect").loc["shape", "p_value"]
        assert ax.get_title("left").endswith(f"shape p = {p:.3g}")


def test_draw_model_without_band_marks_nothing():
    panels = [create_smooth_panel("trend", "x", 3), create_group_panel(np.array([1, 9.0]))]
    figure = draw_model(
        "A model", create_qq_data(3 * X), panels, band=False, p_values={"trend": 0.001}
    )
    assert not figure.legends
    assert [len(ax.collections) for ax in figure.axes] == [1, 0, 0]  # the Q-Q plot's points
    assert not any(map(count_marked_points, figure.axes))
    assert not any(
        same_color(t.get_color(), style.VERMILION) for ax in figure.axes for t in ax.texts
    )


def test_pdf_embeds_truetype_fonts(tmp_path):
    draw_model("A model", create_qq_data(), []).savefig(tmp_path / "plot.pdf")
    content = (tmp_path / "plot.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_overlay_shares_panel_for_identical_points():
    figure = draw_overlay(
        {"a": create_qq_data(2 * X), "b": create_qq_data(2 * X, 3), "c": create_qq_data()},
        "A dataset",
    )
    legends = [[text.get_text() for text in ax.get_legend().get_texts()] for ax in figure.axes]
    assert legends == [["a: 4 outside", "b: 0 outside", "line"], ["c: 0 outside", "line"]]
