# Student's type I error among the datasets in which both groups pass Shapiro-Wilk's test.
# Rochon, Gondan and Kieser (2012), BMC Medical Research Methodology 12:81, table 1, give 0.079 and
# 0.127 for exponential groups of 10 and of 20, and 0.049 and 0.050 for normal ones.
seed: 1
replicates: 1e6             # under 3% of exponential datasets pass at n = 40
n: [20, 40]                 # rows in both groups together
design: {groups: 2}
distributions:
  normal: {family: normal}
  exponential: {family: expon}
bands:
  shapiro: {method: shapiro_wilk, per_group: true}   # positive if either group is
methods:
  student: t
  after_passing: {method: t, given: {shapiro: pass}}
  after_failing: {method: mann_whitney, given: {shapiro: fail}}
  two_stage: {by: shapiro, pass: t, fail: mann_whitney}
