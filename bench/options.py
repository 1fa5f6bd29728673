"""The command line."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from bench import calls, overhead, sweep
from bench.case import Pass, Row
from bench.families import all_rows
from bench.interfaces.features import Trial, trials
from bench.interfaces.routes import ROUTES
from bench.memory import Budget, budgets
from bench.models import WORKLOADS, Workload
from bench.peers import PEERS, Peer
from bench.scaling import Growth, growths
from bench.sweep.names import parse_case
from bench.sweep.shapes import random_cases

TIMED_TABLES = ("speed", "overhead", "models")
TABLES = (*TIMED_TABLES, "memory", "scaling")
OTHER_TABLES = ("calls", "interfaces", "sweep")  # which run only when they are named

Line = TypeVar("Line", Row, Workload, Budget, Growth, Trial)


@dataclass(frozen=True)
class Options:
    device_type: str
    rows: list[Row]
    overhead: bool
    models: list[Workload]
    memory: list[Budget]
    scaling: list[Growth]
    sweep: list[Row]
    calls: list[Row]
    interfaces: list[Trial]
    routes: list[str]
    peers: dict[str, Peer]
    seconds: float | None
    compile_seconds: int
    autotunes: bool
    json: Path | None


def parse_options() -> Options:
    parser = _parser()
    arguments = parser.parse_args()
    device_type = arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device_type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"--json: there is no folder {arguments.json.parent}")

    known = PEERS[device_type]
    peers = list(known) if arguments.peers is None else arguments.peers
    if unknown := [peer for peer in peers if peer not in known]:
        parser.error(f"--peers: {device_type} has {', '.join(known)}, not {', '.join(unknown)}")

    if arguments.count < 1:
        parser.error("--count: must be at least 1")
    try:
        cases = [parse_case(name) for name in arguments.case]
    except ValueError as error:
        parser.error(f"--case: {error}")
    tables = ["sweep"] if cases else arguments.tables
    # Inductor would take an hour over the models on a few cores.
    usual = [name for name in TABLES if name != "models" or device_type == "cuda"]
    tables = tables or (TIMED_TABLES if arguments.patterns else usual)
    cases = cases or random_cases(device_type, arguments.seed, arguments.count)
    names = [overhead.NAME] if "overhead" in tables else []

    def select(table: str, lines: Iterable[Line]) -> list[Line]:
        offered = list(lines) if table in tables else []
        names.extend(line.name for line in offered)
        return [line for line in offered if _matches(line.name, arguments.patterns)]

    def is_wanted(row: Row) -> bool:
        return row.pass_.value in arguments.passes

    rows = list(filter(is_wanted, all_rows(device_type)))
    options = Options(
        device_type,
        rows=select("speed", rows),
        overhead="overhead" in tables and _matches(overhead.NAME, arguments.patterns),
        models=select("models", WORKLOADS),
        memory=select("memory", budgets(rows)),
        scaling=select("scaling", (each for each in growths(device_type) if is_wanted(each.usual))),
        sweep=select("sweep", filter(is_wanted, sweep.rows(cases, device_type))),
        calls=select(
            "calls", filter(is_wanted, calls.rows(device_type, arguments.half, arguments.count))
        ),
        interfaces=select("interfaces", trials(device_type)),
        routes=[n for n in arguments.interfaces if n != "trimtab_inductor" or "compiled" in peers],
        peers={peer: known[peer] for peer in peers},
        seconds=arguments.seconds,
        compile_seconds=arguments.compile_seconds if "compiled" in peers else 0,
        autotunes=not arguments.no_autotuning,
        json=arguments.json,
    )
    if not names:
        parser.error(f"{device_type} has no such row in the table of {' or '.join(tables)}")
    for pattern in arguments.patterns:
        if not any(_matches(name, [pattern]) for name in names):
            parser.error(f"no {device_type} row matches {pattern!r}")
    return options


def _matches(name: str, patterns: list[str]) -> bool:
    return not patterns or any(all(word in name for word in p.split()) for p in patterns)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Checks trimtab against float64, times it beside its peers, and prints "
        "Markdown. Exits with 1 if a result is wrong.",
    )
    passes = [pass_.value for pass_ in Pass]
    peers = "; ".join(f"{device}: {' '.join(names)}" for device, names in PEERS.items())
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="PATTERN",
        help="run the rows whose name contains every word of some pattern, such as rms_norm, "
        "'group last bwd2', 'gru after fwd', resnet or overhead; put them before the options "
        "(default: all rows)",
    )
    tables = parser.add_mutually_exclusive_group()
    tables.add_argument(
        "--tables",
        nargs="+",
        choices=TABLES + OTHER_TABLES,
        help=f"default: all but {', '.join(OTHER_TABLES)} and, on the CPU, models; "
        f"or with a pattern {', '.join(TIMED_TABLES)}",
    )
    tables.add_argument(
        "--case",
        nargs="+",
        default=[],
        metavar="NAME",
        help="run just these cases, named as in the sweep: 'layer_norm 37x1001 bfloat16'",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the sweep (default: %(default)s)")
    parser.add_argument(
        "--count",
        type=int,
        default=12,
        help="shapes for each family, in the sweep and among the calls (default: %(default)s)",
    )
    parser.add_argument(
        "--half",
        choices=calls.HALVES,
        default="report",
        help="of the models' calls; kernels are tuned on the other (default: %(default)s)",
    )
    parser.add_argument("--interfaces", nargs="+", choices=list(ROUTES), default=list(ROUTES))
    parser.add_argument("--device", choices=list(PEERS), help="default: cuda if there is a GPU")
    parser.add_argument("--passes", nargs="+", choices=passes, default=passes)
    parser.add_argument(
        "--peers", nargs="*", metavar="PEER", help=f"name none to time trimtab alone ({peers})"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        help="for which a row's contenders take further turns (default: 2, or on a GPU 0.25)",
    )
    parser.add_argument(
        "--compile-seconds",
        type=int,
        default=600,
        help="after which Inductor is given up on a model (default: %(default)s)",
    )
    parser.add_argument(
        "--no-autotuning", action="store_true", help="leave cuDNN to its heuristics in the models"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser
