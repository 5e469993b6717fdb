# Does the band hold its level on correct count models, and does it detect misspecified ones?
seed: 1
replicates: 2000
n: [20, 50, 200]
design:
  covariates:
    x: {family: normal}
  groups: 2                 # of equal size; adds the term group_2
coefficients: {Intercept: 1, x: 0.4, group_2: 0.3}   # on the log scale
distributions:              # of the response
  poisson: {response: poisson}
  overdispersed: {response: negative_binomial, theta: [2, 8]}
  zero_inflated: {response: poisson, zero_inflation: 0.2}
models:
  poisson: {family: poisson}
  negbin: {family: negative_binomial}
bands:
  poisson_fit: {method: calibrated, model: poisson}
  negbin_fit: {method: calibrated, model: negbin}
thresholds: {counts: [1]}
