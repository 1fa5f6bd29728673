"""Runs the regions that Dynamo leaves for AOTAutograd as the script itself would have."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import checkpoint

from trimtab.torch._backend.flow import Flow
from trimtab.torch._function import BareFunction
from trimtab.torch._modes import is_transformed
from trimtab.torch._private import set_grad_enabled


def bodies_of(module: GraphModule) -> list[GraphModule]:
    """Of its checkpoints and its nested regions. Several calls may share one."""
    calls = _calls(module, "tag_activation_checkpoint") + _calls(module, "invoke_subgraph")
    return list(dict.fromkeys(_body(module, each.args[0]) for each in calls))


def run_regions_eagerly(module: GraphModule) -> None:
    for node in _calls(module, "invoke_subgraph"):
        node.target = _invoke
    for node in _calls(module, "tag_activation_checkpoint"):
        body, *operands = node.args
        node.target, node.args = (
            _checkpoint,
            (body, _states(_body(module, body), operands), *operands),
        )
    for node in _calls(module, "autograd_function_apply"):
        for body in node.args[:2]:
            _leave_gradient_mode_alone(_body(module, body))
        operator: Any = node.target
        node.target, node.args = _apply, (operator, *node.args)


def _calls(module: GraphModule, name: str) -> list[Node]:
    calls = (each for each in module.graph.nodes if each.op == "call_function")
    return [each for each in calls if getattr(each.target, "__name__", "") == name]


def _body(module: GraphModule, node: Any) -> GraphModule:
    body = module.get_submodule(node.target)
    assert isinstance(body, GraphModule)
    return body


def _invoke(body: GraphModule, _: str, *args: Any) -> Any:
    return body.forward(*args)


def _states(body: GraphModule, operands: list[Any]) -> tuple[int, ...]:
    """The places of the buffers. Dynamo has made arguments of them, and those may not change."""
    flow, places = Flow(body.graph), []
    for at, (inner, outer) in enumerate(
        zip(body.graph.find_nodes(op="placeholder"), operands, strict=True)
    ):
        is_buffer = "_dynamo_static_input_type" in outer.meta.get("tensor_dict", {})
        is_constant = not getattr(outer.meta.get("example_value"), "requires_grad", True)
        if is_constant and outer.op == "placeholder" and (is_buffer or flow.storage(inner).writes):
            places.append(at)
    return tuple(places)


def _checkpoint(body: GraphModule, states: tuple[int, ...], *args: Any, **kwargs: Any) -> Any:
    """Dynamo's operator only tags the region, or recomputes it with other random numbers."""
    held = {at: args[at] for at in states}

    def run(*given: Any) -> Any:
        return body.forward(*[held.get(at, each) for at, each in enumerate(given)])

    if "_checkpoint_context_fn" in body.meta:
        kwargs["context_fn"] = body.meta["_checkpoint_context_fn"]
    return checkpoint(
        run, *[None if at in held else each for at, each in enumerate(args)], **kwargs
    )


def _leave_gradient_mode_alone(body: GraphModule) -> None:
    """Dynamo turns it off around a backward method, which silently loses the second derivative."""
    switches = body.graph.find_nodes(op="call_function", target=set_grad_enabled)
    if len(switches) > 1 and switches[0].args == (False,):
        body.graph.erase_node(switches[0])
        body.graph.erase_node(switches[-1])
        body.recompile()


def _apply(
    operator: Any, forward: GraphModule, backward: GraphModule, *args: Any, **kwargs: Any
) -> Any:
    """Dynamo's operator hides what it saves from checkpoints, and never frees it."""
    constants, saved = kwargs["non_differentiable_idx"], kwargs.get("saved_for_backward_idx")
    is_unusual = sum(map(bool, kwargs.values())) > bool(constants) + bool(saved)
    if saved is None or is_unusual or is_transformed():  # PyTorch 2.10 does not say what is saved
        return operator(forward, backward, *args, **kwargs)
    return _Traced.apply(*args, (forward, backward, constants, saved))


class _Traced(BareFunction):
    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        forward, ctx.body, constants, ctx.places = arguments[-1]
        outputs, kept = forward.forward(*arguments[:-1])
        ctx.save_for_backward(*(kept[at] for at in ctx.places))
        ctx.kept = [None if at in ctx.places else each for at, each in enumerate(kept)]
        ctx.mark_non_differentiable(*(outputs[at] for at in constants))
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        kept = list(ctx.kept)
        for at, tensor in zip(ctx.places, ctx.saved_tensors, strict=True):
            kept[at] = tensor
        return *ctx.body.forward(*gradients, *kept), None
