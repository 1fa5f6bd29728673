"""Tools for those who work on trimtab."""
