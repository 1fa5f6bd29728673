"""How each library spells a described call. Each gives it with its arguments bound, so that a timed
call does nothing else."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import trimtab
import trimtab.torch as tt
from bench.case import Tensors

Named = dict[str, Any]
Spelling = Callable[[str, Named, Named], Any]  # of a function, its operands and its options

NORMS = ("layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm")
REDUCTIONS = ("sum", "mean", "amax", "amin", "var_mean", "vector_norm")
CELLS = ("gru", "lstm", "rnn")
OPTIONS = ("activation", "groups", "rows", "dim", "keepdim", "dtype", "sum", "frozen")
BLOCK = ("residual", "gate", "input_bias", "scale", "shift", "skip")
EPSILON = 1e-5
WEIGHT_NAMES = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")

_ACTIVATIONS = {"gelu_tanh": partial(F.gelu, approximate="tanh"), "tanh": torch.tanh}
_FOR_ARRAYS = {"amax": "max", "amin": "min", "var_mean": "moments", "vector_norm": "l2_norm"}
_IN_NUMPY = {"sub": "subtract", "mul": "multiply", "div": "divide"}


def as_tuple(result: Any) -> Tensors:
    return result if isinstance(result, tuple) else (result,)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def stock(function: str, given: Named, options: Named) -> Any:
    if function in NORMS and not _has_block(given, options):
        return _norm(F, function, given, options)
    if function in NORMS or function == "pointwise":
        return partial(_stock_block, function, given, options)
    return _plain(torch.linalg if function == "vector_norm" else torch, function, given, options)


def trimtab_torch(function: str, given: Named, options: Named) -> Any:
    if function not in (*NORMS, "pointwise"):
        return _plain(tt, function, given, options)
    keywords = _among(options, "activation", "dim")
    if "dtype" in options:
        keywords["out_dtype"] = getattr(torch, options["dtype"])
    if function == "pointwise":
        others = map(given.get, ("bias", "gate", "skip"))
        return partial(tt.pointwise, given["x"], *others, **keywords)
    keywords |= _among(given, *BLOCK)
    keywords |= {"return_sum": True} if "sum" in options else {}
    return partial(_norm(tt, function, given, options), **keywords)


def module(function: str, given: Named, options: Named) -> nn.Module | None:
    """torch.nn's, which holds these very tensors, if it has one."""
    x = given["x"]
    if function not in NORMS or _has_block(given, options):
        return None
    if function == "group_norm":
        made: nn.Module = nn.GroupNorm(options["groups"], x.shape[1])
    elif function in ("layer_norm", "rms_norm"):
        made = (nn.LayerNorm if function == "layer_norm" else nn.RMSNorm)(x.shape[-1], EPSILON)
    else:
        made = (nn.BatchNorm2d if function == "batch_norm" else nn.InstanceNorm2d)(x.shape[1])
    made.to(x.device)
    for name in given.keys() - {"x"}:
        setattr(made, "running_var" if name == "running_variance" else name, given[name])
    return made.train("frozen" not in options)


def trimtab_arrays(function: str, given: Named, options: Named) -> Any:
    """It keeps the operator as `func`, for the gradient passes."""
    keywords = _among(options, "activation", "groups", "dtype")
    if function in REDUCTIONS:
        keywords |= {"axis": options["dim"], "keepdims": "keepdim" in options}
    elif "dim" in options:
        keywords |= {"axis": options["dim"], "only_axis": True}
    elif "rows" in options:
        keywords["axis"] = -options["rows"]
    keywords |= {"epsilon": EPSILON} if function == "rms_norm" else {}
    keywords |= {"use_running_statistics": True} if "frozen" in options else {}
    return partial(getattr(trimtab, _FOR_ARRAYS.get(function, function)), **given, **keywords)


