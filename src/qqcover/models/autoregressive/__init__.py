"""Linear models with AR(1) errors, with or without random effects.

`layout` sorts the rows into series, `reml` evaluates and maximizes the restricted likelihood, and
`model` fits, simulates and whitens.
"""
