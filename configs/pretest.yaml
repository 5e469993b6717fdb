# Does it help to let a Q-Q band, Shapiro-Wilk or a check pick the test, against always using Welch?
seed: 1
replicates: 12000
n: 30
design: {groups: 2, group_shares: [1, 2]}   # 10 rows and 20
coefficients:
  group_2: [0, 1]           # at 0, `rejection` is the type I error; at 1 it is the power
distributions:              # the errors' sd is 1 in the larger group, or in both
  normal: {family: normal}
  skewed: {family: expon, loc: -1}
  heavy_tails: {family: t, df: 3, scale: 0.57735}
  unequal: {family: normal, scale: 2, spread: {group_2: -0.693}}   # the sds are 2 and 1
  skewed_unequal: {family: expon, loc: -2, scale: 2, spread: {group_2: -0.693}}
bands:                      # the pretests
  band: {method: se, per_group: true}             # any point outside the usual Q-Q band
  shapiro: {method: shapiro_wilk, per_group: true}
  check: {method: check}                          # the residuals' shape and the groups' variances
thresholds: {counts: [1]}
methods:
  welch: welch
  student: t
  ranks: mann_whitney
  by_band: {by: band, pass: student, fail: ranks}
  by_shapiro: {by: shapiro, pass: student, fail: ranks}
  by_check: {by: check, pass: student, fail: ranks}
  check_or_welch: {by: check, pass: student, fail: welch}
