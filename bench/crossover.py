"""Prints the speed-up over PyTorch by size, from which the backend's `FEWEST_ELEMENTS` are read.

It is in wall time over a run of calls, so the host's cost counts wherever the device waits for it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import trimtab.torch as tt
from bench.machines import Machine
from bench.machines.cpu import Cpu
from bench.machines.cuda import Cuda
from bench.report import Table
from bench.timing import host_microseconds, interleave

ARITHMETIC = ("add", "mul", "div")
REDUCTIONS = ("sum", "mean", "amax", "var_mean", "vector_norm")
CALLS = 8


def _run(
    function: Callable[..., Any], operands: list[Tensor], machine: Machine
) -> Callable[[], None]:
    def result() -> Tensor:
        found = function(*operands)
        return found if isinstance(found, Tensor) else found[0]

    gradient = torch.ones_like(result())

    def run() -> None:
        for _ in range(CALLS):
            y = result()
            if y.requires_grad:
                torch.autograd.grad(y, operands, gradient)
        machine.synchronize()

    return run


def _speed_up(name: str, power: int, is_last: bool, is_trained: bool, machine: Machine) -> float:
    dtype = torch.bfloat16 if machine.device.type == "cuda" else torch.float32
    layout = torch.channels_last if is_last else torch.contiguous_format
    x = torch.rand(2 ** (power - 14), 64, 16, 16, dtype=dtype, device=machine.device)
    operands = [x.contiguous(memory_format=layout)]
    if name in ARITHMETIC:
        operands.append(x[:, :, :1, :1] + 1)
    operands = [each.requires_grad_(is_trained) for each in operands]
    keywords = {} if name in ARITHMETIC else {"dim": (2, 3)}
    homes = {"ours": tt, "stock": torch.linalg if name == "vector_norm" else torch}
    runs = {
        who: _run(partial(getattr(home, name), **keywords), operands, machine)
        for who, home in homes.items()
    }
    times = interleave({who: partial(host_microseconds, run) for who, run in runs.items()})
    return times["stock"] / times["ours"]


def main() -> None:
    machine: Machine = Cuda() if torch.cuda.is_available() else Cpu()
    powers = range(22, 28) if machine.device.type == "cuda" else range(15, 24, 2)
    names = [f"{name}{layout}" for name in ARITHMETIC + REDUCTIONS for layout in ("", " last")]
    note = f"{machine.description}. Forward / forward and backward, by the number of elements."
    table = Table(note, {"operator": names}, [f"2^{power}".rjust(13) for power in powers])
    for line in names:
        measure = partial(_speed_up, line.split()[0], is_last=" " in line, machine=machine)
        pairs = ([measure(power, is_trained=each) for each in (False, True)] for power in powers)
        table.print_line([line, *(f"{alone:.2f} / {both:.2f}" for alone, both in pairs)])


if __name__ == "__main__":
    main()
