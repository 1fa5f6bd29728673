"""The table of memory."""

from collections.abc import Sequence

from bench.memory import GRU_SAVED_VALUES, Budget, MemoryResult
from bench.report import Table, cell, divide, print_failure

NOTE = (
    "Memory, in KiB. A pass's temporary is its peak less what it leaves allocated, and must be "
    "smaller than its input. Beyond its inputs, a norm may save its statistics, and a GRU "
    f"{GRU_SAVED_VALUES} values for each hidden unit and step."
)


class MemoryReport:
    def __init__(self, budgets: Sequence[Budget]) -> None:
        self._table = Table(
            NOTE,
            {
                "case": (budget.case.name for budget in budgets),
                "quantity": (budget.quantity for budget in budgets),
            },
            ["  trimtab", "    eager", "   target", "bytes/target", "verdict"],
        )

    def print_result(self, result: MemoryResult) -> None:
        sizes = result.trimtab, result.eager, result.target
        self._table.print_line(
            [
                result.case,
                result.quantity,
                *(cell(divide(size, 1024), ".1f") for size in sizes),
                cell(divide(result.trimtab, result.target), ".3f"),
                "FAILED" if result.failure else "OVER" if _is_over(result) else "ok",
            ]
        )

    def print_summary(self, results: Sequence[MemoryResult]) -> None:
        print(f"- Over the target: {sum(map(_is_over, results))} of {len(results)} rows")
        temporaries = [
            (result.trimtab / result.target, f"{result.case} {result.quantity}")
            for result in results
            if result.trimtab and result.quantity.endswith("temporary")
        ]
        if temporaries:
            share, name = max(temporaries)
            print(f"- Largest share of the input: {share:.3f}, {name}")
        for result in results:
            print_failure(f"{result.case} {result.quantity}", result.failure)


def _is_over(result: MemoryResult) -> bool:
    return (result.trimtab or 0) > result.target
