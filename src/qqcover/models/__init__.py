"""Regression models, fitted to many responses at once."""
