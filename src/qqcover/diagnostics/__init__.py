"""The diagnostics: statistics of a fitted dataset that the global envelope test calibrates."""
