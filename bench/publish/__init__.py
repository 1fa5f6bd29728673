"""Turns what `--json` wrote into the tables of the docs."""
