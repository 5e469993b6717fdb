# Does the default check hold its level on correct mixed models of counts, with only 10 groups?
seed: 1
replicates: 1500
n: [30, 100]
design:
  covariates:
    x: {family: normal}
  random:
    site: {groups: 10}
coefficients: {Intercept: 1, x: 0.5}
distributions:
  poisson: {response: poisson, random_effects: {site: {sd: 0.5}}}
  low_poisson: {response: poisson, coefficients: {Intercept: -0.5, x: 0.5}}
  negative_binomial: {response: negative_binomial, theta: 3, random_effects: {site: {sd: 0.5}}}
  binomial: {response: binomial, trials: [1, 10], coefficients: {Intercept: 0, x: 0.5}}
models:
  own: {family: response, estimates: false}
bands:
  check: {method: check, draws: 199}
thresholds: {counts: [1]}
