# Which confidence intervals for a slope cover, with high leverage, unequal variance and skew?
# experiments/interval_methods.py adds clusters, serial errors, counts and mixed models.
seed: 1
replicates: 2000
n: [30, 50]
design:
  covariates:
    x: {family: expon}
coefficients: {Intercept: 1, x: 0.5}
distributions:
  normal: {family: normal}
  unequal: {family: normal, spread: {x: 0.3}}
  skewed: {family: expon, loc: -1}
methods:
  usual: usual
  hc3: hc3
  bell_mccaffrey: bell_mccaffrey
  wild_bootstrap: {method: wild_bootstrap, draws: 399}
  parametric_bootstrap: {method: parametric_bootstrap, draws: 399}
  recommended: recommended
bands: {}
