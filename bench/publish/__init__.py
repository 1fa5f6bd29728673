"""Turns what `--json` wrote into the tables and charts of the docs."""
