"""Random graphs through the backend: the patterns, with second readers, writes and views."""

import os
import random
from contextlib import nullcontext
from functools import partial
from itertools import chain

import pytest
import torch
from backend_cases import _fresh_compiler, assert_same_step, compiled, doubles, last, take_step  # noqa: F401
from torch import nn
from torch.nn import functional as F

from trimtab.torch._backend import biases
from trimtab.torch._backend.arithmetic import FEWEST_ELEMENTS

SEEDS = range(int(os.environ.get("TRIMTAB_TEST_GRAPHS", 250)))
C = 4
# Each takes and gives tensors of one shape, [N, C, H, C]. {a} and {b} are earlier values.
NORMS = [
    "m.batch({a})",
    "m.frozen({a})",
    "m.group({a})",
    "m.instance({a})",
    "m.layer({a})",
    "F.layer_norm({a}, {a}.shape[1:], eps=0.1)",
    "m.layer({a}.movedim(1, -1)).movedim(-1, 1)",
    "F.rms_norm({a}, (C,), eps=0.1) * m.row",
    "m.row * ({a} * ({a}.pow(2).mean(-1, True) + 0.1).rsqrt())",
    "({a} - {a}.mean(1, True)) / ({a}.var(1, False, True) + 0.1).sqrt() * m.column + m.column",
    "m.group({a}.flatten(2)).view({a}.shape)",
    "m.layer({a}.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).contiguous()",
    "F.normalize({a}.exp(), dim=1) * 2.0 * m.column",
    "m.layer({a}.transpose(1, 3)).transpose(1, 3)",
]
AFTER_NORMS = [
    "{a} + {b}",
    "{b} + {a}",
    "{a}.add_({b})",
    "{b}.sin().add_({a})",
    "{a} + m.other_batch({b})",
    "{a} * (1 + {b}[:, :, :1, :1]) + {b}[:, :, :1, 1:2]",
    "{b}[:, :1, :1] + ({b}.mean((1, 2), True) + 1) * {a}",
]
GATES = [
    "{a} * {b}",
    "{b} * {a}",
    "{a}.mul_({b}.cos())",
    "{b}.cos().mul_({a})",
    "{a} * {a}.mean((2, 3), True).sigmoid()",
    "{b}[:, :1, :1] * {a}",
    "m.row * {a}",
    "m.column * {a} * torch.rand({a}.shape[0], 1, 1, 1, device={a}.device)",
    "m.linear({a}) * m.row",
    "m.linear({a}.movedim(1, -1)).movedim(-1, 1) * m.column",
]
ACTIVATIONS = [
    "{a}.relu()",
    "{a}.relu_()",
    "F.leaky_relu({a}, 0.2, True)",
    "F.silu({a})",
    "F.silu({a}, inplace=True)",
    "{a} * {a}.sigmoid()",
    "F.gelu({a}, approximate='tanh')",
    "F.hardtanh({a})",
    "F.gelu({a})",
    "F.relu6({a} * 4)",
    "F.hardtanh({a}, 0.0, 6.0, True)",
    "F.leaky_relu({a}, 0.2)",
    "F.hardswish({a})",
    "F.prelu({a}, m.row)",
    "{a}.tanh()",
    "{a}.sigmoid()",
    "{a}.mul_({a}.sigmoid())",
    "{a} * 0.5 * (1 + torch.erf({a} / 2**0.5))",
    "{a} * F.relu6({a} + 3).div_(6)",
]
SUMS = [
    "{a} + {b}",
    "{b} + {a}",
    "{a}.add_({b}.sin())",
    "{a} + m.column",
    "{b}.mean((2, 3), True) + {a}",
    "{a} + {b}[:, :, :1, :1]",
    "m.convolution({a})",
    "m.linear({a})",
    "{b} + m.linear({a})",
    "m.convolution({b}) + m.last_convolution({a})",
    "m.last_convolution({a})",
    "m.last_convolution({a}) + {b}[:, :, :1, :1]",
]
OTHERS = [
    "{a} * 1",
    "{a} / 1.0",
    "{a}.mul_(0.5)",
    "{a} * m.column",
    "{a}.contiguous()",
    "last({a})",
    "{a}.view({a}.shape)",
    "{a}.contiguous().view({a}.shape[0], -1).view({a}.shape)",
    "{a}.flatten(1).reshape({a}.shape)",
    "{a}.transpose(1, 3)",
    "{a}.transpose(2, 3).transpose(2, 3)",
    "{a}.cos() + {a}.cos()",
    "{a} * {b}.cos() + torch.cat((-{a}[..., 2:], {a}[..., :2]), -1) * m.row",
    "torch.cat(({a}, {b}), 3)[..., ::2]",
    "{a}.double()",
    "{a}.detach()",
    "F.dropout({a}, 0.3)",
    "F.dropout({a}, 0.0)",
    "F.avg_pool2d({a}, 3, 1, 1)",
    "m.linear({a})",
    "({a}[:, 0].mul_(0.5), {a})[1]",
    "without_gradient({a})",
]
BLOCKS = [
    [SUMS, NORMS, ACTIVATIONS],
    [SUMS, NORMS, AFTER_NORMS, ACTIVATIONS],
    [GATES, SUMS, NORMS, AFTER_NORMS],
    [SUMS, ACTIVATIONS, GATES],
]


