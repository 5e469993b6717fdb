# The sample size for 80% power to detect mediation: Fritz and MacKinnon (2007), Table 3.
# They report 530, 159 and 36 for the joint test, and 667, 196 and 42 for Sobel's.
seed: 1
replicates: 2e4
solve: {parameter: n, measure: rejection, value: 0.8, bounds: [20, 2000]}
distributions:
  normal: {generator: "mediation.py:generate_paths", path: [0.14, 0.26, 0.59]}
methods:
  joint: "mediation.py:test_both_paths"
  sobel: "mediation.py:test_product"
