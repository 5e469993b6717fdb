# Which 95% interval for a mean covers best when the data are skewed, and on which side does it miss?
seed: 1
replicates: 1e5
n: [10, 20, 50, 200]
distributions:              # qqcover works out each one's true mean
  normal: {family: normal}
  exponential: {family: expon}
  lognormal: {family: lognorm, s: [0.5, 1]}   # a list sweeps a parameter
methods:                    # label: how a dataset is analysed
  t: t
  percentile: {method: bootstrap_percentile, draws: 999}
  bca: {method: bootstrap_bca, draws: 999}
  # mine: {method: "mine.py:interval", target: mean}   # your own function(data, level, rng)
# keep: replicates          # saves each dataset's results, and adds a zip plot to the report
