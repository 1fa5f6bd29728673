"""The table of patterns, and the sweep that applies it to a graph."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch.fx import Node

from trimtab.torch._backend import (
    activations,
    arithmetic,
    attention,
    branches,
    casts,
    clearing,
    fusions,
    layouts,
    pointwise,
    second_order,
    upsampling,
)
from trimtab.torch._backend import operators as ops
from trimtab.torch._backend.calls import FusedNorm
from trimtab.torch._backend.flow import Flow, element_count, hint_of, is_same_shape
from trimtab.torch._backend.frozen import swap_frozen_norm
from trimtab.torch._backend.leeway import LayoutLeeway, find_leeway, layout_leeway
from trimtab.torch._backend.norms import swap_norm
from trimtab.torch._backend.operators import arguments_of, first_input, name_of
from trimtab.torch._backend.written import swap_normalize, swap_written_norm
from trimtab.torch._layouts import is_channels_last
from trimtab.torch._report import Decision, Unfit

Condition = Callable[[Flow, Node], bool]

FEWEST_BEFORE_INDUCTOR = 2**17  # elements; on fewer, an operator's call costs more than it saves
FEWEST_TO_REPAY_A_COPY = {"cuda": 2**23}  # elements in a sample, in inference


class Pattern(NamedTuple):
    """`rewrite` gives what it did, or None if the node is of no concern. Or it raises `Unfit`, with
    the graph as it was: a pattern that does not match costs speed, and never a result."""

    operators: Iterable[str] | None  # that it starts from; None for a norm that has been swapped
    rewrite: Callable[[Flow, Node], str | None]
    before_inductor: Condition  # whether it also beats Inductor's own code there
    fuses: bool = False  # the report says so, as it does for all that start from a norm


def _always(flow: Flow, node: Node) -> bool:
    return True


def _never(flow: Flow, node: Node) -> bool:
    return False


def _is_over_channels_last_groups(flow: Flow, node: Node) -> bool:
    """Inductor reduces these in several slow steps. It fuses other norms with more than we do."""
    x = flow.tensor(first_input(node))
    if x is None or x.dim() < 4 or name_of(node) not in ("group_norm", "instance_norm"):
        return False
    is_last = is_channels_last(x) or layout_leeway(node) is LayoutLeeway.WANTS_CHANNELS_LAST
    is_large = element_count(x) >= FEWEST_BEFORE_INDUCTOR
    return is_last and is_large and not _is_lost_to_a_copy(flow, node)


def _is_lost_to_a_copy(flow: Flow, node: Node) -> bool:
    """A result that must be channels-first costs us a copy, and Inductor nothing."""
    y = flow.tensor(node)
    if y is None or y.requires_grad or layout_leeway(node) or is_channels_last(y):
        return False
    fewest = FEWEST_TO_REPAY_A_COPY.get(y.device.type, 0)
    return element_count(y) < fewest * hint_of(y.shape[0])


def _adds_a_broadcast(flow: Flow, node: Node) -> bool:
    """Inductor fuses any other addition with the biases before it."""
    given = arguments_of(node.kwargs["input"], "add")
    x, y = flow.tensor(given.get("input")), flow.tensor(given.get("other"))
    return x is not None and y is not None and not is_same_shape(x.shape, y.shape)


def _is_swish_of_a_norm(flow: Flow, node: Node) -> bool:
    return isinstance(getattr(first_input(node), "target", None), FusedNorm)


def _takes_gradients(flow: Flow, node: Node) -> bool:
    """Inductor has no double backward, but may be given a graph that takes the first itself.

    An image of one pixel has both layouts. Inductor then mistakes that of cuDNN's weight gradient.
    """
    x = flow.tensor(first_input(node))
    is_one_pixel = x is not None and is_same_shape(x.shape[2:], [1] * max(x.dim() - 2, 2))
    return flow.takes_gradients and not is_one_pixel


_CLEARING = (
    Pattern(ops.DROPOUTS | ops.CASTS, clearing.drop_idle, _always),
    Pattern(("mul", "div"), clearing.drop_factor_of_one, _never),
    Pattern(("add",), clearing.count_together, _never),
    Pattern(("permute", "transpose", "movedim"), clearing.drop_round_trip, _never),
    Pattern(("chunk",), clearing.view_before_chunks, _never),
)
_FUSING = (
    Pattern(("view",), layouts.allow_any_layout, _always),
    Pattern(("mul", "div"), swap_written_norm, _never),
    Pattern(("normalize",), swap_normalize, _never),
    Pattern(("mul",), swap_frozen_norm, _never),
    Pattern(("scaled_dot_product_attention",), attention.drop_causal_mask, _always),
    Pattern(("permute",), attention.unbind_before_permuting, _never),
    Pattern(("cat",), attention.swap_rotation, _never),
    Pattern(ops.NORMS, swap_norm, _is_over_channels_last_groups),
    Pattern(None, fusions.fuse_casts, _always),
    Pattern(None, fusions.fuse_weight_and_bias, _always),
    Pattern(None, fusions.fuse_permutations, _never),
    Pattern(None, fusions.fuse_weight_and_bias, _never),
    Pattern(None, fusions.fuse_modulation, _always),
    Pattern(None, fusions.fuse_skip, _never),
    Pattern(activations.FORMULAS, activations.swap_written_activation, _is_swish_of_a_norm, True),
    Pattern(None, fusions.fuse_activation, _always),
    Pattern(None, fusions.use_leeway, _always),
    Pattern(("contiguous", "reshape", "add", "mul"), layouts.keep_channels_last, _always),
    Pattern(("mul",), pointwise.join_gates, _never, fuses=True),
    Pattern(None, branches.fuse_residual, _adds_a_broadcast),
    Pattern(None, branches.fuse_gate, _never),
    Pattern(None, branches.fuse_layer_bias, _always),
    Pattern(ops.ACTIVATIONS | {"mul"}, pointwise.fuse_block, _never, fuses=True),
    Pattern(("add",), pointwise.fuse_bias_and_skip, _never, fuses=True),
    Pattern(None, branches.note_whether_input_stays, _always),
    Pattern(None, fusions.choose_twin, _never),
    Pattern(ops.CONVOLUTIONS, arithmetic.route_convolution_bias, _never),
    Pattern(ops.ARITHMETIC, arithmetic.route_arithmetic, _never),
    Pattern(("mean", "adaptive_avg_pool2d"), arithmetic.route_squeeze, _never),
    Pattern(("interpolate",), upsampling.swap_doubling, _never),
    Pattern(ops.REDUCTIONS, arithmetic.route_reduction, _never),
    Pattern(ops.CONVOLUTIONS | {"convolution"}, second_order.route_derivatives, _takes_gradients),
)
_LAST = (Pattern(None, fusions.hand_out_twin, _never),)


def rewrite(flow: Flow, is_before_inductor: bool) -> list[Decision]:
    """Gives its decisions in the graph's order."""
    found = _apply(flow, _CLEARING, is_before_inductor)
    find_leeway(flow)
    found += _apply(flow, _FUSING, is_before_inductor)
    if not is_before_inductor:
        clearing.share_repeats(flow)
        for node in second_order.route_masks(flow):
            reason = "its second derivative sends no zeros back"
            found.append(_note(flow.place(node), _origin(node), "swapped", reason))
        for node in casts.batch_casts(flow):
            reason = "its weight is rounded in one launch with those after it"
            found.append(_note(flow.place(node), _origin(node), "fused", reason))
    found += _apply(flow, _LAST, is_before_inductor)
    return [decision for _, decision in sorted(found, key=lambda each: each[0])]


