"""Moves a model to trimtab's modules, and back."""
