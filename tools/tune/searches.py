"""Times the candidates that a planner chooses between."""

import re
from collections import defaultdict
from typing import NamedTuple

from tools.tune.probe import Probe

# Of the candidates that are predicted to be fastest. Others are too far behind to matter.
MOST_CANDIDATES, MOST_OVER_BEST = 32, 2.5

Costs = dict[str, float]  # by names such as "inner_tiles.step"


class Candidate(NamedTuple):
    terms: dict[str, float]
    microseconds: float


Search = list[Candidate]


def predict(terms: dict[str, float], costs: Costs) -> float:
    return sum(amount * costs[name] for name, amount in terms.items())


def read_candidates(log: list[str], costs: Costs) -> list[dict[str, dict[str, float]]]:
    """Each search's terms, by the setting that forces them. It notes their costs too."""
    searches: dict[tuple[int, str], dict[str, dict[str, float]]] = defaultdict(dict)
    plans = 0
    for line in log:
        plans += line.startswith("plan ")
        if found := re.fullmatch(r"candidate (\w+) (.*) -> (.*)", line):
            model, terms = found[1], {}
            for name, amount, cost in re.findall(r"(\w+)=(\S+)\*(\S+)", found[2]):
                terms[f"{model}.{name}"], costs[f"{model}.{name}"] = float(amount), float(cost)
            rivals = "tiles" if "tiles" in model else "scan" if model == "scan" else "registers"
            searches[plans, rivals][found[3]] = terms
    return list(searches.values())


def measure_searches(probe: Probe, costs: Costs) -> list[Search]:

    found = read_candidates(probe.log("log:all"), costs)
    scans = [each for each in found if "scope:" in next(iter(each))]
    if len(scans) > 1:  # a setting would force them all
        return []
    measured = []
    for candidates in scans or found:
        times = {setting: predict(terms, costs) for setting, terms in candidates.items()}
        ranked = sorted(times, key=times.__getitem__)
        near = [each for each in ranked if times[each] <= MOST_OVER_BEST * times[ranked[0]]]
        settings = near[:MOST_CANDIDATES]
        settings += [each for each in ranked if "without:" in each and each not in settings]
        if len(settings) > 1:
            microseconds = probe.microseconds(settings)
            measured.append([Candidate(candidates[each], microseconds[each]) for each in settings])
    return measured
