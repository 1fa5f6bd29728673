"""What trimtab is timed against. A peer that cannot run a row raises, and is shown as missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from bench.case import Call, Case, Function, Pass
from bench.draw import Draw
from bench.passes import prepare_calls
from bench.peers import compiled, cudnn_batch_norm, cudnn_rnn, liger, onednn, onnx_runtime, quack


@dataclass(frozen=True)
class Peer:
    prepare: Callable[[Case, Pass, Sequence[Draw]], list[Call]]  # gives one call for each draw
    captured: bool = True  # in a CUDA graph, on a GPU


def _stock(case: Case, pass_: Pass, draws: Sequence[Draw]) -> list[Call]:
    function: Function = case.stock
    if pass_ is Pass.GRADIENT_PENALTY:  # cuDNN's layers have no double backward
        function = torch.backends.cudnn.flags(enabled=False)(function)
    return prepare_calls(function, case, pass_, draws)


_PYTORCH = {"eager": Peer(_stock), "compiled": Peer(compiled.prepare)}
PEERS: dict[str, dict[str, Peer]] = {
    "cpu": {**_PYTORCH, "onnxruntime": Peer(onnx_runtime.prepare), "onednn": Peer(onednn.prepare)},
    "cuda": {
        **_PYTORCH,
        "liger": Peer(liger.prepare),
        "quack": Peer(quack.prepare),
        **{
            name: Peer(partial(cudnn_batch_norm.prepare, mode))
            for name, mode in cudnn_batch_norm.MODES.items()
        },
        "torch.nn-eager": Peer(_stock, captured=False),
        "torch.nn-graph": Peer(_stock),
        **{
            name: Peer(partial(cudnn_rnn.prepare, number))
            for name, number in cudnn_rnn.ALGORITHMS.items()
        },
    },
}
