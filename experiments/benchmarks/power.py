"""A benchmark of a power curve for sleepstudy, against a loop over lmerTest. Times are CPU times.

Each side tests 1,000 datasets at each size. qqcover tests as many again, to measure the size of the
test. The loop runs a few datasets at each size, and is scaled.
"""

import subprocess
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO

import pandas as pd

import qqcover
from benchmarks.mixed import measure_cpu_time
from benchmarks.timing import BenchmarkRow, run_command

FORMULA = "Reaction ~ Days + (Days | Subject)"
SUBJECT_COUNTS = 6, 10, 14, 18, 24, 30, 40, 50
EFFECT = 4
REPLICATES = 1000
PEER_REPLICATES = 10
EXPORT = "write.csv(lme4::sleepstudy, row.names = FALSE)"
LOOP = f"""
suppressMessages(library(lmerTest)); pilot <- lmer({FORMULA}, sleepstudy); set.seed(1)
parameters <- list(beta = replace(fixef(pilot), "Days", {EFFECT}), theta = getME(pilot, "theta"),
                   sigma = sigma(pilot))
work <- function(count) {{
  d <- expand.grid(Days = 0:9, Subject = factor(seq_len(count)))
  ys <- simulate(~ Days + (Days | Subject), {PEER_REPLICATES}, newdata = d, newparams = parameters)
  for (y in ys) {{ d$Reaction <- y; coef(summary(lmer({FORMULA}, d)))["Days", "Pr(>|t|)"] }}
}}
run <- function(counts) suppressMessages(suppressWarnings(for (count in counts) work(count)))
run(6); cat(system.time(run(c{SUBJECT_COUNTS}))[[1]])
"""


def benchmark_power_curve(options: Namespace) -> Iterator[BenchmarkRow]:
    with suppress(OSError, subprocess.CalledProcessError):  # The data come from lme4.
        data = pd.read_csv(StringIO(run_command(options.rscript, "-e", EXPORT)))
        result = qqcover.check(data, FORMULA, draws=200)
        groups = {"Subject": SUBJECT_COUNTS}
        qqcover_time = measure_cpu_time(
            lambda: result.simulate_power("Days", EFFECT, groups=groups, replicates=REPLICATES), 2
        )
        peer_time = float(run_command(options.rscript, "-e", LOOP)) * REPLICATES / PEER_REPLICATES
        case = "power curve of sleepstudy, 8 sizes of 1,000 datasets"
        yield BenchmarkRow(case, qqcover_time, "a loop over lmerTest", peer_time)
