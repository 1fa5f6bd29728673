"""The tables of times beside the peers'."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from bench.case import Row
from bench.measure import Result
from bench.report import Rated, Table, cell, divide, print_failure, print_ratios
from bench.sweep import CLIFF_RATIO

# Rounding in a 16-bit peer stays below this, so a larger error means another function was timed.
SUSPECT_PEER_ERROR = 0.1
WORST_SHOWN = 10


def print_legend() -> None:
    print("Times are in microseconds. Speed-up is the best peer's time over trimtab's.")
    print("Error is relative to float64.\n")


class SpeedReport:
    def __init__(self, peers: Iterable[str], rows: Sequence[Row]) -> None:
        self._peers = [peer for peer in peers if any(peer in row.peers for row in rows)]
        self._table = Table(
            rows[0].note,
            {"case": (row.case.name for row in rows), "pass": (row.pass_.value for row in rows)},
            ["trimtab", "floor", *self._peers, "speed-up", "target", "time/target", "error"],
        )

    def print_result(self, result: Result) -> None:
        peers = (
            "missing" if peer in result.missing_peers else cell(result.peer_times.get(peer), ".1f")
            for peer in self._peers
        )
        self._table.print_line(
            [
                result.case,
                result.pass_name,
                "FAILED" if result.failure else cell(result.time, ".1f"),
                cell(result.floor, ".1f"),
                *peers,
                cell(speed_up_of(result), ".2f"),
                cell(result.target, ".1f"),
                cell(over_target(result), ".2f"),
                cell(result.error, ".1e"),
            ]
        )

    def print_summary(self, results: Sequence[Result]) -> None:
        def rated(ratio_of: Callable[[Result], float | None]) -> list[Rated]:
            return [Rated(ratio_of(result), result.case, result.pass_name) for result in results]

        print_ratios("Time/target", rated(over_target))
        print_ratios("Time/floor", rated(lambda result: divide(result.time, result.floor)))
        print_ratios("Speed-up", rated(speed_up_of), worst=min)
        missing = Counter(item for result in results for item in result.missing_peers.items())
        for (peer, reason), count in missing.items():
            print(f"- Missing: {peer}, on {count} of {len(results)} rows: {reason}")
        for result in results:
            name = f"{result.case} {result.pass_name}"
            for peer, error in result.peer_errors.items():
                if error > SUSPECT_PEER_ERROR:
                    print(f"- Inexact peer: {peer} is off by {error:.1e} on {name}")
            print_failure(name, result.failure)


class SweepReport(SpeedReport):
    def print_summary(self, results: Sequence[Result]) -> None:
        """Ends with the worst rows, and with every cliff."""
        super().print_summary(results)
        compared = [(1 / ratio, result) for result in results if (ratio := speed_up_of(result))]
        compared.sort(key=lambda pair: -pair[0])
        worst = [pair for n, pair in enumerate(compared) if n < WORST_SHOWN or is_cliff(pair[1])]
        print()
        table = Table(
            f"The worst rows. Cliffs, of 1 MB or more and over {CLIFF_RATIO}: "
            f"{sum(map(is_cliff, results))} of {len(results)} rows.",
            {
                "case": (result.case for _, result in worst),
                "pass": (result.pass_name for _, result in worst),
                "best peer": self._peers,
            },
            ["trimtab", "peer", "trimtab/peer", "verdict"],
        )
        for ratio, result in worst:
            peer, time = min(result.peer_times.items(), key=lambda item: item[1])
            verdict = "CLIFF" if is_cliff(result) else "ok" if result.target else "small"
            times = cell(result.time, ".1f"), f"{time:.1f}", f"{ratio:.2f}"
            table.print_line([result.case, result.pass_name, peer, *times, verdict])


def is_cliff(result: Result) -> bool:
    return (over_target(result) or 0) > 1


def over_target(result: Result) -> float | None:
    return divide(result.time, result.target)


def speed_up_of(result: Result) -> float | None:
    return divide(min(result.peer_times.values(), default=None), result.time)
