"""Matplotlib figures of checks, replays and study results."""
