# A mean with values missing at random: complete cases, single and multiple imputation.
seed: 1
replicates: 4000
n: [50, 200]
distributions:
  # At dependence 0, values are missing completely at random.
  normal: {generator: "missing_data.py:generate_survey", dependence: [0, 1]}
methods:
  complete_cases: "missing_data.py:use_complete_cases"
  single: {method: "missing_data.py:impute", options: {imputation_count: 1}}
  multiple: {method: "missing_data.py:impute", options: {imputation_count: 20}}
