# Random-effects meta-analysis from two studies up: DerSimonian-Laird against Hartung-Knapp.
seed: 1
replicates: 1e5
n: [2, 3, 5, 10, 30]        # studies in one meta-analysis
distributions:
  normal: {generator: "meta_analysis.py:generate_studies", tau: [0, 0.3]}
methods:
  dersimonian_laird: {method: "meta_analysis.py:pool", options: {use_hartung_knapp: false}}
  hartung_knapp: {method: "meta_analysis.py:pool", options: {use_hartung_knapp: true}}
