"""Normality tests for sorted datasets `x` of shape (dataset_count, n).

Each returns 1 where it rejects at level `alpha`, 0 where it does not, and NaN for a constant or
failed dataset. No p-value is computed: the statistic is compared with a critical value that is
cached by n and alpha.
"""
