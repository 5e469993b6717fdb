# How often does a check that is told the time, the sites and the coordinates reject a correct
# model, and each kind of dependent errors? The rate for each diagnostic is in aspects.parquet.
seed: 1
replicates: 200
n: 120
design:
  covariates:
    a: {family: normal}
    b: {family: normal}
    c: {family: normal}
  factors: {g: 2}
  random:
    site: {groups: 12}      # 12 runs of 10 consecutive rows
coefficients: {a: 1, b: 0.5}
distributions:
  right: {family: normal, random_effects: {site: {sd: 0}}}
  ar1: {family: normal, random_effects: {site: {sd: 0}}, autocorrelation: 0.4}
  seasonal: {family: normal, random_effects: {site: {sd: 0}}, period: 12, amplitude: 1}
  site_effect: {family: normal, random_effects: {site: {sd: 0.6}}}
  spatial: {family: normal, random_effects: {site: {sd: 0}}, spatial_range: 1}
models:
  linear: {family: gaussian, estimates: false}
bands:
  check:
    method: check
    formula: y ~ a + b + c + g
    time: time
    cluster: site
    coordinates: [east, north]
    draws: 499
thresholds: {counts: [1]}
