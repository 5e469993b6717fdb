import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from qqcover.checks.directions import directions
from qqcover.errors import InputError
from qqcover.report.plots.directions import FRAME_COUNT, DirectionsGeometry


def fit_directions(n=12, ratio=1, y_unit=1):
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    return directions(pd.Series(x, name=r"$\cost$"), y_unit * (2 * x + noise), ratio)


def test_residual_segments_end_on_line_in_named_direction():
    result = fit_directions()
    figure = result.plot()
    figure.draw_without_rendering()
    normals = ([1, 0], [0, 1], [1, result.orthogonal.slope])
    for ax, line, normal in zip(figure.axes[1:], result.lines.values(), normals, strict=True):
        points, projections = np.swapaxes(ax.collections[-1].get_segments(), 0, 1)
        np.testing.assert_allclose(points, np.column_stack([result.x, result.y]))
        np.testing.assert_allclose(
            projections[:, 1], line.intercept + line.slope * projections[:, 0]
        )
        pixels = ax.transData.transform
        products = (pixels(points) - pixels(projections)) @ (pixels(normal) - pixels([0, 0]))
        np.testing.assert_allclose(products, 0, atol=1e-6)


@pytest.mark.parametrize(("ratio", "y_unit"), [(1, 1), (4, 1), (1, -100)])
def test_sum_of_squares_is_minimal_at_fitted_line(ratio, y_unit):
    result = fit_directions(ratio=ratio, y_unit=y_unit)
    geometry = DirectionsGeometry(result)
    angles = np.linspace(-1.57, 1.57, 3141)
    for criterion, line in enumerate(result.lines.values()):
        best_angle = angles[geometry.sum_of_squares(criterion, angles).argmin()]
        assert best_angle == pytest.approx(geometry.compute_angle(line), abs=1e-3)


def test_save_thins_points_and_preserves_rc_params(tmp_path):
    settings = matplotlib.rcParams.copy()
    fit_directions(n=100_000).save(tmp_path / "many.svg")
    assert (tmp_path / "many.svg").stat().st_size < 500_000
    assert matplotlib.rcParams.copy() == settings


def test_legend_names_vertical_and_undefined_lines():
    legend = directions([0, 1, 0, 1], [0, 0, 1, 1]).plot().axes[0].get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    assert labels == ["y on x: slope 0", "x on y: vertical", "orthogonal: not defined"]


def test_save_gif_writes_every_frame(tmp_path):
    fit_directions().save(tmp_path / "turn.GIF")
    with Image.open(tmp_path / "turn.GIF") as gif:
        assert gif.n_frames == FRAME_COUNT


def test_save_rejects_unknown_format(tmp_path):
    with pytest.raises(InputError, match=r"\.pdf, \.gif"):
        fit_directions().save(tmp_path / "turn.mp4")
