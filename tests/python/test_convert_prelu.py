"""PReLU is the one fused activation that has a parameter, and so a dtype and an axis of its own."""

import copy
import pickle
from functools import partial

import pytest
import torch
from convert_cases import Operators, assert_exports_to_onnx, left_to_pytorch
from library_models import library_class, scrambled
from norm_cases import assert_matches, assert_same_state, penalty_step
from stock_cases import assert_like_stock, with_converted
from torch import func, nn
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint

import trimtab.torch as tt


def timm(name, *arguments):
    return library_class(f"timm.layers.{name}")(*arguments)


# A norm, its input's shape, and whether its parameters lie along axis 1. Every size is the same.
NORMS = {
    "batch": (partial(nn.BatchNorm2d, 4), 4, True),
    "averaging": (partial(nn.BatchNorm1d, 4, momentum=None), 2, True),
    "group": (partial(nn.GroupNorm, 2, 4), 3, True),
    "instance": (partial(nn.InstanceNorm1d, 4, track_running_stats=True), 3, True),
    "unbatched": (partial(nn.InstanceNorm1d, 4), 2, False),
    "features": (partial(nn.LayerNorm, 4), 2, True),
    "tokens": (partial(nn.RMSNorm, 4), 3, False),
    "planes": (partial(nn.LayerNorm, (4, 4)), 2, False),
    "ours": (partial(tt.GroupNorm, 2, 4), 3, True),
    "our tokens": (partial(tt.LayerNorm, 4), 3, False),
    "across": (partial(timm, "LayerNorm2d", 4), 4, True),
}


def pair(norm=None, slopes=4):
    return scrambled(nn.Sequential(norm or nn.BatchNorm1d(4), nn.PReLU(slopes)))


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("slopes", [1, 4])
def test_it_is_fused_where_its_slopes_lie_as_the_norms_parameters_do(device, name, slopes):
    build, rank, has_channels = NORMS[name]
    stock, ours = with_converted(pair(build(), slopes).to(device, torch.float64))
    x = torch.randn([4] * rank, device=device, dtype=torch.float64)
    for is_training in True, False:
        assert_matches(*(penalty_step(each.train(is_training), x) for each in (ours, stock)))
    assert_same_state(ours, stock)
    with Operators() as operators:
        y = ours(x)
    assert operators.seen == ([] if has_channels or slopes == 1 else ["relu"])
    assert_like_stock(y, stock(x))


@pytest.mark.parametrize("name", ["batch", "group", "features"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_gives_stocks_dtype(device, name, dtype):
    build, rank, _ = NORMS[name]
    stock, ours = with_converted(pair(build()).to(device))
    x = torch.randn([4] * rank, device=device, dtype=dtype)
    with torch.autocast(device, torch.bfloat16), Operators() as operators:
        actual = ours(x)
    with torch.autocast(device, torch.bfloat16):
        expected = stock(x)
    assert ("relu" in operators.seen) == (dtype is torch.float32)
    assert_like_stock(actual, expected)
    slopes = (
        torch.autograd.grad(y.sum(), m[1].weight) for y, m in ((actual, ours), (expected, stock))
    )
    assert_matches(*slopes, 2**-6)


@pytest.mark.parametrize("prelu", [nn.PReLU(4).double(), nn.PReLU(4).bfloat16(), nn.PReLU(3)])
def test_it_refuses_what_stock_does(prelu):
    for model in with_converted(nn.Sequential(nn.BatchNorm1d(4), prelu)):
        with pytest.raises(RuntimeError, match=r"prelu|Mismatch"):
            model(torch.randn(5, 4))
        assert model[0].num_batches_tracked == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda prelu: parametrize.register_parametrization(prelu, "weight", nn.Sigmoid()),
        lambda prelu: prune.l1_unstructured(prelu, "weight", 2),
        lambda prelu: prelu.register_forward_hook(lambda *each: 2 * each[-1]),
    ],
    ids=["parametrised", "pruned", "hooked"],
)
def test_a_later_change_takes_effect(change):
    models, x = with_converted(pair()), torch.randn(5, 4)
    for model in models:
        change(model[1])
    assert_matches(*(penalty_step(model, x) for model in models))


def test_the_weight_stays_the_modules_own():
    (stock, ours), x = with_converted(pair().eval()), torch.randn(5, 4)
    for model in stock, ours:
        model[1].weight = nn.Parameter(torch.arange(4.0))
    assert list(ours.state_dict()) == list(stock.state_dict())
    others = {"1.weight": -torch.arange(4.0)}
    assert_matches(*(func.functional_call(model, others, x) for model in (ours, stock)))
    for each in ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert left_to_pytorch(each) == []
        assert_matches(each(x), stock(x))
    assert left_to_pytorch(ours[1:]) == ["relu"]
    assert b"trimtab" not in pickle.dumps(tt.revert(ours))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: partial(checkpoint, model, use_reentrant=False),
        lambda model: torch.compile(lambda x: model(x), fullgraph=True, backend="aot_eager"),
        lambda model: lambda x: torch.vmap(model.eval())(torch.stack((x, -x))),
    ],
    ids=["checkpoint", "compile", "vmap"],
)
def test_it_trains_under_other_tools(device, wrap):
    torch.compiler.reset()
    models = with_converted(pair().to(device, torch.float64))
    x = torch.randn(5, 4, device=device, dtype=torch.float64)
    results = [torch.autograd.grad(wrap(m)(x).sin().sum(), [*m.parameters()]) for m in models]
    assert_matches(*results)
    assert_same_state(*models)


def test_an_exported_program_goes_on_to_onnx():
    assert_exports_to_onnx(tt.convert(pair()), torch.randn(5, 4), is_program=True)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.norm, self.act = nn.GroupNorm(2, 4), activation

    def forward(self, x):
        return self.act(self.norm(x))


@pytest.mark.parametrize(
    "activation", [nn.GELU(), nn.ReLU6(), nn.Hardswish(), nn.PReLU(4)], ids=str
)
@pytest.mark.parametrize("owner", ["rule", "BatchNormAct2d", "GroupNormAct", "LayerNormAct2d"])
def test_every_owner_fuses(owner, activation):
    if owner == "rule":
        model = Block(activation)
    else:
        model = timm(f"norm_act.{owner}", *((4, 2) if owner == "GroupNormAct" else (4,)))
        model.act = activation
    x = torch.randn(3, 4, 4, 4)
    assert left_to_pytorch(scrambled(model), x, [tt.BlockRule(Block)]) == []
