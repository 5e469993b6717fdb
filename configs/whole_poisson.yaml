# How often does the default check reject a correct Poisson model, and how often each kind of misspecified one?
seed: 1
replicates: 2000
n: [50, 200]
design:
  covariates:
    x: {family: normal}
coefficients: {Intercept: 1, x: 0.5}
distributions:
  right: {response: poisson}
  overdispersed: {response: negative_binomial, theta: 4}
  extra_zeros: {response: poisson, zero_inflation: 0.15}
  bend: {response: poisson, omitted: {x^2: -0.15}}
models:
  poisson: {family: poisson, estimates: false}
bands:
  check: {method: check}
thresholds: {counts: [1]}
