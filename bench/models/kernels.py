"""The device's time for one step, from the profiler."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

STEPS, LISTED = 3, 25
# Matrix products, convolutions and attention. Inductor's own kernels are named after those too.
_PRODUCT = re.compile(
    r"(?!triton_(poi|red|per)).*"
    r"(gemm|gemv|cutlass|nvjet|xmma|splitK|conv(?!ert)|[dw]grad|fprop|winograd|fft|flash|fmha|sdpa)",
    re.IGNORECASE,
)


class DeviceTime(NamedTuple):
    total: float
    between: float
    longest: dict[str, float]  # of the kernels between the products


def device_time(step: Callable[[], object]) -> DeviceTime:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(STEPS):
            step()
    assert profiler.profiler is not None
    origin = profiler.profiler.kineto_results.trace_start_ns()  # a float would lose the nanoseconds
    spans = [
        ((each.start_ns() - origin) / 1e3, (each.end_ns() - origin) / 1e3, each.name())
        for each in profiler.profiler.kineto_results.events()
        if each.device_type() == DeviceType.CUDA and not each.is_user_annotation()
    ]
    products = {name for name in {each[2] for each in spans} if is_product(name)}
    others = Counter[str]()
    for start, end, name in spans:
        others[name] += 0 if name in products else round((end - start) * 1e3)
    total = covered(each[:2] for each in spans)
    between = total - covered(each[:2] for each in spans if each[2] in products)
    longest = {name: time / 1e3 / STEPS for name, time in others.most_common(LISTED)}
    return DeviceTime(total / STEPS, between / STEPS, longest)


def is_product(kernel: str) -> bool:
    return _PRODUCT.match(kernel) is not None


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union, since trimtab's launches overlap."""
    length, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        length += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return length
