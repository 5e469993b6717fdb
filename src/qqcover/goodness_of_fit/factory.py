"""Creates a model, its Q-Q plot and its test procedure from the options and their defaults."""

from functools import lru_cache
from math import ceil

from qqcover.catalogue.bands import BANDS, BandEntry
from qqcover.catalogue.entry import resolve_name
from qqcover.catalogue.models import LINKS, MODELS
from qqcover.diagnostics.qq import QQPlot
from qqcover.distributions.axis import RANK_SUBSET_LINE
from qqcover.distributions.reference import as_reference
from qqcover.envelope.calibration import choose_pilot_count
from qqcover.envelope.lines.selection import choose_lines
from qqcover.errors import InputError
from qqcover.goodness_of_fit.long_sample import MAX_FULL_SAMPLE_SIZE
from qqcover.goodness_of_fit.procedure import BandRule, Procedure
from qqcover.models.model import Model
from qqcover.models.sample import SampleModel
from qqcover.numerics.levels import compute_alpha
from qqcover.options import Options
lazy from qqcover.models.autoregressive.model import add_serial_errors
lazy from qqcover.models.censored.model import add_censoring
lazy from qqcover.models.glm.distributional import add_parameter_formulas
lazy from qqcover.models.mixed import add_random_effects

MIN_SIMULATION_COUNT = 1000
LONG_SAMPLE_SIMULATION_COUNT = 6000  # A long sample's simulations cost the same at any n.
MIN_TAIL_COUNT = 10  # By default, this many simulations lie beyond the critical value.
MAX_INTERNED_SAMPLE_SIZE = 100_000


def create_model(
    options: Options, regression: bool = True, random: bool = False, has_event: bool = False
) -> Model:
    """Return the model of `options`: a sample unless `regression`, and mixed if `random`.

    `has_event` says that the design marks right-censored rows.
    """
    model: Model = MODELS[options.family].load() if regression else SampleModel()
    if options.link:
        model = model.with_link(LINKS[options.link].load())
    model = model.with_reference(as_reference(options.reference))
    if has_event or options.censoring_limits:
        if random:
            raise InputError("a model with `event` or `censoring_limits` takes no random effects.")
        for name in options.parameter_formulas:
            raise InputError(f"a model with `event` or `censoring_limits` takes no `{name}`.")
        model = add_censoring(model, options.censoring_limits)
    if modeled := tuple(options.parameter_formulas):
        model = add_parameter_formulas(model, modeled)
    if options.correlation:
        return add_serial_errors(model, random)
    return add_random_effects(model) if random else model


def create_qq_plot(model: Model, n: int, k: int, options: Options) -> QQPlot:
    """Return the Q-Q plot of `model` for `n` rows and `k` coefficients."""
    kinds = model.residual_kinds
    raw_residual = options.residual or next(iter(kinds))
    residual = resolve_name(f"{options.family} residual", raw_residual, kinds)
    is_only_diagnostic = options.aspects == ("shape",) or not BANDS[options.band].joint
    alone = is_only_diagnostic and model.discrete
    qq = QQPlot(model, n, k, residual, options.positions, options.half_normal, alone)
    if n > MAX_INTERNED_SAMPLE_SIZE or not model.can_refit_subset:
        return qq
    return _intern_qq_plot(qq)


@lru_cache(maxsize=256)
def _intern_qq_plot(qq: QQPlot) -> QQPlot:
    """Return the first plot that equals `qq`, so that equal plots share their cached axes."""
    return qq


def is_long(qq: QQPlot, options: Options) -> bool:
    """Return whether `qq` is tested at a subset of its ranks.

    Only the calibrated band with its default line is defined on a subset.
    """
    is_default_band = BANDS[options.band].joint and not options.line
    return isinstance(qq.model, SampleModel) and qq.n > MAX_FULL_SAMPLE_SIZE and is_default_band


def choose_simulation_count(qq: QQPlot, options: Options, needs_all_rows: bool = False) -> int:
    """Return the default number of simulations for `qq`, which takes up to about a second."""
    if qq.model.default_draws:
        return qq.model.default_draws
    if not qq.model.pivotal:  # Each simulation needs an iterative fit.
        return 2000 if qq.n * qq.k <= 20_000 else MIN_SIMULATION_COUNT
    if not qq.axes.fixed:  # Each simulation estimates the reference's shape.
        max_count = 5000
    elif isinstance(qq.model, SampleModel):
        max_count = 100_000
    else:
        max_count = 40_000
    if is_long(qq, options) and not needs_all_rows:
        return min(max_count, LONG_SAMPLE_SIMULATION_COUNT)
    cost = qq.n * (1 + qq.k / 2)
    return min(max(int(1e8 / cost), MIN_SIMULATION_COUNT), max_count)


def create_procedure(
    qq: QQPlot,
    options: Options,
    default_draws: int,
    user_band: BandRule | None = None,
    needs_all_rows: bool = False,
) -> Procedure:
    """Return the procedure that tests `qq` under `options`.

    `default_draws` applies if neither `options` nor the band sets a number of simulations.
    `user_band` replaces the band of `options`. With `needs_all_rows`, even a long sample is
    simulated whole.
    """
    band = BANDS[options.band]
    if user_band:
        band = BandEntry(lambda: user_band, "a user's band", simulated=bool(options.draws))

    min_draws = ceil(MIN_TAIL_COUNT / (1 - options.level))
    draws = 0
    if band.simulated:
        draws = options.draws or band.draws or max(default_draws, min_draws)
    pilot_draws = choose_pilot_count(draws)
    count_draws = max(draws or min(default_draws, 10_000), min_draws)
    if available_draws := qq.model.max_simulation_count:
        pilot_draws = min(pilot_draws, available_draws // 3)
        draws = min(draws, available_draws - pilot_draws if band.joint else available_draws // 2)
        count_draws = min(count_draws, available_draws - draws)
    if band.joint and 1 / (draws + 1) > compute_alpha(options.level):
        raise InputError(f"{draws} draws are too few for the level {options.level:g}.")

    aspects = options.aspects
    resolution = options.resolution
    if not band.joint:  # The classical bands are computed as they were published.
        aspects = ("shape",)
        resolution = resolution or 0.0
    line, base_line = choose_lines(qq.axes, band, options.line, qq.model.pivotal)
    long = is_long(qq, options) and not needs_all_rows
    if long and not qq.axes.is_fully_specified:
        line = RANK_SUBSET_LINE
        base_line = RANK_SUBSET_LINE
    return Procedure(
        qq=qq,
        band=band,
        rule=band.load(),
        level=options.level,
        line=line,
        base_line=base_line,
        draws=draws,
        pilot_draws=pilot_draws,
        count_draws=count_draws,
        aspects=aspects,
        resolution=resolution,
        long=long,
    )
