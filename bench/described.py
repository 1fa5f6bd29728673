"""Any call of an operator, as one line of text: the function, its operands and its options.

    batch_norm x=128x256x56x56:bfloat16:last weight=256:float32 skip=x activation='relu'

Operands have their names from C. One has x's dtype unless it names another, and `skip=x` is like x
in every way. A layout is `last` for channels-last, `sliced`, `transposed`, or `swapped` for axes 1
and 2. An operand that ends in `fixed` needs no gradient.
"""

import math
from ast import literal_eval
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bench import spellings
from bench.case import Pass, Tensors, Traffic, show_shape
from bench.draw import Draw

LAYOUTS = ("last", "sliced", "transposed", "swapped")
KINKED = ("relu", "relu6", "leaky_relu", "hardswish")


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    layout: str = ""
    is_fixed: bool = False

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Described:
    """The options are `activation`, `groups`, `rows` (the rank of a row), `dim`, `keepdim`,
    `dtype`, `sum` (it is an output too) and `frozen` (by the running statistics)."""

    function: str
    named_operands: tuple[tuple[str, Operand], ...]
    named_options: tuple[tuple[str, Any], ...] = ()
    training: bool = True
    title: str = ""

    @property
    def operands(self) -> dict[str, Operand]:
        return dict(self.named_operands)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.named_options)

    @property
    def x(self) -> Operand:
        return self.named_operands[0][1]

    @property
    def name(self) -> str:
        words = [f"{name}={self._show(name, each)}" for name, each in self.named_operands]
        words += [f"{name}={value!r}".replace(" ", "") for name, value in self.named_options]
        return self.title or " ".join((self.function, *words))

    @property
    def dtype(self) -> torch.dtype:
        """The narrowest."""
        dtypes = [each.dtype for each in self.operands.values()] + [self._y_dtype()]
        return min(dtypes, key=lambda dtype: dtype.itemsize)

    @property
    def second_order_inputs(self) -> tuple[int, ...]:
        return tuple(at for at, name in enumerate(self.operands) if name in ("x", "weight", "gate"))

    def with_operands(self, operands: dict[str, Operand]) -> "Described":
        return replace(self, named_operands=tuple(operands.items()))

    def inputs(self, draw: Draw) -> Tensors:
        return tuple(self._draw(name, each, draw) for name, each in self.named_operands)

    def stock(self, *inputs: Tensor) -> Tensors:
        return spellings.as_tuple(self.bound(spellings.stock, inputs)())

    def trimtab(self, *inputs: Tensor) -> Tensors:
        return spellings.as_tuple(self.bound(spellings.trimtab_torch, inputs)())

    def bound(self, spelling: spellings.Spelling, inputs: Any) -> Any:
        return spelling(self.function, dict(zip(self.operands, inputs, strict=True)), self.options)

    def onnx(self) -> str:
        raise NotImplementedError

    def traffic(self, pass_: Pass) -> Traffic:
        count, unit = math.prod(self.x.shape), self.dtype.itemsize
        sizes = {
            name: each.dtype.itemsize // unit
            for name, each in self.named_operands
            if math.prod(each.shape) == count
        }
        y = self._y_dtype().itemsize // unit
        moved = self._norm_moves if self.function in spellings.NORMS else self._other_moves
        return Traffic(*moved(sizes, y, pass_), count * unit)

    def _norm_moves(self, sizes: dict[str, int], y: int, pass_: Pass) -> tuple[int, int]:
        """Reads and writes, in tensors of x's shape and the narrowest dtype."""
        x, given, options = sizes["x"], self.operands, self.options
        total = max(x, sizes.get("residual", 0))
        if pass_ is Pass.FORWARD:
            has_sum = bool(given.keys() & {"residual", "gate", "input_bias"})
            stores_sum = has_sum and (self.training or "sum" in options)
            return sum(sizes.values()), y + total * stores_sum
        skip = sizes.get("skip", 0) * ("activation" in options)
        if pass_ is Pass.DOUBLE_BACKWARD:
            return 2 * total + y + skip, total + y
        dbranch = x * ("residual" in sizes and ("gate" in given or x != total))
        reads = total + y + skip + total * ("sum" in options) + x * ("gate" in given)
        return reads, total + skip + dbranch

    def _other_moves(self, sizes: dict[str, int], y: int, pass_: Pass) -> tuple[int, int]:
        x, factor = sizes["x"], sizes.get("gate", 0)
        if pass_ is Pass.FORWARD:
            return sum(sizes.values()), y * (self.function not in spellings.REDUCTIONS)
        is_linear = self.function in ("add", "sub", "pointwise") and not (
            "activation" in self.options or "gate" in self.operands
        )
        if is_linear:
            return y, x * (x != y)
        if "activation" not in self.options and any(o.is_fixed for o in self.operands.values()):
            return y + factor, x
        second = pass_ is Pass.DOUBLE_BACKWARD
        return x + y + factor + x * second, x + factor + y * second

    def _y_dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.x.dtype
        for name in self.operands.keys() & {"residual", "skip"}:
            dtype = torch.promote_types(dtype, self.operands[name].dtype)
        return getattr(torch, self.options["dtype"]) if "dtype" in self.options else dtype

    def _show(self, name: str, operand: Operand) -> str:
        if name != "x" and operand == self.x:
            return "x"
        dtype = spellings.dtype_name(operand.dtype) * (name == "x" or operand.dtype != self.x.dtype)
        words = show_shape(operand.shape), dtype, operand.layout, "fixed" * operand.is_fixed
        return ":".join(filter(None, words))

    def _draw(self, name: str, operand: Operand, draw: Draw) -> Tensor:
        centre, deviation = self._distribution(name, operand)
        values = draw.normal(
            operand.shape, operand.dtype, deviation=deviation, layout=operand.layout, centre=centre
        )
        if name.startswith("running"):
            return values.abs_()
        # Statistics by channel take such a bias out again, so its gradient is only rounding.
        is_bias = name in ("input_bias", "residual") and operand.shape != self.x.shape
        cancels = is_bias and self.function in ("batch_norm", "instance_norm")
        is_learned = self.training and not (cancels or operand.is_fixed or self.function == "less")
        if name.endswith(("weight", "bias")):
            return nn.Parameter(values, is_learned)
        return values.requires_grad_(is_learned)

    def _distribution(self, name: str, operand: Operand) -> tuple[float, float]:
        """Values keep clear of an activation's kinks, where rounding would decide the gradient."""
        if self.function in spellings.CELLS and name != "x":
            return 0, 1 / math.sqrt(3 * self.x.shape[-1])
        if name == "running_variance" or (name, self.function) == ("y", "div"):
            return 1, 0.02
        if self.options.get("activation") in KINKED:
            return {"x": (1.5, 0.1), "weight": (1.2, 0.02), "gate": (1, 0.02)}.get(name, (0, 0.02))
        return 0, 1


def parse(text: str, title: str = "") -> Described:
    function, *words = text.split()
    operands: dict[str, Operand] = {}
    options = {}
    for name, value in (word.split("=") for word in words):
        if name in spellings.OPTIONS:
            options[name] = literal_eval(value)
        else:
            operands[name] = operands["x"] if value == "x" else _operand(value, operands.get("x"))
    return Described(function, tuple(operands.items()), tuple(options.items()), title=title)


def _operand(text: str, x: Operand | None) -> Operand:
    shape, *others = text.removesuffix(":fixed").split(":")
    layout = others.pop() if others and others[-1] in LAYOUTS else ""
    dtype = getattr(torch, others[0]) if others else x.dtype if x else torch.float32
    return Operand(tuple(map(int, shape.split("x"))), dtype, layout, text.endswith(":fixed"))
