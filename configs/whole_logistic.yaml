# How often does the default check reject a correct logistic model, and how often one that omits a nonlinearity?
seed: 1
replicates: 2000
n: [50, 200]
design:
  covariates:
    x: {family: normal}
coefficients: {Intercept: -0.5, x: 1}
distributions:
  right: {response: binomial}
  bend: {response: binomial, omitted: {x^2: 0.5}}
models:
  logistic: {family: binomial, estimates: false}
bands:
  check: {method: check}
thresholds: {counts: [1]}
