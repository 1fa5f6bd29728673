"""The higher derivatives of convolutions, under the backend and after `convert`."""

import copy
import pickle
from functools import partial
from itertools import pairwise

import pytest
import torch
from backend_cases import _fresh_compiler, compiled, doubles, last, ran  # noqa: F401
from norm_cases import assert_matches
from torch import nn
from torch.func import functional_call, grad, hessian, jacrev, vmap
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import trimtab.torch as tt


class Standardised(nn.Conv2d):
    def forward(self, x):
        weight = self.weight - self.weight.mean((1, 2, 3), keepdim=True)
        return 2 * F.conv2d(x, weight, self.bias) + F.conv2d(x, self.weight)


LAYERS = {
    "1d": (partial(nn.Conv1d, 4, 6, 3, 2, 1), (2, 4, 9)),
    "2d": (partial(nn.Conv2d, 4, 6, (3, 2), (2, 1), (0, 1)), (2, 4, 8, 5)),
    "3d": (partial(nn.Conv3d, 2, 4, 2, 2, 1, groups=2), (2, 2, 5, 4, 3)),
    "depthwise": (partial(nn.Conv2d, 4, 8, 3, 2, 1, groups=4, bias=False), (2, 4, 6, 6)),
    "dilated": (partial(nn.Conv2d, 4, 4, 3, 2, 2, 2, 2), (2, 4, 8, 7)),
    "same": (partial(nn.Conv2d, 4, 4, (2, 3), padding="same", dilation=(1, 2)), (2, 4, 5, 6)),
    "valid": (partial(nn.Conv1d, 4, 4, 2, padding="valid"), (2, 4, 5)),
    "circular": (partial(nn.Conv2d, 4, 4, 3, padding=1, padding_mode="circular"), (2, 4, 5, 5)),
    "reflected": (partial(nn.Conv1d, 4, 4, 3, padding=2, padding_mode="reflect"), (2, 4, 5)),
    "unbatched": (partial(nn.Conv2d, 4, 4, 3), (4, 5, 5)),
    "transposed 1d": (partial(nn.ConvTranspose1d, 4, 6, 3, 3, 1, 2), (2, 4, 5)),
    "transposed 2d": (partial(nn.ConvTranspose2d, 4, 6, 3, 2, 1, 1, 2, dilation=2), (2, 4, 3, 4)),
    "transposed 3d": (partial(nn.ConvTranspose3d, 2, 2, 2, 2), (1, 2, 3, 2, 3)),
    "own forward": (partial(Standardised, 4, 4, 3), (2, 4, 5, 5)),
}
WAYS = {
    "convert": lambda model: tt.convert(model, convolutions=True),
    "backend": lambda model: compiled(model, fullgraph=True)[0],
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


class Passes(TorchDispatchMode):
    """Lists the passes that run, and counts those that run on zeros."""

    def __init__(self):
        super().__init__()
        self.seen, self.on_zeros, self.filters = [], 0, set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.convolution.default:
            self.seen.append("forward")
            self.filters.add(args[1].shape)
        elif function is torch.ops.aten.convolution_backward.default:
            self.seen += [n for n, w in zip(("input", "weight"), args[-1], strict=False) if w]
            self.on_zeros += not args[0].any()
        return function(*args, **(kwargs or {}))


def pair_of(way, model):
    ours = copy.deepcopy(model)
    return (way(ours), list(ours.parameters())), (model, list(model.parameters()))


def derivatives(call, parameters, x, order):
    """Of each order, for the input and the weights, and with all of the one before in its loss."""
    variables, found = [x.detach().requires_grad_(), *parameters], []
    terms, passes = [call(variables[0])], Passes()
    with passes:
        for _ in range(order):
            loss = sum(each.sin().sum() for each in terms)
            terms = torch.autograd.grad(loss, variables, create_graph=True)
            found += terms
    return found, passes


@each_way
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_three_orders_match_stock_with_only_the_layers_own_filter(name, way, device):
    build, shape = LAYERS[name]
    layer, (x,) = build().to(device, torch.float64), doubles(device, shape)
    order = 2 if any(layer.output_padding) else 3  # stock raises at the third with it
    (actual, passes), (expected, _) = (derivatives(*each, x, order) for each in pair_of(way, layer))
    assert_matches(actual, expected, 1e-9)
    assert passes.filters == {layer.weight.shape}


def test_the_third_order_with_output_padding_matches_finite_differences(device):
    layer = tt.convert(LAYERS["transposed 1d"][0]().to(device, torch.float64), convolutions=True)

    def gradients(x, weight):
        y = functional_call(layer, {"weight": weight}, (x,))
        return torch.autograd.grad(y.sin().sum(), (x, weight), create_graph=True)

    inputs = [each.requires_grad_() for each in doubles(device, (1, 4, 2), layer.weight.shape)]
    assert torch.autograd.gradgradcheck(gradients, inputs, fast_mode=True, nondet_tol=1e-9)


def critic(device, activation=None, between=nn.Identity):
    widths, activation = (3, 4, 5, 6), activation or partial(nn.LeakyReLU, 0.2)
    stages = [
        (nn.Conv2d(a, b, 3, padding=1), between(b), activation()) for a, b in pairwise(widths)
    ]
    model = nn.Sequential(*sum(stages, ()), nn.AvgPool2d(2), nn.Conv2d(6, 1, 2))
    return model.to(device, torch.float64).eval()


def penalise(call, x, passes):
    x = x.detach().requires_grad_()
    score = call(x).sum()
    with passes[0]:
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
    with passes[1]:
        slope.square().sum().backward()
    return x


@each_way
def test_no_pass_computes_a_gradient_that_nobody_asked_for(way, device):
    model, (x,) = critic(device, nn.Tanh), doubles(device, (2, 3, 4, 4))
    call, x = way(model), x.requires_grad_()
    score, first, second = call(x).sum(), Passes(), Passes()
    with first:
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
    with second:
        torch.autograd.grad(slope.square().sum(), x)
    assert first.seen == ["input"] * 4
    assert sorted(second.seen) == ["forward"] * 3 + ["input"] * 3


@pytest.mark.parametrize(
    ("activation", "between"),
    [
        (None, nn.Identity),
        (partial(nn.ReLU, inplace=True), nn.Identity),
        (nn.ReLU6, lambda _: nn.MaxPool2d(3, 1, 1)),
        (nn.Hardtanh, lambda _: nn.Dropout(0.5)),
        (nn.ReLU, nn.BatchNorm2d),
    ],
)
def test_no_convolution_runs_on_zeros_and_every_gradient_is_stocks(activation, between, device):
    model, (x,) = critic(device, activation, between), doubles(device, (2, 3, 4, 4))
    results = []
    for call, parameters in pair_of(WAYS["backend"], model):
        passes = Passes(), Passes()
        leaf = penalise(call, x, passes)
        results.append(([each.grad for each in (leaf, *parameters)], passes[1]))
    (actual, ours), (expected, stock) = results
    assert stock.on_zeros > 0 == ours.on_zeros
    assert [each is None for each in actual] == [each is None for each in expected]
    assert_matches(actual, expected)


def test_a_feature_that_the_caller_holds_gets_its_zeros(device):
    model, (x,) = critic(device), doubles(device, (2, 3, 4, 4))

    def features_and_score(x):
        features = model[:3](x)
        return features, model[3:](features)

    features, score = compiled(features_and_score)[0](x.requires_grad_())
    (slope,) = torch.autograd.grad(score.sum(), x, create_graph=True)
    zeros = torch.autograd.grad(slope.square().sum(), (features, model[0].bias, model[3].bias))
    assert not any(each.any() for each in zeros)


def test_a_sparse_embedding_keeps_a_sparse_gradient(device):
    model, (x,) = critic(device), doubles(device, (2, 3, 4, 4))
    embedding = nn.Embedding(5, 4, sparse=True).to(device, torch.float64)
    labels = torch.arange(4, device=device)
    penalise(compiled(lambda x: model(x + embedding(labels)))[0], x, (Passes(), Passes()))
    assert embedding.weight.grad.is_sparse


def meta_loss(model, parameters, x, gradient_of):
    def loss(parameters):
        return functional_call(model, parameters, (x,)).square().mean()

    steps = gradient_of(loss, parameters)
    return loss({name: each - 0.3 * steps[name] for name, each in parameters.items()})


def by_autograd(loss, parameters):
    found = torch.autograd.grad(loss(parameters), [*parameters.values()], create_graph=True)
    return dict(zip(parameters, found, strict=True))


def by_func(loss, parameters):
    return grad(loss)(parameters)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("how", ["autograd", "func", "tasks under vmap"])
def test_meta_learning_on_the_weights(how, is_compiled, device):
    stock, (tasks,) = (
        critic(device, nn.SiLU, partial(nn.GroupNorm, 1)),
        doubles(device, (2, 2, 3, 4, 4)),
    )

    def outer_loss(model):
        of_task = partial(meta_loss, model, dict(model.named_parameters()))
        if how == "tasks under vmap":
            return vmap(lambda x: of_task(x, by_func))(tasks).sum()
        return of_task(tasks[0], by_autograd if how == "autograd" else by_func)

    ours = copy.deepcopy(stock)
    if is_compiled:
        loss = compiled(outer_loss)[0](ours)
    else:
        loss = outer_loss(tt.convert(ours, convolutions=True))
    with Passes() as passes:
        actual = torch.autograd.grad(loss, list(ours.parameters()))
    assert_matches(actual, torch.autograd.grad(outer_loss(stock), list(stock.parameters())))
    assert {each[2:] for each in passes.filters} == {(3, 3), (2, 2)}


@pytest.mark.parametrize(
    "transform",
    [
        hessian,
        lambda f: jacrev(jacrev(f)),
        lambda f: grad(lambda x: grad(f)(x).square().sum()),
        lambda f: partial(torch.autograd.functional.hessian, f, vectorize=True),
    ],
)
def test_transforms(transform, device):
    (ours, _), (stock, _) = pair_of(WAYS["convert"], critic(device, nn.Tanh))
    (x,) = doubles(device, (1, 3, 4, 4))
    assert_matches(*(transform(lambda x, m=m: m(x).sum())(x) for m in (ours, stock)))


@each_way
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_penalty_around_or_inside_a_checkpoint(way, is_inside, device):
    (x,) = doubles(device, (2, 3, 4, 4))

    def penalty(call, x):
        return torch.autograd.grad(call(x).sum(), x, create_graph=True)[0].square().sum()

    def gradients(call, parameters):
        saving = partial(checkpoint, use_reentrant=False)
        leaf = x.clone().requires_grad_()
        loss = saving(penalty, call, leaf) if is_inside else penalty(partial(saving, call), leaf)
        return torch.autograd.grad(loss, parameters[:-1])

    assert_matches(*(gradients(*each) for each in pair_of(way, critic(device))))


@each_way
def test_autocast(way, device):
    x, results = last(torch.randn(2, 3, 4, 4, device=device)), []
    for call, parameters in pair_of(way, critic(device, nn.Tanh).float()):
        penalise(torch.autocast(device, torch.bfloat16)(call.__call__), x, (Passes(), Passes()))
        results.append([each.grad for each in parameters])
    assert_matches(*results, 2**-6)


@each_way
def test_a_first_order_step_runs_the_same_operators(way, device):
    (x,) = doubles(device, (2, 3, 4, 4))

    def operators(call, parameters):
        def step():
            call(x).sum().backward()
            for each in parameters:
                each.grad = None

        work = ("conv", "copy", "clone", "add", "sum", "zero", "mish")
        return sorted(n for n in ran(step) if n.startswith("aten::") and any(w in n for w in work))

    model = critic(device, nn.Mish)  # which no kernel fuses with a bias
    ours, stock = (operators(*each) for each in pair_of(way, model))
    assert ours == stock


def test_convert_reports_keeps_copies_and_reverts():
    model, (x,) = critic("cpu", nn.Tanh), doubles("cpu", (2, 3, 4, 4))
    found = []
    tt.convert(model, convolutions=True, report=found.append)
    assert [(each.name, each.action) for each in found] == [
        (n, "swapped") for n in ["0", "3", "6", "10"]
    ]

    def is_routed(model):
        filters = derivatives(model, list(model.parameters()), x, 2)[1].filters
        return {each[2:] for each in filters} == {(3, 3), (2, 2)}

    assert all(map(is_routed, (copy.deepcopy(model), pickle.loads(pickle.dumps(model)))))
    assert is_routed(tt.convert(model))
    assert_matches(torch.compile(model, backend="aot_eager", fullgraph=True)(x), model(x))
    assert not is_routed(tt.revert(model))
    assert not is_routed(tt.convert(model))
    with pytest.raises(TypeError, match="convolutions:"):
        tt.convert(model, convolutions="yes")
