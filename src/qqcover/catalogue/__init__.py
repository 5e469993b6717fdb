"""Everything that can be chosen by name. Configs, `qqcover list` and the contract tests read this.

An entry imports its definition lazily, so that a config is validated without loading the numerical
libraries.
"""
