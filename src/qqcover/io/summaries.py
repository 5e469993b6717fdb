"""Detect rows of means, totals and other statistics from their values.

A row is a summary if an observation would rarely be so close to a statistic of the rows above it.
That probability is large for small counts and tiny for precise measurements. It decreases with
each further column or row that matches, and with a label that names the statistic.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qqcover.io.grid import Floats, Integers, Mask

# Under 1 in 1,000 ordinary tables are rejected at this threshold: see experiments/false_stops.py.
MAX_PROBABILITY = 2e-3
# Each factor multiplies the probability. Those above 1 correct for multiple testing.
UNIQUE_LABEL_FACTOR = 1e-5  # a label names the statistic that the row holds
REPEATED_LABEL_FACTOR = 0.02  # the label recurs, as that of a group would
SUBSEQUENT_FACTOR = 4  # a summary after the first
LEADING_FACTOR = 30  # a summary above the data
MISMATCH_FACTOR = 50  # another column of the row holds no such statistic
MIN_FORMAT_FACTOR = 1e-3  # bounds the evidence from a number's digits alone
TAIL_ROW_COUNT = 8  # rows that are searched for every statistic, not only a mean or total
SAMPLE_SIZE = 200  # values from which the resolution of a column is estimated
MAX_CANDIDATE_COUNT, MAX_SUMMARY_COUNT = 12, 45
SUM = "(?:sub-?)?totals?|totaal|totale|sum|summe|somme|suma|gesamt(?:ergebnis)?"
MEAN = "mean|average|ave?g?|mittelwert|moyenne"


class SummaryStatistic(NamedTuple):
    pattern: str  # matches its names
    compute: Callable[[Floats], float]
    penalty: float  # multiplies the probability if no label names it


STATISTICS = [
    SummaryStatistic(f"{MEAN}|all", np.mean, 1),
    SummaryStatistic(f"{SUM}|all", np.sum, 1),
    SummaryStatistic(r"s\.?d|st\.? ?dev|std|deviation", lambda x: x.std(ddof=1), 10),
    SummaryStatistic(r"s\.?d|st\.? ?dev\.?p?|std|deviation", np.std, 30),
    SummaryStatistic(r"s\.?e\.?m?|error|stderr", lambda x: x.std(ddof=1) / len(x) ** 0.5, 10),
    SummaryStatistic(r"s\.?e\.?m?|error|stderr", lambda x: x.std() / len(x) ** 0.5, 30),
    SummaryStatistic("var|variance", lambda x: x.var(ddof=1), 30),
    SummaryStatistic("cv", lambda x: x.std(ddof=1) / x.mean(), 30),
    SummaryStatistic("cv", lambda x: 100 * x.std(ddof=1) / x.mean(), 30),
    SummaryStatistic("median", lambda x: np.median(x) if len(x) % 2 == 0 else math.nan, 30),
    # Observations often equal these, so they are no evidence without a label.
    SummaryStatistic("median", np.median, math.inf),
    SummaryStatistic("n|count", len, math.inf),
    SummaryStatistic("min|minimum", np.min, math.inf),
    SummaryStatistic("max|maximum", np.max, math.inf),
]
LABEL_TEMPLATE = r"(?i:(?:.*\W)?(?:{})(?:\W.*)?)"
STATISTIC_LABEL = LABEL_TEMPLATE.format("|".join(statistic.pattern for statistic in STATISTICS))


class SummaryEvidence(NamedTuple):
    values: Floats  # the column that is being read, with NaN where it has no number
    get_neighbors: Callable[[], Iterable[Floats]] = list  # other columns, most informative first
    labels: Mapping[int, str] = frozendict()  # by row, those that name a statistic
    # For each row that is separated, such as by an empty row, the probability of that separation.
    separation: Mapping[int, float] = frozendict()


@np.errstate(all="ignore")
def find_summaries(evidence: SummaryEvidence) -> list[int]:
    """Return the indices of the summary rows, below blocks of observations or above them all."""
    if summaries := _find_block_summaries(evidence):
        return summaries
    last = len(evidence.values) - 1
    flipped = SummaryEvidence(
        evidence.values[::-1],
        lambda: (column[::-1] for column in evidence.get_neighbors()),
        {last - i: label for i, label in evidence.labels.items()},
    )
    rows = np.flatnonzero(~np.isnan(flipped.values))
    ends = [end for end in _find_block_ends(flipped, rows, 0) if end >= len(rows) - 3]
    runs = [_score_run(flipped, rows, 0, end) for end in ends]
    probability, run = min((run for run in runs if rows[-1] in run[1]), default=(1, []))
    return sorted(last - i for i in run) if probability * LEADING_FACTOR < MAX_PROBABILITY else []


@np.errstate(all="ignore")
def find_computed_rows(evidence: SummaryEvidence) -> list[int]:
    """Return the trailing rows that have excess digits and are implausible as observations.

    Digits alone are no evidence, since later measurements may be rounded less. The rows must also
    be separated, differ in magnitude like a p-value, or be a single central value like an average.
    """
    rows = np.flatnonzero(~np.isnan(evidence.values))
    separated = np.searchsorted(rows, list(evidence.separation)[:MAX_CANDIDATE_COUNT]).tolist()
    for start in sorted(i for i in {*separated, *range(len(rows))[-3:]} if 3 <= i < len(rows)):
        block, tail = np.split(evidence.values[rows], [start])
        is_separated = rows[start] in evidence.separation
        is_extreme = (abs(tail) < abs(block).min() / 3) | (abs(tail) > 3 * abs(block).max())
        is_central = len(tail) == 1 and abs(tail[0] - block.mean()) < block.std() / 2
        is_varied = len(np.unique(block[:SAMPLE_SIZE])) >= (3 if is_separated else 5)
        is_implausible = is_separated or is_extreme.any() or is_central
        if is_varied and is_implausible and _has_excess_digits(tail[0], block):
            return rows[start:].tolist()
    return []


def _find_block_summaries(evidence: SummaryEvidence) -> list[int]:
    """Scan down the table, and select the most probable run of summaries below each block."""
    rows = np.flatnonzero(~np.isnan(evidence.values))
    chains = []
    for joint, start, chain in _rank_runs(evidence, rows, 0, [])[:3]:
        while len(chain) < MAX_SUMMARY_COUNT and (runs := _rank_runs(evidence, rows, start, chain)):
            probability, start, run = runs[0]
            joint *= min(1, SUBSEQUENT_FACTOR * probability)
            chain = chain + run
        # A label such as "average" names a group if rows that are no summaries also have it.
        scanned = rows[:start] if len(chain) >= MAX_SUMMARY_COUNT else rows
        others = scanned[np.isin(scanned, list(evidence.labels.keys() - chain))].tolist()
        if not {evidence.labels.get(i) for i in chain} & {evidence.labels[i] for i in others}:
            chains.append((joint, chain))
    probability, chain = min(chains, default=(1, []))
    return chain if probability < MAX_PROBABILITY else []


def _rank_runs(
    evidence: SummaryEvidence, rows: Integers, start: int, previous: list[int]
) -> list[tuple[float, int, list[int]]]:
    """Return (probability, next_start, rows) for each run after `start`, in ascending order."""
    runs = []
    for end in _find_block_ends(evidence, rows, start):
        probability, run = _score_run(evidence, rows, start, end, previous)
        # An unlabelled run in mid-table is corrected for all the rows where it could have been.
        is_expected = end + len(run) == len(rows) or (run and run[0] in evidence.labels)
        runs.append((probability * (1 if is_expected else 2 * len(rows)), end + len(run), run))
    return sorted(run for run in runs if run[0] < 1)


def _find_block_ends(evidence: SummaryEvidence, rows: Integers, start: int) -> set[int]:
    """Return where a block from `start` may end: at a label, a mean or a total, or in the tail."""
    values = evidence.values[rows[start:]]
    if len(values) < 3:
        return set()
    totals = np.cumsum(values)[1:-1]
    means = totals / np.arange(2, len(values))
    values = values[2:]
    exact = np.where(abs(values - totals) < abs(values - means), totals, means)
    count = MAX_CANDIDATE_COUNT
    closest = np.argpartition(abs(values - exact), min(count, len(values) - 1))[:count]
    tail = range(max(len(values) - TAIL_ROW_COUNT, 0), len(values))
    ends = {
        i
        for i in {*closest, *tail, *range(min(count, len(values)))}
        if _is_rounded(exact[i], values[i]) and (i < SAMPLE_SIZE or (values == values[i]).sum() < 3)
    }
    marked = np.flatnonzero(np.isin(rows[start + 2 :], [*evidence.labels, *evidence.separation]))
    ends |= {*marked[marked < SAMPLE_SIZE][:count], *marked[marked >= tail.start]}
    ends |= {i for i in tail if i < SAMPLE_SIZE or values[i] == i + 2}
    return {start + 2 + int(i) for i in ends}


def _score_run(
    evidence: SummaryEvidence, rows: Integers, start: int, end: int, previous: Sequence[int] = ()
) -> tuple[float, list[int]]:
    """Return the probability and the rows of the run of statistics that begins at `end`."""
    blocks = [np.arange(rows[start - 1] + 1 if start else 0, rows[end])]
    if start:  # a grand total may follow the last subtotal
        blocks.append(np.delete(np.arange(rows[end]), list(previous)))
    samples = [(block, _drop_nan(evidence.values[block])) for block in blocks]
    unused = [(block, s, s.compute(sample)) for block, sample in samples for s in STATISTICS]
    joint = 1.0
    run: list[int] = []
    for row in rows[end : end + TAIL_ROW_COUNT].tolist():
        matches = [
            (_score_row(evidence, block, row, statistic), i)
            for i, (block, statistic, exact) in enumerate(unused)
            if _is_rounded(exact, evidence.values[row])
        ]
        probability, index = min(matches, default=(math.inf, 0))
        if probability == math.inf or (probability >= 1 and row < rows[-TAIL_ROW_COUNT:][0]):
            break
        joint *= min(1, probability * (SUBSEQUENT_FACTOR if run else 1))
        run.append(row)
        del unused[index]
    return joint * (evidence.separation.get(run[0], 1) if run else 1), run


def _score_row(
    evidence: SummaryEvidence, block: Integers, row: int, statistic: SummaryStatistic
) -> float:
    """Return the probability that `row` matches `statistic` of `block` in so many columns."""
    label = evidence.labels.get(row, "")
    is_named = bool(label and re.fullmatch(LABEL_TEMPLATE.format(statistic.pattern), label))
    probability = _score_cell(evidence.values, block, row, statistic)
    if is_named:
        is_unique = list(evidence.labels.values()).count(label) == 1
        probability *= UNIQUE_LABEL_FACTOR if is_unique else REPEATED_LABEL_FACTOR
    elif statistic.penalty == math.inf or len(_drop_nan(evidence.values[block])) < 3:
        return max(probability, 1)
    if probability == math.inf:
        return probability
    # One row may hold the totals of some columns and the means of others.
    allowed = STATISTICS[:2] if statistic.penalty == 1 else [statistic]
    matched = [evidence.values[block]]
    for column in evidence.get_neighbors():
        if np.isnan(column[row]) or len(_drop_nan(column[block])) < 2:
            continue
        factor = min(_score_cell(column, block, row, candidate) for candidate in allowed)
        if factor == math.inf:
            probability *= 1 if is_named else MISMATCH_FACTOR
            break
        probability *= min(1, factor / min(_compute_alienation(column[block], x) for x in matched))
        matched.append(column[block])
        if len(matched) > MAX_CANDIDATE_COUNT:
            break
    return probability * (1 if is_named else statistic.penalty)


def _compute_alienation(x: Floats, y: Floats) -> float:
    """Return sqrt(1 - r²). A column that repeats another in other units adds no evidence."""
    is_complete = ~np.isnan(x + y)
    r = np.corrcoef(x[is_complete], y[is_complete])[0, 1] if is_complete.sum() > 2 else 0
    return max(1 - np.nan_to_num(r) ** 2, 1e-30) ** 0.5


def _score_cell(column: Floats, rows: Integers, row: int, statistic: SummaryStatistic) -> float:
    """Return the probability of an observation as close to `statistic`, or inf if not close."""
    block = _drop_nan(column[rows])
    value = column[row]
    exact = float(statistic.compute(block))
    if not _is_rounded(exact, value):
        return math.inf
    sample = block[:SAMPLE_SIZE]
    error = abs(value - exact)
    step = _compute_step(sample)
    # Rounding never removes much of a number, except in a mean as coarse as the data.
    if error > max(0.5001 * step if statistic.penalty == 1 else 0, 0.05 * abs(exact)):
        return math.inf
    joint_step = _compute_step(sample, value)
    is_on_grid = joint_step > 0.9 * step
    # In a column with ties, the probability is the empirical frequency.
    others = _drop_nan(np.delete(column[: SAMPLE_SIZE + 1], min(row, SAMPLE_SIZE)))
    unequal = others[others != value]
    has_ties = len(np.unique(unequal)) < len(unequal) or (value in others and len(unequal) < 3)
    if has_ties and (value in others or is_on_grid) and value <= 2 * block.max():
        return 1 - len(unequal) / (len(others) + 1)
    if error > step and value == 10 ** np.log10(value).round():  # the 1 or 100 of a control
        return 1.0
    if np.allclose(abs(sample - value), abs(sample[0] - value), rtol=1e-9, atol=0):
        return 1.0  # a constant column, or the center point of a two-level design

    # Multiply the width of the acceptance interval by a Cauchy-tailed density.
    if latent_step := _compute_latent_step(sample, value):
        is_on_grid = True
        joint_step = latent_step
    # One mean in n falls on the grid, but every total does.
    is_mean_like = is_on_grid and statistic.compute is not np.sum
    min_width = joint_step / len(block) if is_mean_like else joint_step
    is_as_round = (sample == sample.round(_count_decimals(value))) | _is_fraction(sample, 1e-9)
    max_width = max(joint_step, 2 * error * max(is_as_round.mean(), MIN_FORMAT_FACTOR))
    width = np.clip(2 * error, min_width, max_width)
    sd = block.std(ddof=1)
    if not is_on_grid and step > max(1e-6 * sd, 20 * error):
        # Any few values share some step by coincidence, but each integer is evidence of a grid.
        count = len(np.unique(sample)) - 1.5 if (sample % 1).any() else np.count_nonzero(sample)
        width *= max((joint_step / step) ** count, MIN_FORMAT_FACTOR)
    density = 0.45 / sd / (1 + ((value - block.mean()) / sd) ** 2)
    return float(np.clip(density * width, 1 / len(block) ** 2 if value in block else 0, 1))


def _compute_step(block: Floats, *extra: float) -> float:
    """Return the greatest common divisor of the differences: 1 for counts, 0.01 for 2.37."""
    points = np.unique(block)
    gaps = np.abs(np.append(points, [*extra, 0] if len(points) < 4 else extra) - points[0])
    tolerance = 1e-9 * gaps.max()
    step = 0.0
    for gap in gaps[gaps > tolerance].tolist():
        remainder = gap
        while remainder > tolerance:  # Euclid's algorithm
            step, remainder = remainder, abs(math.remainder(step, remainder))
        step = gap / round(gap / step)  # prevents the accumulation of rounding errors
    return step or 1.0


def _compute_latent_step(block: Floats, value: float) -> float:
    """Return the step before rounding, such as 2.54 for whole inches in centimetres, or 0."""
    decimal_count = max(map(_count_decimals, block))
    unit = 10.0**-decimal_count
    values = np.append(block, value)
    steps = np.ptp(values) / np.arange(1, 100)
    multiples = (values - values.min())[:, None] / steps
    # A step close to the unit would fit any values.
    fits = (abs(multiples - multiples.round()) * steps <= unit).all(axis=0) & (steps > 25 * unit)
    return steps[fits].max(initial=0) if _count_decimals(value) <= decimal_count else 0


def _is_fraction(values: Floats, tolerance: float) -> Mask:
    """Return which `values` are fractions with a small denominator, such as 7/13."""
    denominators = np.arange(1, 31)
    numerators = values[:, None] * denominators
    return (abs(numerators - numerators.round()) / denominators).min(axis=1) <= tolerance


def _has_excess_digits(value: float, block: Floats) -> bool:
    """Return whether `value` has three more digits than `block` and is no simple fraction."""
    decimal_count = max(map(_count_decimals, block[:SAMPLE_SIZE]))
    ratio = 10.0 ** (_count_decimals(value) - decimal_count)
    return bool(
        ratio * min(1, abs(value) / abs(block[:SAMPLE_SIZE]).max()) > 300
        and not _is_fraction(np.array([value * 10.0**decimal_count]), 0.51 / ratio)[0]
        and np.allclose(block, block.round(decimal_count), rtol=1e-12, atol=0)
    )


def _drop_nan(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _count_decimals(value: float) -> int:
    digits = np.format_float_positional(value, 13, fractional=False, trim="-")
    return min(len(digits.partition(".")[2]), 100)


def _is_rounded(exact: float, value: float) -> bool:
    error = abs(value - exact) - 1e-9 * abs(exact)
    return error <= 0.5 and error <= 0.5 * 10.0 ** -_count_decimals(value)
