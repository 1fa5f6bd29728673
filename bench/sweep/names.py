"""Reads a case back from its name."""

import re
from typing import Any

import torch

from bench.any_shape import AnyCase
from bench.families.arithmetic import Arithmetic
from bench.families.norms import GROUPS, Norm
from bench.families.recurrent import Recurrent
from bench.families.reductions import Reduction

SHAPE = r"[1-9]\d*(?:x[1-9]\d*)*"
OPERAND = rf"(?P<shape>{SHAPE}) (?P<dtype>float32|float16|bfloat16)"
NORM_OPTIONS = r"(?P<last> last)?(?: groups=(?P<groups>\d+))?"
NORM = rf"(?P<kind>layer|rms|group|batch)_norm(?:\+silu)? {OPERAND}{NORM_OPTIONS}"
ARITHMETIC = rf"(?P<kind>add|mul|div) {OPERAND} by (?P<other>{SHAPE})"
REDUCTION = rf"(?P<kind>sum|var_mean|amax|vector_norm) {OPERAND} over \((?P<axes>[\d, ]+)\)"
RECURRENT = rf"(?P<kind>gru|lstm|rnn) (?=\d+x\d+x\d+ ){OPERAND}(?: reset-after)?"


def parse_case(name: str) -> AnyCase:
    if found := re.fullmatch(NORM, name):
        groups = int(found["groups"] or GROUPS)
        return Norm(*_kind_and_operand(found), bool(found["last"]), groups)
    if found := re.fullmatch(ARITHMETIC, name):
        return Arithmetic(*_kind_and_operand(found), _integers(found["other"]))
    if found := re.fullmatch(REDUCTION, name):
        return Reduction(*_kind_and_operand(found), _integers(found["axes"]))
    if found := re.fullmatch(RECURRENT, name):
        steps, batch, hidden = _integers(found["shape"])
        return Recurrent((steps, batch, hidden), getattr(torch, found["dtype"]), found["kind"])
    raise ValueError(f"{name!r} is not the name of a case, such as 'layer_norm 37x1001 bfloat16'")


def _kind_and_operand(found: re.Match[str]) -> tuple[Any, tuple[int, ...], torch.dtype]:
    return found["kind"], _integers(found["shape"]), getattr(torch, found["dtype"])


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
