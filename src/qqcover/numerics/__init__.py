"""Compiled kernels, random number generation, sorting and linear algebra for model fitting."""
