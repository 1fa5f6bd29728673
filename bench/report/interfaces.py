"""The table of features and interfaces."""

from collections import Counter
from collections.abc import Sequence

from bench.interfaces.features import Trial
from bench.interfaces.measure import LEAST_SPEED_UP, TrialResult, is_slow
from bench.report import Rated, Table, cell, print_failure, print_ratios


class InterfaceReport:
    def __init__(self, routes: Sequence[str], trials: Sequence[Trial]) -> None:
        self._routes = routes
        self._table = Table(
            "Interfaces: trimtab's speed over its stock namesake's, in wall time. "
            f"The goal is {LEAST_SPEED_UP}.",
            {"trial": (trial.name for trial in trials)},
            ["eager, microseconds", *routes],
        )

    def print_result(self, result: TrialResult) -> None:
        eager = "FAILED" if result.failure else cell(result.peer_times.get("functions"), ".1f")
        speed_ups = (cell(result.speed_ups.get(route), ".2f") for route in self._routes)
        self._table.print_line([result.name, eager, *speed_ups])

    def print_summary(self, results: Sequence[TrialResult]) -> None:
        for route in self._routes:
            rated = [Rated(each.speed_ups.get(route), each.name) for each in results]
            ratios = [line.ratio for line in rated if line.ratio]
            missed = sum(map(is_slow, ratios))
            print_ratios(f"{route}, with {missed} of {len(ratios)} under the goal", rated, min)
        for route, reason in Counter(item for each in results for item in each.missing.items()):
            print(f"- Missing: {route}: {reason}")
        for result in results:
            print_failure(result.name, result.failure)
