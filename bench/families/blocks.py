"""Norms with their blocks, and pointwise blocks, as real models have them."""

from dataclasses import replace

from bench import targets
from bench.case import Pass, Row, show_operand
from bench.described import Described, parse

NOTE = "The floor counts the block's own operands. The target is 1.3 or 1.6 times that."
PASSES = Pass.FORWARD, Pass.BACKWARD, Pass.DOUBLE_BACKWARD
IMAGE_NORMS = ("group_norm", "instance_norm", "batch_norm")

# With how many of the passes are timed. An operand goes by `channel`, or by `sample` and channel.
_AFFINE = "weight={channel}:float32 bias={channel}:float32"
KINDS = {
    "relu(batch_norm+skip)": (f"batch_norm {_AFFINE} skip=x activation='relu'", 3),
    "gated,adaptive(layer_norm)": (
        "layer_norm residual=x gate={sample} scale={sample} shift={sample} sum=True",
        2,
    ),
    "layer_norm(bias+stream)": (
        "layer_norm residual={stream} input_bias={channel}:float32 "
        f"{_AFFINE} sum=True dtype='bfloat16'",
        2,
    ),
    "silu(film(group_norm))": (
        f"group_norm {_AFFINE} scale={{sample}} shift={{sample}} groups=32 activation='silu'",
        3,
    ),
    "layer_norm(dim=1)": (f"layer_norm {_AFFINE} dim=1", 3),
    "gelu(x+bias)": ("pointwise bias={channel}:float32 activation='gelu' dtype={dtype!r}", 3),
    "swiglu": ("pointwise gate=x activation='silu'", 3),
    "excite": ("pointwise gate={sample}", 2),
    "(x+bias)*scale+stream": (
        "pointwise bias={channel}:float32 gate={channel}:float32 skip={stream}",
        2,
    ),
}

CASES = {
    "cuda": (
        ("relu(batch_norm+skip)", "128x256x56x56:bfloat16:last"),
        ("relu(batch_norm+skip)", "128x1024x14x14:bfloat16:last"),
        ("relu(batch_norm+skip)", "64x512x28x28:float32"),
        ("gated,adaptive(layer_norm)", "64x256x1152:bfloat16"),
        ("layer_norm(bias+stream)", "64x197x768:bfloat16"),
        ("silu(film(group_norm))", "32x256x64x64:bfloat16:last"),
        ("layer_norm(dim=1)", "64x192x56x56:bfloat16"),
        ("gelu(x+bias)", "64x197x3072:bfloat16"),
        ("swiglu", "4x2048x5632:bfloat16"),
        ("excite", "128x240x28x28:bfloat16:last"),
        ("(x+bias)*scale+stream", "64x3136x96:bfloat16"),
    ),
    "cpu": (
        ("relu(batch_norm+skip)", "16x256x28x28:float32:last"),
        ("gated,adaptive(layer_norm)", "8x256x1152:float32"),
        ("layer_norm(bias+stream)", "16x197x768:bfloat16"),
        ("silu(film(group_norm))", "4x256x64x64:float32:last"),
        ("layer_norm(dim=1)", "8x192x56x56:float32"),
        ("gelu(x+bias)", "8x197x3072:float32"),
        ("swiglu", "1x512x5632:bfloat16"),
    ),
}


def _case(kind: str, x: str) -> Described:
    """Of rank 4 it is an image, and otherwise its channels are last."""
    sizes, dtype, *_ = x.split(":")
    batch, *axes = sizes.split("x")
    channel = axes[0] if len(axes) == 3 else axes[-1]
    sample = f"{batch}x{channel}x1x1" if len(axes) == 3 else f"{batch}x1x{channel}"
    function, rest = KINDS[kind][0].split(" ", 1)
    rest = rest.format(channel=channel, sample=sample, stream=f"{sizes}:float32", dtype=dtype)
    case = parse(f"{function} x={x} {rest}")
    title = f"block {kind} {show_operand(case.x.shape, case.x.dtype)} {case.x.layout}"
    return replace(case, title=title.rstrip())


def rows(device_type: str) -> list[Row]:
    found = []
    for kind, x in CASES[device_type]:
        case = _case(kind, x)
        target = targets.near_floor(1.6 if case.function in IMAGE_NORMS else 1.3)
        passes = PASSES[: KINDS[kind][1]]
        found += [Row(case, each, target, None, ("eager", "compiled"), NOTE) for each in passes]
    return found
