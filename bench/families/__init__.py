"""The benchmark's rows. A family is a module with a `Case` class and a `rows` function."""

from bench.case import Row
from bench.families import arithmetic, blocks, gru, gru_step, int8, norms, reductions, residuals

FAMILIES = (norms, int8, arithmetic, reductions, residuals, blocks, gru, gru_step)


def all_rows(device_type: str) -> list[Row]:
    return [row for family in FAMILIES for row in family.rows(device_type)]
