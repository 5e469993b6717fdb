# Prediction intervals under skewed errors: split conformal against the normal-theory interval.
# The truth is the next observation, so it differs between datasets.
seed: 1
replicates: 2e4
level: 0.9
n: [38, 198]
distributions:
  skewed: {generator: "conformal.py:generate_line", shape: [0.5, 8]}
methods:
  conformal: "conformal.py:predict_conformal"
  normal: "conformal.py:predict_normal"
