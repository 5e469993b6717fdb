# How often do three "95%" intervals for a proportion cover it?
seed: 1
replicates: 1e5
n: [10, 20, 50, 100]
distributions:
  coin: {family: bernoulli, p: [0.02, 0.05, 0.1, 0.2, 0.3, 0.5]}   # the tables call this param_p
methods:
  wald: wald
  wilson: wilson
  clopper_pearson: clopper_pearson
