"""The benchmark's rows. A family is a module with a `Case` class and a `rows` function."""

from bench.case import Row
from bench.families import (
    arithmetic,
    blocks,
    from_c,
    int8,
    loops,
    norms,
    recurrent,
    reductions,
    residuals,
    streaming,
)

FAMILIES = (
    norms,
    int8,
    arithmetic,
    reductions,
    residuals,
    blocks,
    from_c,
    recurrent,
    streaming,
    loops,
)


def all_rows(device_type: str) -> list[Row]:
    return [row for family in FAMILIES for row in family.rows(device_type)]
