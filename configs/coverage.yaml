# How often do two common "95%" bands reject normal data, and how often do they reject other data?
# This is the study of J. Walker (R Doodles, 2020), with Student-t data added. The manual's page
# on configs has his published rates.
name: coverage
seed: 1
replicates: 1e6
level: 0.95
n: [10, 20, 40]
reference: normal           # what the bands assume
distributions:              # label: the data-generating distribution
  normal: {family: normal}
  negbin: {family: negative_binomial, mu: 10, theta: 1}
  student_t: {family: t, df: 2.5}
bands:                      # label: how a dataset is tested
  quartile_se: {method: se, line: quartile}
  bootstrap: {method: bootstrap, draws: 1000}
thresholds:                 # positive: p or more points outside
  counts: [1]
  shares: [0.1, 0.2, 0.4]   # p = max(1, round(share * n)), halves to even
