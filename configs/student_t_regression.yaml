# What do heavy-tailed errors cost least squares, and does a Student-t fit win it back?
seed: 1
replicates: 2000
n: [10, 40, 100]
design:
  covariates:
    x: {family: normal}     # drawn anew for each dataset
coefficients: {Intercept: 0.5, x: 0.85}
distributions:              # of the errors; the scale is 1 / sqrt(3)
  normal: {family: normal, scale: 0.57735}
  student_t: {family: t, df: 2.5, scale: 0.57735}
models:                     # label: what is fitted to each dataset
  least_squares: {family: gaussian}
  t_fit: {family: student_t}
bands:                      # each tests one model's residuals
  normal_plot: {method: calibrated, model: least_squares}
  t_plot: {method: calibrated, model: t_fit}
thresholds: {counts: [1]}
