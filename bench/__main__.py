"""Runs the benchmark."""

import bench.cpp_runtime  # noqa: F401

# isort: split
import gc
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

import torch

import trimtab.torch
from bench.interfaces.measure import measure_trial
from bench.machines import Machine
from bench.machines.cpu import Cpu
from bench.machines.cuda import Cuda
from bench.measure import measure
from bench.memory import measure_memory
from bench.models.measure import measure_models
from bench.options import parse_options
from bench.overhead import measure_overhead
from bench.peers import compiled
from bench.record import Record
from bench.report import Report
from bench.report.calls import CallReport
from bench.report.interfaces import InterfaceReport
from bench.report.memory import MemoryReport
from bench.report.models import ModelReport
from bench.report.overhead import print_overhead
from bench.report.scaling import ScalingReport
from bench.report.speed import SpeedReport, SweepReport, print_legend
from bench.scaling import measure_growth

Line = TypeVar("Line")
Measured = TypeVar("Measured")


def main() -> int:
    options = parse_options()
    gc.freeze()  # spares the collection after each row from walking all of PyTorch
    machine: Machine = Cuda() if options.device_type == "cuda" else Cpu()
    if options.seconds is not None:
        machine.spare_seconds = options.seconds
    record = Record(machine.description, trimtab.torch.code_path(machine.device), torch.__version__)

    def run_table(
        lines: Sequence[Line],
        measure_line: Callable[[Line], Measured],
        start_report: Callable[[Sequence[Line]], Report[Measured]],
        results: list[Measured],
    ) -> None:
        if not lines:
            return
        report = start_report(lines)
        for line in lines:
            results.append(measure_line(line))
            report.print_result(results[-1])
            record.save(options.json)  # a run that is cut short keeps what it measured
        print()
        report.print_summary(results[-len(lines) :])
        print()

    if timed := options.rows + options.calls + options.sweep:
        print_legend()
        if "compiled" in options.peers:
            compiled.warm_cache(timed, machine.device)
    measure_row = partial(measure, peers=options.peers, machine=machine)
    for _, rows in groupby(options.rows, lambda row: row.note):
        run_table(list(rows), measure_row, partial(SpeedReport, options.peers), record.rows)
    if options.overhead:
        record.overhead = measure_overhead(machine.device)
        print_overhead(record.overhead)
        record.save(options.json)
    models = measure_models(
        options.models, options.device_type, options.compile_seconds, options.autotunes
    )
    run_table(options.models, lambda _: next(models), ModelReport, record.models)
    models.close()
    run_table(options.memory, partial(measure_memory, machine=machine), MemoryReport, record.memory)
    run_table(
        options.scaling, partial(measure_growth, machine=machine), ScalingReport, record.scaling
    )
    run_table(options.sweep, measure_row, partial(SweepReport, options.peers), record.sweep)
    run_table(options.calls, measure_row, partial(CallReport, options.peers), record.calls)
    run_table(
        options.interfaces,
        partial(measure_trial, routes=options.routes, machine=machine),
        partial(InterfaceReport, options.routes),
        record.interfaces,
    )

    print(f"{record.hardware}. Code path: {record.code_path}. PyTorch {record.pytorch}.")
    return int(record.has_failure)


if __name__ == "__main__":
    sys.exit(main())
