# How often does the default check reject a correct linear model, and each misspecified one?
# The rate for each diagnostic is in aspects.parquet.
seed: 1
replicates: 4000
n: [50, 200]
design:
  covariates:
    x: {family: normal}
coefficients: {Intercept: 1, x: 0.5}
distributions:
  right: {family: normal}
  unequal_spread: {family: normal, spread: {x: 0.3}}     # errors times exp(0.3 x)
  bend: {family: normal, omitted: {x^2: 0.25}}
  skew: {family: gamma, a: 6, scale: 0.408248}           # with sd 1
models:
  linear: {family: gaussian, estimates: false}
bands:
  check: {method: check, draws: 1000}
thresholds: {counts: [1]}
