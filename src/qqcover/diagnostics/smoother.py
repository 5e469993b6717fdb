"""The base of the diagnostics that regress a function of the residuals on powers of a covariate.

Each orthogonal polynomial gives a score test. A panel draws the one that departs most, in a band
that it leaves exactly when that test rejects.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticPanel
from qqcover.models.observation import FittedBatch
from qqcover.numerics.kernel import Array, summing_kernel

GRID_SIZE = 41  # The number of covariate values at which a curve is drawn.
# Keeps a band open where its polynomial crosses 0, as a fraction of the largest square.
MIN_BAND_WIDTH_FRACTION = 0.25
MAX_BIN_COUNT = 40


class PolynomialDiagnostic(Diagnostic):
    """Its curve has one coefficient for each selected pair of a covariate and a degree."""

    y_name: ClassVar[str]
    # The relative distance of the limits for each degree from 0. A 0 omits that degree.
    limit_multipliers: ClassVar[Sequence[float]]

    def __init__(self, covariates: dict[str, Array], weights: Array) -> None:
        self.covariates = covariates
        degree_count = len(self.limit_multipliers)
        # Single precision suffices for a score, and halves the memory and the time.
        basis = np.zeros((len(covariates), degree_count, len(weights)), np.float32)
        grid_basis = np.zeros((len(covariates), degree_count, GRID_SIZE))
        for index, x in enumerate(covariates.values()):
            _fill_polynomials(np.array(x, float), weights, basis[index], grid_basis[index])
        self.basis = basis.reshape(-1, len(weights))
        self.grid_basis = grid_basis.reshape(-1, GRID_SIZE)
        self.covariate_indices, self.degrees = np.divmod(np.arange(len(self.basis)), degree_count)
        is_tested = np.take(self.limit_multipliers, self.degrees) > 0
        self.select_points(self.grid_basis.any(axis=1) & is_tested)

    def select_points(self, mask: NDArray[np.bool_]) -> None:
        """Keep only the points of the curve where `mask` is true."""
        self.basis = self.basis[mask]
        self.grid_basis = self.grid_basis[mask]
        self.covariate_indices = self.covariate_indices[mask]
        self.degrees = self.degrees[mask]

    def inflate_variance(self, variance: Array) -> Array:
        """Return `variance` scaled by the squared limit multiplier of each point's degree."""
        return variance * np.take(self.limit_multipliers, self.degrees) ** 2

    @abstractmethod
    def compute_plot_values(self, data: FittedBatch, curve: Array) -> tuple[Array, float, Array]:
        """Return each row's ordinate, the baseline, and the scale of each point of `curve`."""

    def compute_grid_scales(self, x: Array, grid: Array) -> Array:
        """Return the ordinates' units per unit of a polynomial, at `grid` along `x`."""
        return np.ones(len(grid))

    def get_covariate(self, point: int) -> tuple[str, Array]:
        """Return the name and values of the covariate at the index `point` of the curve."""
        name = list(self.covariates)[self.covariate_indices[point]]
        return name, self.covariates[name]

    def create_panels(
        self, data: FittedBatch, curve: Array, lower: Array, upper: Array
    ) -> list[DiagnosticPanel]:
        """Return one panel for each covariate, with its most extreme polynomial."""
        ordinates, baseline, scales = self.compute_plot_values(data, curve)
        midpoints = (upper + lower) / 2
        half_widths = (upper - lower) / 2
        distances = np.abs(curve - midpoints) / half_widths
        panels = []
        for covariate_index in np.unique(self.covariate_indices):
            points = np.flatnonzero(self.covariate_indices == covariate_index)
            point = points[distances[points].argmax()]
            name, x = self.get_covariate(point)
            grid = np.linspace(x.min(), x.max(), GRID_SIZE)
            polynomial = scales[point] * self.grid_basis[point] * self.compute_grid_scales(x, grid)
            margin = half_widths[point] * compute_band_margin(polynomial)
            center = baseline + midpoints[point] * polynomial
            panel = DiagnosticPanel(
                aspect=self.aspect,
                kind="smooth",
                x_name=name,
                y_name=format_y_name(data, self.y_name),
                x=grid,
                values=baseline + curve[point] * polynomial,
                lower=center - margin,
                upper=center + margin,
                rows=bin_binary_rows(data, x, ordinates),
            )
            panels.append(panel)
        return panels


def compute_band_margin(curve: Array) -> Array:
    """Return the half width of a band that a multiple of `curve` leaves exactly if it exceeds 1."""
    squares = curve**2 + MIN_BAND_WIDTH_FRACTION * (curve**2).max()
    return np.sqrt(squares / (1 + MIN_BAND_WIDTH_FRACTION))


def bin_binary_rows(data: FittedBatch, x: Array, y: Array) -> tuple[Array, Array]:
    """Return `x` and `y`, or their means in bins of `x` if `data` has a 0/1 response."""
    if not _is_binary(data):
        return x, y
    edges = np.quantile(x, np.linspace(0, 1, min(int(len(x) ** 0.5), MAX_BIN_COUNT) + 1)[1:-1])
    _, bins, sizes = np.unique(np.searchsorted(edges, x), return_inverse=True, return_counts=True)
    return np.bincount(bins, x) / sizes, np.bincount(bins, y) / sizes


def format_y_name(data: FittedBatch, name: str) -> str:
    """Return the label of the ordinates `name` after `bin_binary_rows` for `data`."""
    return f"{name}, binned" if _is_binary(data) else name


def _is_binary(data: FittedBatch) -> bool:
    return data.model.discrete and data.model.is_binary(data.design)


@summing_kernel
def _fill_polynomials(
    x: Array, weights: Array, basis: NDArray[np.float32], grid_basis: Array
) -> None:
    """Fill `basis` and `grid_basis` with the polynomials in `x` orthonormal under `weights`.

    This is Stieltjes's recurrence, and it overwrites `x`. A degree stays 0 if `x` has too few
    distinct values for it.
    """
    n = len(x)
    minimum = x[0]
    maximum = x[0]
    for i in range(n):
        minimum = min(minimum, x[i])
        maximum = max(maximum, x[i])
    for i in range(n):
        x[i] = (x[i] - minimum) / (maximum - minimum)
    current = np.ones(n)
    previous = np.zeros(n)
    grid_current = np.ones(GRID_SIZE)
    grid_previous = np.zeros(GRID_SIZE)
    for degree in range(len(basis)):
        squares = 0.0
        moment = 0.0
        for i in range(n):
            squares += weights[i] * current[i] * current[i]
            moment += weights[i] * current[i] * current[i] * x[i]
        if squares < 1e-14:
            return
        norm = np.sqrt(squares)
        center = moment / squares
        for i in range(n):
            value = current[i] / norm
            basis[degree, i] = value
            current[i] = (x[i] - center) * value - norm * previous[i]
            previous[i] = value
        for i in range(GRID_SIZE):
            value = grid_current[i] / norm
            grid_basis[degree, i] = value
            grid_current[i] = (i / (GRID_SIZE - 1) - center) * value - norm * grid_previous[i]
            grid_previous[i] = value
