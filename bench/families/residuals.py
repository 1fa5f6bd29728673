"""Norms with a residual, each held to the time of the same norm without one, for its bytes."""

from dataclasses import replace

from bench import targets
from bench.case import Pass, Row, show_operand
from bench.described import Described, parse

NOTE = "The target is the time of the same norm without a residual, scaled by the bytes moved."

# A whole residual's sum is an output too. An embedding varies by sample and channel.
_WHOLE, _SILU = "residual=x sum=True", "groups=32 activation='silu'"
CASES = {
    "cuda": (
        f"layer_norm x=12608x768:bfloat16 weight=768 bias=768 {_WHOLE}",
        f"layer_norm x=12608x768 weight=768 bias=768 {_WHOLE}",
        f"rms_norm x=16384x2048:bfloat16 weight=2048 {_WHOLE}",
        f"group_norm x=16x320x64x64:bfloat16:last weight=320 bias=320 residual=16x320x1x1 {_SILU}",
        f"group_norm x=1x256x512x512:float16:last weight=256 bias=256 {_WHOLE} {_SILU}",
        f"group_norm x=16x640x32x32 weight=640 bias=640 {_WHOLE} {_SILU}",
    ),
    "cpu": (
        f"layer_norm x=512x768 weight=768 bias=768 {_WHOLE}",
        f"rms_norm x=4096x1024:bfloat16 weight=1024 {_WHOLE}",
        f"group_norm x=2x320x64x64:last weight=320 bias=320 residual=2x320x1x1 {_SILU}",
        f"group_norm x=2x320x64x64:bfloat16 weight=320 bias=320 {_WHOLE} {_SILU}",
    ),
}


def _titled(case: Described) -> Described:
    x, options = case.x, case.options
    addend = "residual" if "sum" in options else "embedding"
    operator = "+".join(filter(None, (addend, case.function, options.get("activation"))))
    return replace(case, title=f"{operator} {show_operand(x.shape, x.dtype)} {x.layout}".rstrip())


def rows(device_type: str) -> list[Row]:
    found = []
    for text in CASES[device_type]:
        case = _titled(parse(text))
        plain = parse(" ".join(w for w in text.split() if not w.startswith(("residual", "sum"))))
        for pass_ in Pass.FORWARD, Pass.BACKWARD:
            share = case.traffic(pass_).total_bytes / plain.traffic(pass_).total_bytes
            target = targets.share_of_baseline(share)
            found.append(Row(case, pass_, target, plain, ("eager", "compiled"), NOTE))
    return found
