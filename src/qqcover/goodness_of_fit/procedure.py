"""The goodness-of-fit test of one response.

    response -> observation process -> fit -> diagnostics -> global envelope test -> result

Observed and simulated responses take the same path, so the test accounts for the observation
process and for every estimate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qqcover.catalogue.bands import OBSERVATION_PROCESSES, BandEntry
from qqcover.catalogue.lines import LINES
from qqcover.dataset import Dataset, DatasetMetadata, Design
from qqcover.diagnostics.diagnostic import Diagnostic, DiagnosticContext
from qqcover.diagnostics.qq import QQPlot, sort_ordinates
from qqcover.diagnostics.selection import create_diagnostics
from qqcover.distributions.axis import AxisRule, ReferenceQuantiles
from qqcover.envelope.calibration import GlobalEnvelopeTest
from qqcover.envelope.count import ExceedanceCountTest
from qqcover.envelope.limits import Limits
from qqcover.envelope.lines.line import LineEstimator
from qqcover.envelope.null import NullSampler, SimulatedBatch, SimulationStats
from qqcover.errors import DegenerateDataError
from qqcover.goodness_of_fit.long_sample import (
    interpolate_limits,
    select_tested_ranks,
    simulate_order_statistics,
)
from qqcover.goodness_of_fit.result import DiagnosticResult, GoodnessOfFitResult
from qqcover.models.model import Fit, Model
from qqcover.models.observation import EXACT, FittedBatch, ObservationProcess, ObservedQQPlot
from qqcover.numerics.kernel import Array, Integers
from qqcover.numerics.levels import compute_alpha
from qqcover.numerics.seeds import create_rng
from qqcover.numerics.sorting import sort_rows
lazy from qqcover.goodness_of_fit.copula import GaussianCopula

BandRule = Callable[[NullSampler, float], Limits]
type EnvelopeTest = GlobalEnvelopeTest | ExceedanceCountTest

RANDOMIZATION_COUNT = 100  # The observed residuals are redrawn this often to assess the decision.
ZERO_SLOPE_CAUSES = {
    "quartile": "the quartiles coincide, so the quartile line is flat and a band has no width",
    "median_sn": "most values are tied, so Sn is 0 and a band has no width",
    "median_qn": "many values are tied, so Qn is 0 and a band has no width",
}


@dataclass(frozen=True)
class Procedure:
    """The settings of a test, which `create_procedure` resolves from the options."""

    qq: QQPlot
    band: BandEntry
    rule: BandRule
    level: float
    line: str  # The plotted reference line; a key of LINES.
    base_line: str  # The line by which the band is standardized; a key of LINES.
    draws: int  # 0 for a band that is not simulated.
    pilot_draws: int
    count_draws: int  # The simulations for the p-value of a classical band.
    aspects: tuple[str, ...] | None  # None selects all that apply.
    resolution: float | None  # None infers it.
    long: bool  # Whether a sample is tested at a subset of its ranks.
    # The design's columns, "cluster" or "time", whose dependence is simulated instead of tested.
    declared_dependence: tuple[str, ...] = ()

    @property
    def model(self) -> Model:
        """The model that is tested."""
        return self.qq.model

    @property
    def base_rule(self) -> LineEstimator:
        """The estimator of `base_line`."""
        return LINES[self.base_line].load()

    @cached_property
    def ranks(self) -> Integers | None:
        """The zero-based ranks at which a long sample is tested, or None for all."""
        return select_tested_ranks(self.qq.n) if self.long else None

    @cached_property
    def _tested_axes(self) -> AxisRule:
        """The Q-Q plot's axis rule at `ranks`."""
        return self.qq.axes if self.ranks is None else self.qq.axes.select_ranks(self.ranks)

    def run_test(
        self,
        design: Design,
        y: Array,
        rng: np.random.Generator,
        stats: SimulationStats | None = None,
        cache: dict[Any, Any] | None = None,
        metadata: DatasetMetadata | None = None,
    ) -> GoodnessOfFitResult:
        """Test the response `y`, of shape (n,), or raise DegenerateDataError.

        Exact datasets with the same null distribution can share its simulations through `cache`.
        `metadata` holds the labels by which diagnostics name rows.
        """
        dataset = Dataset(design, np.array(y, float)[None])
        # Randomized residuals are seeded by the data, so that no seed can change them.
        residual_rng = rng
        if self.qq.is_randomized:
            residual_rng = create_rng("residuals", dataset.response.tobytes())
        raw_data = EXACT.fit_recorded(self.model, dataset, self.qq, residual_rng)
        if np.isnan(raw_data.residuals).any():
            raise DegenerateDataError(f"{self.model.title} cannot be fitted to these data.")
        process = self._infer_process(raw_data)
        data = raw_data
        if process is not EXACT:
            data = process.fit_recorded(self.model, dataset, self.qq, rng)

        x = sort_ordinates(data)[0]
        tested_x = x if self.ranks is None else x[self.ranks]
        axis = _fit_axis(self._tested_axes, tested_x, data.fit)
        location, scale = self.fit_line(tested_x, axis, self.base_line)
        context = DiagnosticContext(
            data=data,
            raw_data=raw_data,
            process=process,
            axis=axis,
            line=self.base_rule,
            ranks=self.ranks,
            is_global=self.band.joint,
            is_shape_only=self.qq.alone,
            metadata=metadata or dataset.metadata,
        )
        diagnostics = create_diagnostics(context, self.aspects, self.declared_dependence)
        curves = [diagnostic.compute_statistic(data) for diagnostic in diagnostics]

        if cache is None or process is not EXACT:
            cache = {}
        key = tuple(type(diagnostic) for diagnostic in diagnostics)
        if key not in cache:
            stats = stats or SimulationStats()
            cache[key] = self._create_test(context, diagnostics, tested_x, rng, stats), stats
        test, test_stats = cache[key]
        p_values, evidence, limits = test.run(curves, self.level)
        results = [
            DiagnosticResult(
                diagnostic=diagnostic,
                data=data,
                curve=curves[i][0],
                limits=limits[i],
                transform=test.transforms[i],
                p_value=float(p_values[i]),
                evidence=evidence[i],
            )
            for i, diagnostic in enumerate(diagnostics)
        ]

        lower, upper = (location + scale * limit for limit in limits[0])
        if self.ranks is not None:
            axis = _fit_axis(self.qq.axes, x, data.fit)
            lower, upper = interpolate_limits(x, axis.quantiles, self.ranks, lower, upper)
        alpha = compute_alpha(self.level)
        result = GoodnessOfFitResult(
            raw_data, axis, x, x, lower, upper, results, alpha, process, test_stats
        )
        if self.qq.is_randomized:
            disagreement = self._compute_randomization_disagreement(result, test, residual_rng)
            result = replace(result, other_verdicts=disagreement)
        if data.ordinates is not None:  # The plot displays the residuals of the given values.
            result = result.rescale_band(np.sort(raw_data.residuals[0]))
            result = replace(result, axis=_fit_axis(self.qq.axes, x, raw_data.fit))
        is_impossible = self.model.find_out_of_support(dataset.response, process.step)
        return result if is_impossible is None else result.reject_out_of_support(is_impossible[0])

    def create_null_sampler(
        self,
        axis: ReferenceQuantiles,
        design: Design,
        fit: Fit,
        rng: np.random.Generator,
        stats: SimulationStats | None = None,
        copies: int = 1,
        y: Array | None = None,
    ) -> NullSampler:
        """Return a sampler of the Q-Q plots of exact responses, for `copies` bands at once.

        `y`, of shape (1, n), is the fitted response, or None if many datasets share the sampler.
        """
        model = self.model.with_axis(axis)
        simulator = self._create_simulator(model, axis, design, y, fit, EXACT, ())
        sampler = self._create_sampler(axis, simulator, rng, stats or SimulationStats())
        return replace(sampler, copies=copies)

    def fit_line(self, x: Array, axis: ReferenceQuantiles, name: str) -> tuple[float, float]:
        """Return the intercept and slope of the line `name` through the sorted `x`, shape (n,)."""
        (intercept,), (slope,) = LINES[name].load()(x[None].copy(), axis)
        # Residuals that are mathematically tied can differ in their last digits.
        min_slope = 1e-12 * (x[-1] - x[0]) if self.qq.k or name == "robust" else 0
        if not (min_slope < slope < np.inf and np.isfinite(intercept)):
            default_cause = f"the {name} line has no usable slope: it is {slope:g}"
            raise DegenerateDataError(
                f"{ZERO_SLOPE_CAUSES.get(name, default_cause)}. "
                "Choose another line, or a count family for counts."
            )
        return float(intercept), float(slope)

    def _infer_process(self, raw_data: FittedBatch) -> ObservationProcess:
        """Return the catalogue's first observation process that `raw_data` shows, or EXACT."""
        for entry in OBSERVATION_PROCESSES.values():
            if process := entry.load().infer(raw_data, self.resolution):
                return process
        return EXACT

    def _create_test(
        self,
        context: DiagnosticContext,
        diagnostics: Sequence[Diagnostic],
        tested_x: Array,
        rng: np.random.Generator,
        stats: SimulationStats,
    ) -> EnvelopeTest:
        """Simulate the null distribution of `diagnostics`. `tested_x` are the Q-Q ordinates."""
        data = context.data
        axis = context.axis
        process = context.process
        fit_line = partial(self.fit_line, tested_x, axis, self._tested_axes.fit_line)
        plot = ObservedQQPlot(axis, fit_line, self.qq.axes.is_fully_specified)
        model, fit = process.estimate_latent_model(context.raw_data.y, data, plot)
        simulator: Callable[[np.random.Generator, int], SimulatedBatch]
        if self.long:
            simulator = partial(self._simulate_long_samples, model, axis, process)
        else:
            simulator = self._create_simulator(
                model, axis, data.design, data.y, fit, process, diagnostics[1:], data
            )
        null = self._create_sampler(axis, simulator, rng, stats)
        if self.band.joint:
            return GlobalEnvelopeTest(null, diagnostics, self.pilot_draws)
        return ExceedanceCountTest(null, self.rule(null, self.level), self.count_draws)

    def _create_sampler(
        self,
        axis: ReferenceQuantiles,
        simulator: Callable[[np.random.Generator, int], SimulatedBatch],
        rng: np.random.Generator,
        stats: SimulationStats,
    ) -> NullSampler:
        """Return a sampler that standardizes the batches of `simulator` by `base_line`."""
        batch_size = self.model.max_batch_size
        return NullSampler(
            axis, simulator, self.base_rule, rng, self.draws, stats, max_batch_size=batch_size
        )

    def _create_simulator(
        self,
        model: Model,
        axis: ReferenceQuantiles,
        design: Design,
        observed_y: Array | None,
        fit: Fit,
        process: ObservationProcess,
        diagnostics: Sequence[Diagnostic],
        data: FittedBatch | None = None,
    ) -> Callable[[np.random.Generator, int], SimulatedBatch]:
        """Return a function that simulates sorted residuals, and the curves of `diagnostics`.

        Any declared dependence is estimated from the observed `data`.
        """
        is_global = self.band.joint
        source_fit = fit
        if is_global and observed_y is not None:
            source_fit = model.get_bias_corrected_fit(Dataset(design, observed_y), fit)
        is_sorted = model.simulates_sorted and process is EXACT and not diagnostics
        simulate_responses = partial(model.simulate_responses, design, source_fit)
        if self.declared_dependence and data:
            copula = GaussianCopula.fit(data, simulate_responses)
            simulate_responses = partial(copula.simulate_responses, simulate_responses)

        def simulate(rng: np.random.Generator, draws: int) -> SimulatedBatch:
            y = simulate_responses(rng, draws)
            if model.simulates_sorted and diagnostics:  # These may depend on the row order.
                y = rng.permuted(y, axis=1)
            batch = process.fit_recorded(model, Dataset(design, y), self.qq, rng, source_fit)
            curves = [diagnostic.compute_statistic(batch) for diagnostic in diagnostics]
            x = batch.residuals if batch.ordinates is None else batch.ordinates
            parameters = batch.fit.parameters
            mask = model.select_conditional_replicates(fit, batch.fit) if is_global else None
            if mask is not None:
                x = x[mask]
                curves = [curve[mask] for curve in curves]
                parameters = {name: values[mask] for name, values in parameters.items()}
            x = x if is_sorted else sort_rows(x)
            return SimulatedBatch(
                self.qq.axes.group_by_axis(x, parameters, axis, is_global), curves
            )

        return simulate

    def _simulate_long_samples(
        self,
        model: Any,
        axis: ReferenceQuantiles,
        process: ObservationProcess,
        rng: np.random.Generator,
        draws: int,
    ) -> SimulatedBatch:
        """Simulate the residuals of `draws` samples from the SampleModel `model`, at `ranks`."""
        assert self.ranks is not None
        y = simulate_order_statistics(model, self.ranks, process, rng, draws)
        dataset = Dataset(Design.from_sample_size(len(self.ranks)), y)
        x = np.asfortranarray(model.compute_residuals(self.qq.residual, dataset, None, rng))
        return SimulatedBatch(self._tested_axes.group_by_axis(x, {}, axis, only_near=True))

    def _compute_randomization_disagreement(
        self, result: GoodnessOfFitResult, test: EnvelopeTest, rng: np.random.Generator
    ) -> float:
        """Return the fraction of redrawn residuals for which `test` contradicts `result`."""
        data = result.data
        is_rejected = result.p_value <= result.alpha
        disagreement_count = 0
        for _ in range(RANDOMIZATION_COUNT):
            residuals = self.qq.compute_residuals(data.dataset, data.fit, rng)
            redrawn = replace(data, residuals=residuals)
            curves = [item.diagnostic.compute_statistic(redrawn) for item in result.results]
            p_value = test.run(curves, self.level).p_values.min()
            disagreement_count += (p_value <= result.alpha) != is_rejected
        return disagreement_count / RANDOMIZATION_COUNT


def _fit_axis(rule: AxisRule, x: Array, fit: Fit) -> ReferenceQuantiles:
    """Return the axis that `rule` gives to one dataset's sorted `x`, of shape (n,), and `fit`."""
    (group,) = rule.group_by_axis(x[None], fit.parameters)
    return group.axis
