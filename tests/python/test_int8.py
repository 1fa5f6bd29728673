"""int8 group norm, and the conversions for its blocked layout."""

import math
import random

import pytest
import torch
from norm_cases import ACTIVATIONS, SLOPE, assert_matches
from random_tensors import FLOATS, assert_equal, random_shape, random_tensor
from torch.nn import functional

import trimtab.torch as tt

SCALES = {"input_scale": 0.05, "output_scale": 0.03}


def to_blocks(steps):
    """Rounds [N, C, ...] into the blocked layout."""
    steps = steps.nan_to_num(0).round().clamp(-128, 127).to(torch.int8).movedim(1, -1)
    blocks = math.ceil(steps.shape[-1] / 32)
    padded = functional.pad(steps, (0, 32 * blocks - steps.shape[-1]))
    return padded.unflatten(-1, (blocks, 32)).movedim(-2, 1).contiguous()


def random_steps(shape):
    return torch.randint(-128, 128, shape).double()


def assert_within_a_step(y, steps, groups, weight=None, bias=None, eps=1e-5, activation=None):
    """Nearly all values must be right: a step is allowed only for those close to a half."""
    exact = torch.group_norm(SCALES["input_scale"] * steps, groups, eps=eps)
    along = (-1,) + (1,) * (steps.dim() - 2)
    exact = exact if weight is None else exact * weight.detach().cpu().double().reshape(along)
    exact = exact if bias is None else exact + bias.detach().cpu().double().reshape(along)
    expected = to_blocks(ACTIVATIONS[activation](exact) / SCALES["output_scale"])
    assert (y.shape, y.dtype) == (expected.shape, torch.int8)
    distance = (y.cpu().int() - expected.int()).abs()
    assert (distance <= to_blocks(torch.ones_like(steps))).all()  # and the padding is 0
    assert distance.sum() <= 1 + 0.01 * steps.numel()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_random_conversions(device, dtype):
    rng = random.Random(str(dtype))
    for _ in range(12):
        samples, *spatial = random_shape(rng, rng.randint(1, 6))
        channels = rng.choice([0, 1, 3, 32, 35, 70])
        x = random_tensor(rng, (samples, channels, *spatial), dtype, device)
        q = tt.quantize_blocked(x, 2**-7)
        assert_equal(q, to_blocks(128 * x.cpu().double()))
        back = tt.dequantize_blocked(q, 2**-7, channels, dtype=dtype)
        assert back.is_contiguous()
        assert_equal(back, ((128 * x.double()).round().clamp(-128, 127) / 128).to(dtype))


def test_rounding_clamping_and_nan(device):
    x = torch.tensor([[0.5, 1.5, -2.5, 1e9, -math.inf, math.nan]], device=device)
    assert tt.quantize_blocked(x, 1)[0, 0].tolist() == [0, 2, -2, 127, -128, 0] + [0] * 26


def test_dequantizes_to_float32_by_default(device):
    steps = random_steps((2, 35, 3))
    x = tt.dequantize_blocked(to_blocks(steps).to(device), torch.tensor(0.1), 35)
    assert x.dtype == torch.float32
    assert_matches(x, 0.1 * steps)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("channels", "groups"), [(3, 1), (35, 5), (64, 32), (96, 32), (96, 2), (70, 70)]
)
def test_random_norms(device, activation, channels, groups):
    rng = random.Random(f"{activation} {channels} {groups}")
    for _ in range(3):
        spatial = [rng.randint(2, 9) for _ in range(rng.randint(1, 3))]
        steps = random_steps((rng.randint(1, 3), channels, *spatial))
        weight, bias = (
            random_tensor(rng, (channels,), rng.choice(FLOATS), device)
            if rng.random() < 0.7
            else None
            for _ in range(2)
        )
        q = to_blocks(steps).masked_fill(to_blocks(torch.ones_like(steps)) == 0, 99).to(device)
        options = {"channels": channels, "activation": activation, "negative_slope": SLOPE}
        y = tt.group_norm_int8(q, groups, weight, bias, 0.5, **SCALES, **options)
        assert_within_a_step(y, steps, groups, weight, bias, 0.5, activation)


@pytest.mark.parametrize("given", ["weight", "bias", None])
def test_the_default_count_of_channels(device, given):
    steps = random_steps((2, 40 if given else 64, 7))
    parameters = {given: torch.randn(40, device=device, requires_grad=True)} if given else {}
    y = tt.group_norm_int8(to_blocks(steps).to(device), 4, **parameters, **SCALES)
    assert_within_a_step(y, steps, 4, **parameters)


def test_a_strided_or_empty_blocked_tensor(device):
    q = to_blocks(random_steps((2, 64, 6))).to(device)
    for view in q[:, :, ::2], q.transpose(0, 2), q[:0]:
        y = tt.group_norm_int8(view, 8, **SCALES)
        assert y.shape == view.shape
        assert_equal(y, tt.group_norm_int8(view.contiguous(), 8, **SCALES))
        assert_equal(tt.quantize_blocked(tt.dequantize_blocked(view, 0.5, 64), 0.5), view)


def test_sums_past_32_bits(device):
    steps = torch.randint(100, 128, (1, 32, 16)).double()
    y = tt.group_norm_int8(to_blocks(steps).to(device).repeat(1, 1, 40_000, 1), 1, **SCALES)
    assert_within_a_step(y[:, :, -16:], steps, 1)


Q = torch.zeros(2, 2, 3, 32, dtype=torch.int8)
GOOD_ARGUMENTS = {
    "quantize_blocked": {"x": torch.ones(2, 3), "scale": 1},
    "dequantize_blocked": {"q": Q, "scale": 1, "channels": 40},
    "group_norm_int8": {"q": Q, "num_groups": 4, **SCALES},
}


@pytest.mark.parametrize(
    ("name", "keyword", "value", "error"),
    [
        ("quantize_blocked", "x", torch.ones(3), RuntimeError),
        ("quantize_blocked", "x", torch.ones([1] * 8), RuntimeError),
        ("quantize_blocked", "x", Q, NotImplementedError),
        ("quantize_blocked", "scale", 0, RuntimeError),
        ("quantize_blocked", "scale", None, TypeError),
        ("dequantize_blocked", "q", Q.float(), NotImplementedError),
        ("dequantize_blocked", "q", Q[..., :16], RuntimeError),
        ("dequantize_blocked", "channels", 32, RuntimeError),
        ("dequantize_blocked", "channels", 40.0, TypeError),
        ("dequantize_blocked", "dtype", torch.int32, NotImplementedError),
        ("group_norm_int8", "q", Q.tolist(), TypeError),
        ("group_norm_int8", "num_groups", 5, RuntimeError),
        ("group_norm_int8", "weight", torch.ones(65), RuntimeError),
        ("group_norm_int8", "weight", torch.ones(8, 8), RuntimeError),
        ("group_norm_int8", "bias", torch.ones(64).long(), NotImplementedError),
        ("group_norm_int8", "eps", -1, RuntimeError),
        ("group_norm_int8", "input_scale", -1, RuntimeError),
        ("group_norm_int8", "output_scale", math.inf, RuntimeError),
        ("group_norm_int8", "channels", 65, RuntimeError),
        ("group_norm_int8", "activation", "mish", ValueError),
    ],
)
def test_a_bad_argument_is_named(name, keyword, value, error):
    with pytest.raises(error, match=f"^{keyword}:"):
        getattr(tt, name)(**{**GOOD_ARGUMENTS[name], keyword: value})
