"""What is measured of one model, and how it compares with the targets."""

from dataclasses import dataclass, field

from bench.measure import Outcome

EAGER, INDUCTOR, CONVERT, BACKEND, BEFORE_INDUCTOR = CONTENDERS = (
    *("eager", "Inductor", "convert"),
    *("trimtab", "trimtab_inductor"),
)
Figures = dict[str, float]


@dataclass
class ModelResult(Outcome):
    """Each figure is by contender. Times are in microseconds."""

    name: str
    wall: Figures = field(default_factory=dict)
    device: Figures = field(default_factory=dict)
    between: Figures = field(default_factory=dict)  # on the device, outside the products
    first_step: Figures = field(default_factory=dict)
    peak_bytes: Figures = field(default_factory=dict)
    errors: dict[str, list[float]] = field(default_factory=dict)  # the output's, the gradients'
    kernels: dict[str, Figures] = field(default_factory=dict)  # the longest between the products
    missing: dict[str, str] = field(default_factory=dict)  # why

    @property
    def is_penalty(self) -> bool:
        return self.name.endswith("_penalty")


def speed_up(times: Figures, ours: str, *peers: str) -> float | None:
    """Over the best of the peers that ran."""
    best = min((times[each] for each in peers if each in times), default=None)
    return best / times[ours] if best and times.get(ours) else None
