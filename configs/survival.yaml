# Exponential, Weibull and Cox models of a trial with censoring: Morris, White and Crowther (2019).
# At shape 1.5 they report a bias of 0.049 for the exponential model, and 0.006 for Cox's.
seed: 1
replicates: 1600
n: 300
distributions:
  weibull: {generator: "survival.py:generate_trial", shape: [1, 1.5]}
methods:
  exponential: "survival.py:fit_exponential"
  weibull: "survival.py:fit_weibull"
  cox: "survival.py:fit_cox"