def _apply(flow: Flow, patterns: Sequence[Pattern], is_before_inductor: bool) -> list[Any]:
    found = []
    for operators, rewrite, before_inductor, fuses in patterns:
        done, left = ("fused", "not fused") if fuses or not operators else ("swapped", "left alone")
        for node in flow.nodes():
            is_norm = isinstance(node.target, FusedNorm)
            if not (is_norm if operators is None else not is_norm and name_of(node) in operators):
                continue
            note = partial(_note, flow.place(node), _origin(node))
            try:
                if not is_before_inductor or before_inductor(flow, node):
                    if reason := rewrite(flow, node):
                        found.append(note(done, reason))
                elif rewrite is swap_norm:
                    raise Unfit("Inductor can fuse more with it, or it is small")
            except Unfit as unfit:
                found.append(note(left, str(unfit)))
    return found


def _note(place: int, origin: tuple[str, str], action: Any, reason: str) -> tuple[int, Decision]:
    return place, Decision(*origin, action, reason)


def _origin(node: Node) -> tuple[str, str]:
    """Dynamo has a module's path as the expression that reached it from the frame."""
    if modules := list(node.meta.get("nn_module_stack", {}).values()):
        path, cls = modules[-1]
        steps = [
            each for each in re.findall(r"\w+", path)[2:] if each not in ("_modules", "_orig_mod")
        ]
        return ".".join(steps), getattr(cls, "__name__", str(cls))
    lines = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    place = f"{Path(lines[-1][0]).name}:{lines[-1][1]}" if lines else node.name
    return place, name_of(node)
