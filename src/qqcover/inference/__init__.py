"""Confidence intervals, tests and posterior sampling, for checks and studies alike."""
