# How often does the default check reject a correct model, for each family and for each link?
seed: 1
replicates: 900
n: 30
design:
  covariates:
    x: {family: uniform}
coefficients: {Intercept: 0.5, x: 1.5}   # on the link's scale
distributions:
  poisson: {response: poisson}
  poisson_identity: {response: poisson, link: identity, coefficients: {Intercept: 2, x: 5}}
  negative_binomial: {response: negative_binomial, theta: 3}
  zero_inflated_poisson: {response: zero_inflated_poisson, zero_inflation: 0.25}
  zero_inflated_negative_binomial:
    {response: zero_inflated_negative_binomial, theta: 3, zero_inflation: 0.25}
  logit: {response: binomial, coefficients: {Intercept: -1, x: 2}}
  probit: {response: binomial, link: probit, trials: 8, coefficients: {Intercept: -1}}
  cloglog: {response: binomial, link: cloglog, coefficients: {Intercept: -1.5}}
  beta_binomial: {response: beta_binomial, trials: 12, precision: 5, coefficients: {Intercept: -1}}
  beta: {response: beta, precision: 5, coefficients: {Intercept: -1}}
  gamma: {response: gamma, shape: 2}
  gamma_inverse: {response: gamma, link: inverse, shape: 2}
models:
  own: {family: response, estimates: false}   # each response's own family and link
bands:
  check: {method: check, draws: 99}           # Few draws cost power, but leave the level exact.
thresholds: {counts: [1]}
