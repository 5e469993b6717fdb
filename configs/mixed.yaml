# Does the check of a mixed model hold its level, and does it detect skewed random intercepts?
seed: 1
replicates: 1500
n: [30, 50, 200]            # 6, 10 and 40 subjects
design:
  covariates:
    x: {family: normal}
  random:
    subject: {rows: 5}      # every model is fitted with (1 | subject)
coefficients: {Intercept: 1, x: 0.5}
distributions:              # the errors have sd 1
  normal: {family: normal, random_effects: {subject: {sd: [0, 2]}}}
  skewed_effects: {family: normal, random_effects: {subject: {sd: 2, family: expon}}}
bands:
  check: {method: check, draws: 199}
thresholds: {counts: [1]}
