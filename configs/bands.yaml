# Every band in common use, and seven tests, on the same datasets: size, and power at equal size.
seed: 1
replicates: 1e5
n: [10, 20, 40, 100]
distributions:
  normal: {family: normal}
  negbin: {family: negative_binomial, mu: 10, theta: 1}
  t: {family: t, df: [2.5, 5]}            # a list sweeps a parameter
  lognormal: {family: lognorm, s: 0.5}    # any scipy.stats family, with SciPy's parameter names
  gamma: {family: gamma, a: 4}
  uniform: {family: uniform}
  laplace: {family: laplace}
  bimodal:
    family: mixture                       # components without a weight share what is left
    components: [{family: normal}, {family: normal, loc: 3.5}]
  contaminated:
    family: mixture
    components: [{family: normal}, {family: normal, scale: 3, weight: 0.1}]
bands:
  calibrated: {method: calibrated}
  calibrated_moments: {method: calibrated, line: moments}
  se: {method: se}
  pingouin: {method: se_ppoints, positions: scipy}
  bootstrap: {method: bootstrap, draws: 1000}
  envelope: {method: envelope, draws: 100}
  beta: {method: beta}
  ks: {method: ks}
  ell: {method: ell}
  ell_moments: {method: ell, line: moments}
  tail_sensitive: {method: tail_sensitive}
  shapiro_wilk: {method: shapiro_wilk}
  anderson_darling: {method: anderson_darling}
  lilliefors: {method: lilliefors}
  shapiro_francia: {method: shapiro_francia}
  cramer_von_mises: {method: cramer_von_mises}
  dagostino: {method: dagostino}
  jarque_bera: {method: jarque_bera}
thresholds:
  counts: [1]
  shares: [0.1]
