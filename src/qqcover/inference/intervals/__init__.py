"""Confidence intervals and tests for the coefficients of any model, for a batch of datasets.

`batch` is the entry point. Each method is a function (model, dataset, fit, rng) that the catalogue
lists, and that returns a `CoefficientInference`.
"""
