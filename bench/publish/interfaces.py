"""The docs' tables of features through each interface."""

from collections import defaultdict
from collections.abc import Sequence

from bench.interfaces.features import TIDY
from bench.interfaces.measure import LEAST_SPEED_UP, TrialResult, is_slow
from bench.interfaces.routes import ROUTES
from bench.publish.cells import Cells, show_ratio, show_spread


def summary(trials: Sequence[TrialResult]) -> Cells:
    lines = [["interface", *TIDY, "other layouts and dtypes", f"under {LEAST_SPEED_UP}"]]
    for route in ROUTES:
        ratios: dict[str, list[float]] = {name: [] for name in (*TIDY, "")}
        for trial in (each for each in trials if route in each.times):
            ratios[trial.input if trial.input in TIDY else ""].append(trial.speed_ups[route])
        if every := [ratio for some in ratios.values() for ratio in some]:
            slow = f"{sum(map(is_slow, every))} of {len(every)}"
            lines.append([route, *map(show_spread, ratios.values()), slow])
    return lines


def misses(trials: Sequence[TrialResult]) -> Cells:
    """A cell gives the slow inputs, each with its figures for inference / training."""
    ratios = defaultdict[tuple[str, str, str], list[float]](list)
    for trial in trials:
        for route, ratio in trial.speed_ups.items():
            ratios[trial.feature, route, trial.input].append(ratio)
    slow = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for (feature, route, kind), modes in ratios.items():
        if any(map(is_slow, modes)):
            slow[feature][route].append(f"{kind} {' / '.join(map(show_ratio, modes))}")
    routes = [route for route in ROUTES if any(route in each for each in slow.values())]
    lines = [[name, *("; ".join(each[r]) or "-" for r in routes)] for name, each in slow.items()]
    return [["feature", *routes], *lines]
