# How far apart are the quartile line and the robust line, and which datasets separate them most?
# `qqcover replay` draws any dataset that extremes.parquet lists.
seed: 1
replicates: 1e5
n: [10, 20, 40]
distributions:
  normal: {family: normal}
  negbin: {family: negative_binomial, mu: 10, theta: 1}
  student_t: {family: t, df: 2.5}
bands:                      # the same band, around each line
  quartile: {method: se, line: quartile}
  moments: {method: se, line: moments}
  ols: {method: se, line: ols}
  robust: {method: se, line: robust}
measures: [slope_gap, quartile_distance, robust_distance]
