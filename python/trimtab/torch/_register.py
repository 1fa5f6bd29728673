"""Makes a pass known to autograd, and an operator `torch.ops.trimtab.*` of it.

An exported program names these operators, so their schemas may only gain arguments with defaults.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from trimtab._checks import dtype_name
from trimtab.torch._batch import Batch
from trimtab.torch._function import BareFunction
from trimtab.torch._host import node
from trimtab.torch._modes import is_forward_mode, is_traced
from trimtab.torch._pass import ABSENT, Pass, Tensors, needs_graph
from trimtab.torch._private import ORDERED_EFFECT, below_autograd, set_forward_grad, single_level
from trimtab.torch._stock import is_exporting_to_onnx
from trimtab.torch._tape import attach_tape

PassType = TypeVar("PassType", bound=type[Pass])

_library = torch.library.Library("trimtab", "DEF")


def register(schema: str, *, has_sync_twin: bool = False) -> Callable[[PassType], PassType]:
    """An operator named sync_* has a collective. A twin takes the calls with a `process_group`."""

    def decorate(chosen: PassType) -> PassType:
        if "ScalarType" in schema:
            # AOTInductor 2.11 hands an operator the wrong dtype, so its name goes along.
            named = _define(chosen, schema.replace(") ->", ', str dtype_name="") ->'))
            at = _position(named, "dtype")
            chosen.operator = lambda *flat: named(*flat, dtype_name(flat[at]))
        elif has_sync_twin:
            alone, twin = _define(chosen, schema), _define(chosen, f"sync_{schema}")
            at = _position(twin, "process_group")
            chosen.operator = lambda *flat: (twin if flat[at] else alone)(*flat)
        else:
            chosen.operator = _define(chosen, schema)
        if chosen.is_differentiable:
            chosen.apply = _eager_function(chosen).apply
        if chosen.taped_inputs:
            attach_tape(chosen)
        return chosen

    return decorate


def _position(operator: Any, argument: str) -> int:
    return [field.name for field in operator._schema.arguments].index(argument)


def _with_named_dtype(operator: Any, flat: tuple[Any, ...]) -> tuple[Any, ...]:
    """The dispatcher leaves out a name that is the default."""
    if not isinstance(flat[-1], str):
        return flat
    at = _position(operator, "dtype")
    return *flat[:at], getattr(torch, flat[-1], flat[at]), *flat[at + 1 : -1]


def _define(chosen: type[Pass], schema: str) -> Any:
    name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(torch.ops.trimtab, name).default
    names = [field.name for field in operator._schema.arguments if "Tensor" in str(field.type)]
    chosen.tensor_count, has_dtype = len(names), "ScalarType" in schema

    def adapt(kernel: Callable[..., Tensors], tries_kernel: bool = False) -> Callable[..., Any]:
        def run(*flat: Any) -> Any:
            if tries_kernel and not is_traced() and (outputs := chosen.kernel.try_operator(*flat)):
                return _as_returned(outputs, flat)
            given = _with_named_dtype(operator, flat) if has_dtype else flat
            return _as_returned(kernel(*_arguments(chosen, given)), flat)

        return run

    def run_batched(info: Any, axes: tuple[Any, ...], *flat: Any) -> Any:
        return _batched(
            chosen, info, axes, *(_with_named_dtype(operator, flat) if has_dtype else flat)
        )

    _library.impl(name, adapt(chosen.run_as_operator), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, adapt(partial(_fake, chosen, names)), lib=_library)
    torch.library.register_vmap(operator, run_batched, lib=_library)
    if chosen.is_differentiable:
        kernel = partial(_differentiated, chosen, _operator_function(chosen))
    else:
        kernel = partial(_below_autograd, chosen)
    _library.impl(name, adapt(kernel, chosen.kernel is not None), "Autograd")
    if chosen.kernel is not None and node is not None:
        node.implement(name, chosen.kernel.capsule)
    if name.startswith("sync_") and ORDERED_EFFECT is not None:
        # A compiler may reorder calls by their sizes, which differ between ranks.
        _library._register_effectful_op(operator.name(), ORDERED_EFFECT)
    return operator


def _arguments(chosen: type[Pass], flat: tuple[Any, ...]) -> tuple[Any, ...]:
    return chosen.unflatten(*[tuple(each) if isinstance(each, list) else each for each in flat])


def _as_returned(outputs: Tensors, flat: tuple[Any, ...]) -> Any:
    if len(outputs) == 1:
        return outputs[0]
    beside = next(each for each in (*outputs, *flat) if isinstance(each, Tensor))
    return tuple(beside.new_empty((0,), dtype=ABSENT) if each is None else each for each in outputs)


def _fake(chosen: type[Pass], names: list[str], *arguments: Any) -> Any:
    placed = [
        (name, each.device)
        for name, each in zip(names, arguments, strict=False)
        if isinstance(each, Tensor) and not (each.dim() == 0 and each.device.type == "cpu")
    ]
    for name, device in placed:
        if device != placed[0][1]:
            raise RuntimeError(f"{name}: is on device {device}, and %s on %s" % placed[0])
    return chosen.allocate(*arguments)


def _batched(chosen: type[Pass], info: Any, axes: tuple[Any, ...], *flat: Any) -> tuple[Any, Any]:
    count = chosen.tensor_count
    batch = Batch(info.batch_size, [axis is not None for axis in axes[:count]])
    moved = [
        each if axis is None else each.movedim(axis, 0)
        for each, axis in zip(flat[:count], axes, strict=False)
    ]
    outputs = chosen.fold(batch, *_arguments(chosen, (*moved, *flat[count:])))
    if outputs is None:
        samples = [
            chosen.operate(*batch.sample(moved, index), *flat[count:])
            for index in range(max(batch.size, 1))
        ]
        outputs = [
            None if each[0] is None else torch.stack(each)[: batch.size]
            for each in zip(*samples, strict=True)
        ]
    axes = tuple(None if each is None else 0 for each in outputs)
    return _as_returned(outputs, flat), axes if len(axes) > 1 else 0


# ---- Autograd ----


def _function(chosen: type[Pass], **methods: Callable[..., Any]) -> Any:
    namespace = {name: staticmethod(method) for name, method in methods.items()}
    return type(chosen.__name__, (BareFunction,), namespace)


def _record(chosen: type[Pass], ctx: Any, arguments: tuple[Any, ...], outputs: Tensors) -> Tensors:
    ctx.set_materialize_grads(False)
    constants = chosen.save(ctx, arguments, outputs)
    if constants:
        constants = [each for each in constants if each is not None]
        ctx.mark_non_differentiable(*constants)
    return constants


def _eager_function(chosen: type[Pass]) -> Any:
    def forward(ctx: Any, *arguments: Any) -> Any:
        outputs = chosen.run(*arguments)
        _record(chosen, ctx, arguments, outputs)
        return outputs

    return _function(chosen, forward=forward, backward=chosen.backward)


def _operator_function(chosen: type[Pass]) -> Any:
    """Serves one level of `torch.func`, as a built-in operator's node does, and leaves the rest.

    PyTorch turns differentiation off around these methods, but the outer levels need it.
    """
    count = chosen.tensor_count

    def forward(ctx: Any, *given: Any) -> Any:
        *arguments, (records, has_tangents) = given
        with torch.set_grad_enabled(records), set_forward_grad(True):
            outputs = _below_autograd(chosen, *arguments)
        constants = _record(chosen, ctx, given[:-1], outputs)
        if has_tangents:
            ctx.others = [None if isinstance(each, Tensor) else each for each in arguments]
            ctx.is_constant = [any(each is other for other in constants) for each in outputs]
            tensors = [each if isinstance(each, Tensor) else None for each in arguments]
            ctx.save_for_forward(*tensors, *outputs)
        return outputs

    def backward(ctx: Any, *gradients: Tensor | None) -> Tensors:
        return *chosen.backward(ctx, *gradients), None

    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensors:
        saved = ctx.saved_tensors
        outputs = saved[len(ctx.others) :]
        with set_forward_grad(True):
            arguments = [
                other if each is None else unpack_dual(each, level=0).primal
                for each, other in zip(saved, ctx.others, strict=False)
            ]
            pairs = zip(tangents[:count], arguments, strict=False)
            given = [None if each is None else each.to(primal.dtype) for each, primal in pairs]
            found = chosen.tangents(arguments, outputs, given)
        return tuple(
            None if is_constant or not _is_float(output) else _or_zeros(tangent, output)
            for tangent, output, is_constant in zip(found, outputs, ctx.is_constant, strict=True)
        )

    return _function(chosen, forward=forward, backward=backward, jvp=jvp)


def _differentiated(chosen: type[Pass], function: Any, *arguments: Any) -> Any:
    if chosen.as_stock and is_exporting_to_onnx():
        return chosen.as_stock(*arguments)
    has_tangents = is_forward_mode() and any(
        _is_float(each) and unpack_dual(each, level=0).tangent is not None for each in arguments
    )
    if has_tangents and chosen.composed:
        pairs = zip(chosen.composed(*arguments), chosen.allocate(*arguments), strict=True)
        return [None if like is None else _or_zeros(each, like) for each, like in pairs]
    if not (has_tangents or needs_graph(arguments)):
        return _below_autograd(chosen, *arguments)
    arguments = chosen.for_autograd(arguments)
    with single_level():
        return function.apply(*arguments, (torch.is_grad_enabled(), has_tangents))


def _below_autograd(chosen: type[Pass], *arguments: Any) -> Any:
    with below_autograd():
        return chosen.operate(*chosen.flatten(*arguments))


def _is_float(argument: object) -> bool:
    return isinstance(argument, Tensor) and argument.is_floating_point()


def _or_zeros(tensor: Tensor | None, like: Tensor) -> Tensor:
    return torch.zeros_like(like) if tensor is None else tensor.to(like.dtype)
