"""Limits for sorted values and other curves."""