def array_namesake(library: Any, function: str, given: Named, options: Named) -> Any:
    """NumPy's or CuPy's, or None if it has none."""
    if function == "var_mean":
        return lambda: (given["x"].var(options["dim"], ddof=1), given["x"].mean(options["dim"]))
    if function == "vector_norm":
        return partial(library.linalg.norm, given["x"], axis=options["dim"])
    namesake = getattr(library, _IN_NUMPY.get(function, function), None)
    axis = {"axis": options["dim"]} if "dim" in options else {}
    return namesake and partial(namesake, *given.values(), **axis)


@lru_cache(maxsize=8)  # holds all of a row's contenders, so that no timed call builds a module
def layer_on(weights: Tensors, module: type[nn.RNNBase], **options: bool) -> nn.RNNBase:
    """A `module` that has these very tensors as its parameters."""
    first = weights[0]
    arguments: dict[str, Any] = {"device": first.device, "dtype": first.dtype, **options}
    layer = module(input_size=first.shape[1], hidden_size=first.shape[1], **arguments)
    for name, weight in zip(WEIGHT_NAMES, weights, strict=True):
        setattr(layer, name, weight)
    layer.flatten_parameters()
    return layer.train(first.requires_grad)


def _has_block(given: Named, options: Named) -> bool:
    is_around = any(name in given for name in BLOCK)
    return is_around or any(name in options for name in ("activation", "dtype", "dim"))


def _plain(library: Any, function: str, given: Named, options: Named) -> Any:
    if function in CELLS:
        x, *weights = given.values()
        kind = getattr(nn if library is torch else library, function.upper())
        layer = layer_on(tuple(weights), kind)
        return lambda: layer(x)[0]
    return partial(getattr(library, function), *given.values(), **options)


def _norm(library: Any, function: str, given: Named, options: Named) -> Any:
    x, weight, bias = given["x"], given.get("weight"), given.get("bias")
    norm = getattr(library, function)
    if library is F and function != "batch_norm":  # as autocast would
        weight, bias = (each if each is None else each.to(x.dtype) for each in (weight, bias))
    if function == "group_norm":
        return partial(norm, x, options["groups"], weight, bias)
    if function in ("batch_norm", "instance_norm"):
        running = given.get("running_mean"), given.get("running_variance")
        return partial(norm, x, *running, weight, bias, "frozen" not in options)
    row = (x.shape[options["dim"]],) if "dim" in options else x.shape[-options.get("rows", 1) :]
    return partial(
        norm, x, row, *((weight,) if function == "rms_norm" else (weight, bias)), EPSILON
    )


def _stock_block(function: str, given: Named, options: Named) -> Tensor | Tensors:
    x, is_norm = given["x"], function != "pointwise"
    total = x
    if (bias := given.get("input_bias" if is_norm else "bias")) is not None:
        total = total + bias.to(x.dtype)
    if is_norm:
        total = total * given["gate"] if "gate" in given else total
        total = total + given["residual"] if "residual" in given else total
        y = _stock_norm(function, given | {"x": total}, options)
        y = y * (1 + given["scale"]) if "scale" in given else y
        y = y + given["shift"] if "shift" in given else y
        y = _activate(y + given["skip"] if "skip" in given else y, options)
    else:
        y = _activate(total, options)
        y = y * given["gate"] if "gate" in given else y
        y = y + given["skip"] if "skip" in given else y
    if "dtype" in options and y.dtype != torch.float64:  # which is the reference's
        y = y.to(getattr(torch, options["dtype"]))
    return (y, total) if "sum" in options else y


def _stock_norm(function: str, given: Named, options: Named) -> Tensor:
    if "dim" not in options:
        y: Tensor = _norm(F, function, given, options)()
        return y
    rows = given | {"x": given["x"].movedim(options["dim"], -1)}
    return _stock_norm(function, rows, {}).movedim(-1, options["dim"]).contiguous()


def _among(named: Named, *names: str) -> dict[str, Any]:
    return {name: named[name] for name in names if name in named}


def _activate(t: Tensor, options: Named) -> Tensor:
    name = options.get("activation")
    activate: Any = name and (_ACTIVATIONS.get(name) or getattr(F, name))
    return activate(t) if name else t