def without_gradient(x):
    with torch.no_grad():
        return x.cos()


class Program(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.batch, self.frozen = nn.BatchNorm2d(C, 0.1), nn.BatchNorm2d(C, 0.1).eval()
        self.other_batch = nn.BatchNorm2d(C, 0.1)
        self.group, self.layer = nn.GroupNorm(2, C, 0.1), nn.LayerNorm(C, 0.1)
        self.instance = nn.InstanceNorm2d(C, 0.1, affine=True, track_running_stats=True)
        self.convolution, self.linear = nn.Conv2d(C, C, 1), nn.Linear(C, C)
        self.last_convolution = nn.Conv2d(C, C, 3, padding=1).to(memory_format=torch.channels_last)
        self.row, self.column = nn.Parameter(torch.ones(C)), nn.Parameter(torch.ones(C, 1, 1))
        for each in self.parameters():
            nn.init.normal_(each, 0.2, 0.4)
        names = {"torch": torch, "F": F, "C": C, "last": last, "without_gradient": without_gradient}
        exec(source, names)
        self.function = names["function"]

    def forward(self, x, y):
        return self.function(self, x, y)


def random_source(rng):
    """Mostly a chain of sums, norms and activations, as in a network."""
    lines, count = [], 2
    blocks = [rng.choice(BLOCKS) for _ in range(rng.randint(1, 3))]
    for table in [*chain(*blocks), SUMS]:
        for chosen in [table] * (rng.random() < 0.8) + [OTHERS] * (rng.random() < 0.3):
            a = count - 1 if rng.random() < 0.9 else rng.randrange(count)
            step = rng.choice(chosen).format(a=f"v{a}", b=f"v{rng.randrange(count)}")
            lines.append(f"v{count} = {step}")
            count += 1
    results = {count - 1, *(rng.randrange(count) for _ in range(rng.choice((0, 0, 1, 2))))}
    lines.append(f"return {''.join(f'v{each}, ' for each in sorted(results))}")
    return "\n    ".join(("def function(m, v0, v1):", *lines))


def as_stock(model):
    """PyTorch 2.11 crashes in this group norm's backward pass, so another graph is drawn."""

    def refuse(_, inputs):
        (x,) = inputs
        is_constant = torch.is_grad_enabled() and not x.requires_grad
        if is_constant and x.is_cpu and not x.is_contiguous():
            raise RuntimeError

    if torch.__version__ < "2.12":
        model.group.register_forward_pre_hook(refuse)
    return model


def changing_its_outputs(call, *inputs):
    return [each.mul_(2) for each in call(*inputs)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("_exact_hardswish")
def test_a_random_graph_does_what_it_does_in_eager_mode(seed, device, monkeypatch):
    rng = random.Random(seed)
    if rng.random() < 0.3:
        monkeypatch.setitem(FEWEST_ELEMENTS, device, dict.fromkeys(FEWEST_ELEMENTS["cuda"], (1, 1)))
    if rng.random() < 0.5:
        monkeypatch.setattr(biases, "APART_ON", (device,))
    context = rng.choice([nullcontext] * 5 + [torch.no_grad])
    wrap = partial(partial, changing_its_outputs) if rng.random() < 0.2 else lambda call: call

    def step(source, shape, layouts, prepare):
        torch.manual_seed(seed)
        model = Program(source).to(device, torch.float64)
        inputs = [
            layout(each)
            for layout, each in zip(layouts, doubles(device, shape, shape), strict=True)
        ]
        return take_step(model, wrap(prepare(model)), inputs, 2, context)

    while True:
        case = random_source(rng), (rng.choice((2, 3)), C, rng.choice((1, 3, 5)), C)
        case += ([rng.choice((last, torch.clone)) for _ in range(2)],)
        try:
            expected = step(*case, as_stock)
            break
        except RuntimeError:  # it changes what autograd has saved, or views what cannot be
            continue
    print(*case, sep="\n")
    dynamic = rng.random() < 0.15
    actual = step(*case, lambda model: compiled(model, fullgraph=True, dynamic=dynamic)[0])
    assert_same_step(actual, expected, 1e-8)
