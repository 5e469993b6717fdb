# The calibrated band beside Shapiro-Wilk, on alternatives that its constants were not tuned to.
seed: 1
replicates: 2e4
n: [8, 15, 30, 60, 200]
distributions:
  normal: {family: normal}
  t: {family: t, df: [1, 4, 10]}
  logistic: {family: logistic}
  gumbel: {family: gumbel_l}
  skew_normal: {family: skewnorm, a: [3, 10]}
  weibull: {family: weibull_min, c: [1, 2]}
  gamma: {family: gamma, a: 12}
  beta: {family: beta, a: [0.5, 2], b: [2, 5]}
  triangular: {family: triang, c: 0.2}
  truncated: {family: truncnorm, a: -1, b: 3}
  shifted_part:
    family: mixture
    components: [{family: normal}, {family: normal, loc: [2.5, 4], weight: [0.05, 0.25]}]
bands:
  calibrated: {method: calibrated}
  shapiro_wilk: {method: shapiro_wilk}
thresholds: {counts: [1]}
