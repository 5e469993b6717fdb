# Welch's test against Student's: error rates and power, as the groups' sizes and variances differ.
seed: 1
replicates: 1e5
n: [30, 60, 120, 240]       # rows in both groups together
design:
  groups: 2
  group_shares: [[1, 1], [1, 2]]   # equal groups; then a third of the rows, and two thirds
coefficients:
  group_2: [0, 0.5]         # the difference of the means: at 0, `rejection` is the type I error
distributions:
  # The errors are multiplied by exp(spread * group_2): the second group's sd is 1/2, 1 or 2.
  normal: {family: normal, spread: {group_2: [-0.693, 0, 0.693]}}
methods:
  student: t
  welch: welch
