"""Runs the benchmark."""

import bench.cpp_runtime  # noqa: F401

# isort: split
import gc
import json
import sys
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path

import torch

import trimtab.torch
from bench import report
from bench.machines import Machine
from bench.machines.cpu import Cpu
from bench.machines.cuda import Cuda
from bench.measure import Result, measure
from bench.options import parse_options
from bench.overhead import Overhead, measure_overhead
from bench.peers import compiled


@dataclass
class Record:
    hardware: str
    code_path: str
    pytorch: str
    rows: list[Result] = field(default_factory=list)
    overhead: list[Overhead] = field(default_factory=list)

    def save(self, path: Path | None) -> None:
        if path:
            path.write_text(json.dumps(asdict(self), indent=2) + "\n")


def main() -> int:
    options = parse_options()
    gc.freeze()  # spares the collection after each row from walking all of PyTorch
    machine: Machine = Cuda() if options.device_type == "cuda" else Cpu()
    record = Record(machine.description, trimtab.torch.code_path(machine.device), torch.__version__)

    if options.rows:
        report.print_legend()
    for note, group in groupby(options.rows, lambda row: row.note):
        rows = list(group)
        peers = [peer for peer in options.peers if any(peer in row.peers for row in rows)]
        if "compiled" in peers:
            compiled.warm_cache(rows, machine.device)
        table = report.ResultTable(note, rows, peers)
        for row in rows:
            record.rows.append(measure(row, options.peers, machine))
            table.print_result(record.rows[-1])
            record.save(options.json)  # a run that is cut short keeps what it measured
        report.print_summary(record.rows[-len(rows) :])

    if options.overhead:
        record.overhead = measure_overhead(machine.device)
        report.print_overhead(record.overhead)
        record.save(options.json)

    print(f"{record.hardware}. Code path: {record.code_path}. PyTorch {record.pytorch}.")
    return int(any(result.failure for result in record.rows))


if __name__ == "__main__":
    sys.exit(main())
