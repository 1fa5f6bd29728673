"""Measures a GPU's plans. docs/tuning.md says how to use it."""
