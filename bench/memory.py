"""The memory that a pass needs only while it runs, and that a forward pass saves for backward."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bench.case import Case, Function, Pass, Row
from bench.draw import Draw
from bench.families.arithmetic import Arithmetic
from bench.families.norms import Norm
from bench.families.recurrent import Recurrent
from bench.families.reductions import Reduction
from bench.machines import Machine
from bench.measure import Outcome, attempt
from bench.passes import prepare_calls

STATISTICS_BYTES = 2 * torch.float32.itemsize  # a mean and a reciprocal deviation
GRU_SAVED_VALUES = 5  # for each hidden unit and step


@dataclass(frozen=True)
class Budget:
    case: Case
    pass_: Pass | None  # whose temporaries it limits; None limits what is saved
    most_bytes: int
    quantity: str

    @property
    def name(self) -> str:
        return f"{self.case.name} {self.quantity}"


@dataclass
class MemoryResult(Outcome):
    """In bytes."""

    case: str
    quantity: str
    target: int
    trimtab: int | None = None
    eager: int | None = None


def budgets(rows: Iterable[Row]) -> Iterator[Budget]:
    for row in rows:
        case, pass_ = row.case, row.pass_
        if isinstance(case, Norm | Arithmetic | Reduction):
            input_bytes = math.prod(case.shape) * case.dtype.itemsize
            yield Budget(case, pass_, input_bytes - 1, f"{pass_.value} temporary")
        if isinstance(case, Norm) and pass_ is Pass.FORWARD:
            yield Budget(case, None, STATISTICS_BYTES * math.prod(case.statistics_shape), "saved")
        if (
            type(case) is Recurrent
            and case.name.endswith("reset-after")
            and pass_ is not Pass.GRADIENT_PENALTY
        ):
            values = GRU_SAVED_VALUES * math.prod(case.shape) if case.training else 0
            quantity = "saved" if case.training else "saved in inference"
            yield Budget(case, None, values * case.dtype.itemsize, quantity)


def measure_memory(budget: Budget, machine: Machine) -> MemoryResult:
    case, pass_ = budget.case, budget.pass_
    result = MemoryResult(case.name, budget.quantity, budget.most_bytes)
    bytes_of = partial(temporary_bytes, pass_=pass_) if pass_ else saved_bytes

    def fill() -> None:
        result.trimtab = bytes_of(case.trimtab, case, machine)
        result.eager = bytes_of(case.stock, case, machine)

    attempt(fill, result)
    return result


def temporary_bytes(function: Function, case: Case, machine: Machine, pass_: Pass) -> int:
    (call,) = prepare_calls(function, case, pass_, [Draw(machine.device, seed=0)])
    call()  # what a first call sets up is no temporary
    return machine.footprint(call).temporary


def saved_bytes(function: Function, case: Case, machine: Machine) -> int:
    """Beyond the inputs, which their owner holds anyway. An output counts if it is saved."""
    inputs = case.inputs(Draw(machine.device, seed=0))
    saved: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: torch.empty(0)):
        function(*inputs)
    sizes = {
        tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in saved
    }
    for tensor in inputs:
        sizes.pop(tensor.untyped_storage().data_ptr(), None)
    saved.clear()  # the graph refers to this list, and it to the graph
    return sum(sizes.values())
