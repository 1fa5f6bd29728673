"""Small random models, converted, against stock under random mixes of what users do to them."""

import random
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from library_models import scrambled
from norm_cases import assert_matches
from stock_cases import LAYOUTS, form_of, laid_out, with_converted
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import trimtab.torch as tt

C = 8  # the channels, and the width


class Residual(nn.Module):
    def __init__(self, inner, style):
        super().__init__()
        self.inner, self.style = inner, style

    def forward(self, x):
        x = x * 1
        y = self.inner(x)
        return (
            y.add_(x)
            if self.style == "into result"
            else x.add_(y)
            if self.style == "into input"
            else x + y
        )


class Checkpointed(nn.Module):
    def __init__(self, inner, is_reentrant):
        super().__init__()
        self.inner, self.is_reentrant = inner, is_reentrant

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=self.is_reentrant)


class Block(nn.Module):
    def __init__(self, norm, act):
        super().__init__()
        self.norm, self.act = norm, act

    def forward(self, x):
        return self.act(self.norm(x))


class Recurrent(nn.Module):
    def __init__(self, module, batch_first):
        super().__init__()
        self.layer = module(C, C, batch_first=batch_first)

    def forward(self, x):
        return x + self.layer(x[:, 0])[0][:, None]


class Relaid(nn.Module):
    def __init__(self, axes):
        super().__init__()
        self.axes = axes

    def forward(self, x):
        return x.transpose(*self.axes).contiguous().transpose(*self.axes)


def draw_norm(rng):
    affine, momentum = rng.random() < 0.7, rng.choice([0.1, None])
    return rng.choice(
        [
            partial(nn.LayerNorm, C, elementwise_affine=affine),
            partial(nn.LayerNorm, (C, 5, C)),
            partial(nn.RMSNorm, C, 1e-5, affine),
            partial(nn.GroupNorm, 2, C, affine=affine),
            partial(nn.InstanceNorm2d, C, affine=affine, track_running_stats=rng.random() < 0.5),
            partial(nn.BatchNorm2d, C, momentum=momentum, affine=affine),
        ]
    )()


def draw_activation(rng, is_smooth):
    kinked = [partial(nn.ReLU, rng.random() < 0.5), partial(nn.LeakyReLU, 0.2)]
    kinked += [nn.ReLU6, nn.Hardswish, partial(nn.PReLU, rng.choice([1, C]))]
    return rng.choice(
        [nn.SiLU, partial(nn.GELU, "tanh"), nn.GELU, *([] if is_smooth else kinked)]
    )()


def draw_layers(rng, is_smooth, depth=0):
    def inner():
        return draw_layers(rng, is_smooth, depth + 1)

    def product():
        return nn.Conv2d(C, C, 3, padding=1) if rng.random() < 0.6 else nn.Linear(C, C)

    parts = [
        lambda: [draw_norm(rng)],
        lambda: [draw_norm(rng), draw_activation(rng, is_smooth)],
        lambda: [product(), draw_norm(rng), draw_activation(rng, is_smooth), product()],
        lambda: [draw_norm(rng), nn.Dropout(rng.choice([0, 0.3])), product()],
        lambda: [Block(draw_norm(rng), draw_activation(rng, is_smooth))],
        lambda: [Relaid(rng.choice([(1, 3), (2, 3), (0, 1)]))],
        lambda: [Recurrent(rng.choice([nn.GRU, nn.LSTM, nn.RNN]), rng.random() < 0.5)],
    ]
    if depth < 2:
        parts.append(lambda: [Residual(inner(), rng.choice(["into result", "into input", "new"]))])
        parts.append(lambda: [Checkpointed(inner(), rng.random() < 0.3)])
    return nn.Sequential(
        *(layer for _ in range(rng.randint(1, 3)) for layer in rng.choice(parts)())
    )


def step(model, x, hooked, is_cast, is_mapped):
    """Gives the forms that hooks and the caller see, and the values."""
    forms, modules = [], list(model.modules())
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    with ExitStack() as hooks:
        for index in hooked:
            hook = modules[index].register_forward_hook(
                lambda *seen: forms.append(forms_of(seen[2]))
            )
            hooks.enter_context(hook)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=is_cast):
            y = (
                torch.vmap(model, randomness="same")(torch.stack((x, x.sin())))
                if is_mapped
                else model(x)
            )
        forms = [*forms, forms_of(y)]
        forms = [[each[:2] for each in form] for form in forms] if is_mapped else forms
        shown, forms = forms, []
    y.float().sin().mean().backward() if is_cast else y.sin().sum().backward()
    return shown, [y, x.grad, *(each.grad for each in model.parameters()), *model.buffers()]


def forms_of(result):
    return [form_of(each) for each in tree_leaves(result)]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("_exact_hardswish")
def test_a_random_model_behaves_as_stock(device, seed):
    compared = 0
    for case in range(50 * seed, 50 * (seed + 1)):
        rng = random.Random(case)
        torch.manual_seed(case)
        is_cast, is_mapped = rng.random() < 0.35, rng.random() < 0.2
        dtype = torch.float32 if is_cast else torch.float64
        memory_format = rng.choice([torch.contiguous_format, torch.channels_last])
        model = scrambled(draw_layers(rng, is_smooth=is_cast)).train(rng.random() < 0.8)
        model.to(device, dtype, memory_format=memory_format)
        x = torch.randn(3, C, 5, C).to(
            device, rng.choice([dtype, torch.bfloat16]) if is_cast else dtype
        )
        count = len(list(model.modules()))
        hooked = rng.sample(range(count), rng.randint(0, min(count, 2)))
        run = partial(
            step,
            x=laid_out(x, rng.choice(LAYOUTS)),
            hooked=hooked,
            is_cast=is_cast,
            is_mapped=is_mapped,
        )
        stock, ours = with_converted(model, rules=[tt.BlockRule(Block)])
        try:
            expected_forms, expected = run(stock)
        except (RuntimeError, NotImplementedError):
            continue  # no working program
        forms, actual = run(ours)
        assert forms == expected_forms, case
        assert_matches(actual, expected, 2**-4 if is_cast else 1e-9)
        compared += 1
    assert compared >= 25
