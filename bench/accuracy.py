"""Compares a result with the same pass in float64."""

import math

import torch

from bench.case import Case, Pass, Tensors
from bench.draw import Draw
from bench.passes import prepare_calls

INT8_STEP = 1 / 128  # as a share of the type's range on one side


def reference(case: Case, pass_: Pass, device: torch.device, seed: int) -> Tensors:
    """Only the results outlive this call: the float64 autograd graph is many times their size."""
    with torch.backends.cudnn.flags(enabled=False):
        (call,) = prepare_calls(case.stock, case, pass_, [Draw(device, seed, widen=True)])
        return tuple(result.detach() for result in call())


def relative_error(results: Tensors, expected: Tensors) -> float:
    """The worst result's error, in the 2-norm or the max norm, which sees a single bad element."""
    errors = []
    for result, exact in zip(results, expected, strict=True):
        if result.shape != exact.shape:
            return math.inf
        if result.dtype == torch.bool:
            errors.append(float((result != exact).any()))
            continue
        if result.dtype == torch.int8:
            errors.append(float((result.short() - exact).abs().max()) * INT8_STEP)
            continue
        difference = result.detach() - exact.detach()
        for order in (2, math.inf):
            distance, size = (
                torch.linalg.vector_norm(t, order) for t in (difference, exact.detach())
            )
            errors.append(float(distance / size))
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def tolerance(dtype: torch.dtype) -> float:
    """Twice the rounding of a 16-bit result, room for long float32 sums, or one step of int8."""
    return INT8_STEP if dtype == torch.int8 else max(torch.finfo(dtype).eps, 1e-4)
