"""What each kernel is worth: the time of the best other kernel over its own, where it is chosen."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from statistics import geometric_mean
from typing import NamedTuple

from tools.tune.probe import Probe


class Trial(NamedTuple):
    source: str
    job: str
    microseconds: dict[str, float]  # by kernel; the first is the one that is chosen


def _kernels(log: list[str]) -> str:
    found = (
        re.fullmatch(
            r"plan (\S+) \S+ (\S+) \S+ -> kernel:(\w+),variant:(\w+)(,activation:wider)?.*", line
        )
        for line in log
    )
    names = (" ".join(each.groups()[:4]) + " wider" * bool(each[5]) for each in found if each)
    return "; ".join(names)


def try_kernels(probe: Probe) -> dict[str, float]:
    chosen = _kernels(probe.log("log"))
    if not chosen:
        return {}
    variants = "variant:fast", "variant:aligned", "variant:general"
    others = [f"{v},activation:{a}" for v, a in product(variants, ("own", "wider"))]
    settings = {chosen: ""}
    for setting in *others, f"without:{chosen.split()[2]}", "kernel:warp", "kernel:pipelined":
        settings.setdefault(_kernels(probe.log(f"log,{setting}")), setting)
    times = probe.microseconds(list(settings.values()))
    return {kernel: times[setting] for kernel, setting in settings.items()}


def report(trials: Iterable[Trial]) -> list[str]:
    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for source, _, times in trials:
        (kernel, own), *others = times.items()
        if others:
            ratios[kernel][source].append(min(time for _, time in others) / own)
    return [
        f"{kernel}: "
        + ", ".join(
            f"{source} {geometric_mean(each):.2f} (up to {max(each):.2f}, of {len(each)})"
            for source, each in ratios[kernel].items()
        )
        for kernel in sorted(ratios)
    ]
