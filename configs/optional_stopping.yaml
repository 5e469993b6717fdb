# Testing after every ten observations, and stopping at the first p < 0.05: the type I error grows.
# Armitage, McPherson and Rowe (1969) give 0.083, 0.142 and 0.193 for 2, 5 and 10 looks.
seed: 1
replicates: 1e5
n: [1, 2, 5, 10]            # looks at the data
distributions:
  normal: {generator: "optional_stopping.py:generate_looks", effect: [0, 0.3]}
methods:
  unadjusted: {method: "optional_stopping.py:stop_early", options: {use_bonferroni: false}}
  bonferroni: {method: "optional_stopping.py:stop_early", options: {use_bonferroni: true}}
