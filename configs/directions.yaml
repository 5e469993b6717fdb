# Which line finds the slope as the error in x grows?
# Here y on x shrinks it by the factor 1 / (1 + x_error^2), and the orthogonal line is right
# where x_error equals the sd of the error in y.
seed: 1
replicates: 1e5
n: [40, 200]
design:
  covariates:
    x: {family: normal}
coefficients: {x: 1}
distributions:
  normal: {family: normal, scale: 0.5, x_error: [0, 0.25, 0.5, 0.75, 1]}   # the sd of the error in x
models:
  y_on_x: {family: gaussian}
  x_on_y: {family: x_on_y}
  orthogonal: {family: orthogonal, ratio: 1}   # var(y error) / var(x error)
bands:
  se: {method: se}
thresholds: {counts: [1]}
