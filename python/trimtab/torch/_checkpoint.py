"""Non-reentrant checkpointing, which pairs what two runs of a function save by order alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.compiler import is_dynamo_compiling

from trimtab.torch._private import StopRecomputation, top_saved_tensor_hooks

_HOOKS = ("_checkpoint_hook", "_recomputation_hook")


class _Run(NamedTuple):
    choices: list[bool]  # those of the first run
    replay: Iterator[bool] | None  # in a recomputation


def as_in_first_run(choice: bool) -> bool:
    """Gives `choice`, or in a recomputation the one that was made at this point before.

    Hooks and modes may come and go between the two, and must not change what is saved.
    """
    if (
        is_dynamo_compiling()
        or top_saved_tensor_hooks(False) is None
        or (run := _current_run()) is None
    ):
        return choice
    if run.replay is not None:
        return next(run.replay, choice)
    run.choices.append(choice)
    return choice


def is_checkpointed() -> bool:
    return _current_run() is not None


def is_recomputing() -> bool:
    run = None if is_dynamo_compiling() else _current_run()
    return run is not None and run.replay is not None


@contextmanager
def stopping_late() -> Iterator[None]:
    """A recomputation stops at the last tensor that is saved. This lets the block end first."""
    pack, unpack = top_saved_tensor_hooks(False)
    stops = []

    def pack_and_go_on(tensor: torch.Tensor) -> Any:
        try:
            return pack(tensor)
        except StopRecomputation:
            stops.append(True)
            return tensor.detach()

    with saved_tensors_hooks(pack_and_go_on, unpack):
        yield
    if stops:
        raise StopRecomputation


def _current_run() -> _Run | None:
    """Each run has a pack hook of its own, which closes over what the runs share."""
    pack = (top_saved_tensor_hooks(False) or (None,))[0]
    hook: Any = getattr(pack, "__wrapped__", pack)
    if getattr(hook, "__qualname__", "").partition(".")[0] not in _HOOKS:
        return None
    if "trimtab_run" not in vars(hook):
        cells = dict(zip(hook.__code__.co_freevars, hook.__closure__, strict=True))
        is_first = "frame" in cells
        frame = (
            cells["frame"].cell_contents if is_first else cells["target_frame_ref"].cell_contents()
        )
        choices = vars(frame).setdefault("trimtab_choices", [])
        hook.trimtab_run = _Run(choices, None if is_first else iter(choices))
    run: _Run = hook.trimtab_run
    return run
