"""The kinds of speed target. Each turns what a run measured into a time to meet."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Yardsticks:
    """What one row measured besides trimtab. Times are in microseconds."""

    floor: float | None
    peers: Mapping[str, float]
    exceeds_cache: bool
    h100_time_scale: float
    baseline: float | None


# Gives None when the peer that the target speaks of was not timed.
Target = Callable[[Yardsticks], float | None]


def no_target(measured: Yardsticks) -> None:
    return None


def on_h100(microseconds: float) -> Target:
    """A time on an H100 80GB HBM3. On another card it keeps its ratio to the floor."""
    return lambda measured: microseconds * measured.h100_time_scale


def on_any_card(microseconds: float) -> Target:
    """A time on an H100 for work that has no floor to scale it by."""
    return lambda measured: microseconds


def faster_than(peer: str, factor: float) -> Target:
    return lambda measured: measured.peers[peer] / factor if peer in measured.peers else None


def faster_than_best_peer(factor: float) -> Target:
    return lambda measured: min(measured.peers.values()) / factor if measured.peers else None


def share_of_baseline(share: float) -> Target:
    return lambda measured: None if measured.baseline is None else measured.baseline * share


def near_floor(factor: float) -> Target:
    return lambda measured: measured.floor * factor if measured.floor else None


def near_floor_past_cache(factor: float) -> Target:
    return lambda measured: (
        measured.floor * factor if measured.floor and measured.exceeds_cache else None
    )


def strictest(*targets: Target) -> Target:
    def least_time(measured: Yardsticks) -> float | None:
        times = (target(measured) for target in targets)
        return min((time for time in times if time is not None), default=None)

    return least_time
