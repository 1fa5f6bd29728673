"""torch.compile as a peer."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch

from bench.case import Call, Case, Function, Pass, Row, Tensors
from bench.draw import Draw
from bench.passes import prepare_calls

# Each worker holds a CUDA context and one case's operands.
MOST_WORKERS = 16


def prepare(case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    # These take seconds to import, which a run without this peer should not pay.
    from torch._functorch import config as autograd_config
    from torch._inductor import config as inductor_config
    from torch._inductor.utils import run_and_get_code

    autograd_config.donated_buffer = False  # or a backward pass could run only once
    inductor_config.compile_threads = 1  # no pool of compilers starting up beside the timings

    def compile_and_run() -> tuple[list[Call], Tensors]:
        calls = prepare_calls(case.stock, case, pass_, draws, partial(_compile, pass_))
        return calls, calls[0]()

    (calls, results), sources = run_and_get_code(compile_and_run)
    if results[0].is_cpu and not (sources and all("at::vec::" in code for code in sources)):
        raise RuntimeError("torch.compile emitted no vector code")
    return calls


def _compile(pass_: Pass, function: Function, inputs: Tensors) -> Function:
    if pass_ is Pass.DOUBLE_BACKWARD:
        function = _trace(function, inputs)
    return torch.compile(function, fullgraph=True, dynamic=False)


def _trace(gradient: Function, inputs: Tensors) -> Function:
    """torch.compile refuses double backward, but differentiates a traced first backward."""
    from torch.fx.experimental.proxy_tensor import make_fx

    # Saved outputs are traced as detached, which would cut the second derivative short.
    keep_attached = {torch.ops.aten.detach.default: lambda tensor: tensor}
    # Inductor decomposes cuDNN's norms anyway, and the native ones trace alike on every device.
    with torch.backends.cudnn.flags(enabled=False):
        traced: Function = make_fx(gradient, keep_attached, tracing_mode="fake")(*inputs)
    return traced


def warm_cache(rows: Sequence[Row], device: torch.device) -> None:
    """Compiles the rows on all cores, so that `prepare` only loads them from inductor's cache.

    A job that fails here is compiled again by `prepare`, which reports why. Autotuning
    keeps each kernel's least time, so workers that share a GPU do not mislead it.
    """
    rows = [row for row in rows if "compiled" in row.peers]
    # The slowest go first. A forward pass is cached only together with its backward.
    jobs = dict.fromkeys(
        [(row.case, row.pass_) for row in rows if row.pass_ is Pass.DOUBLE_BACKWARD]
        + [(row.case, Pass.BACKWARD) for row in rows if row.pass_ is not Pass.DOUBLE_BACKWARD]
    )
    workers = min(len(jobs), os.cpu_count() or 1, MOST_WORKERS)
    if workers > 1:
        print("Compiling the torch.compile peer; minutes on a cold cache.", file=sys.stderr)
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            for case, pass_ in jobs:
                pool.submit(_compile_in_worker, case, pass_, device)


def _compile_in_worker(case: Case, pass_: Pass, device: torch.device) -> None:
    has_gradients = any(tensor.requires_grad for tensor in case.inputs(Draw(device, seed=0)))
    prepare(case, pass_ if has_gradients else Pass.FORWARD, [Draw(device, seed=0)])
    torch.cuda.empty_cache()
