"""convert() changes the kernels and nothing else that a model's user can see."""

import copy
import pickle

import pytest
import torch
from convert_cases import Block, Operators, Scaled, decisions, left_to_pytorch, pair
from norm_cases import assert_matches, assert_same_state, penalty_step
from torch import nn
from torch.nn.utils import parametrize

import trimtab.torch as tt


def test_a_network_trains_the_same(device):
    stock = nn.Sequential(
        nn.Linear(5, 5),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.Sequential(nn.GroupNorm(2, 4), nn.SiLU(), nn.Linear(5, 5)),
        nn.InstanceNorm2d(4, affine=True),
        nn.LeakyReLU(0.3),
        nn.LayerNorm(5),
        nn.GELU("tanh"),
        nn.LayerNorm(5),
        nn.Tanh(),
        nn.RMSNorm(5),
        *(nn.GELU(), nn.GroupNorm(2, 4), nn.Hardswish(), nn.InstanceNorm2d(4), nn.ReLU6()),
        *(nn.BatchNorm2d(4), nn.PReLU(4)),
    ).double()
    ours = tt.convert(copy.deepcopy(stock)).to(device)
    x = torch.randn(3, 4, 2, 5, dtype=torch.float64)
    for training in (True, False):
        assert_matches(
            penalty_step(ours.train(training), x.to(device)), penalty_step(stock.train(training), x)
        )
    assert_same_state(ours, stock)


def test_keeps_objects_and_keys_and_is_idempotent():
    model = nn.Sequential(pair(), Block()).eval()
    modules, state = list(model.modules()), model.state_dict(keep_vars=True)
    classes = [type(each) for each in tt.convert(model).modules()]
    assert [type(each) for each in tt.convert(model).modules()] == classes
    assert list(model.modules()) == modules
    assert not any(each.training for each in modules)
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(state)
    assert all(after[key] is state[key] for key in state)


def test_the_model_may_be_a_norm():
    model = nn.GroupNorm(2, 4)
    assert left_to_pytorch(model) == []
    assert type(model) is nn.GroupNorm


def test_refuses_what_is_not_a_module():
    with pytest.raises(TypeError, match="model"):
        tt.convert(pair().state_dict())


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.ReLU(), nn.ReLU(True), nn.LeakyReLU(0.3), nn.SiLU(), nn.GELU("tanh"), nn.GELU()),
        *(nn.ReLU6(), nn.Hardswish(True), nn.PReLU(), nn.PReLU(4)),
    ],
)
def test_fuses(activation):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), activation, nn.Linear(4, 2))
    assert left_to_pytorch(model) == []
    assert "fused: 1+2" in repr(model)


def test_the_exact_gelu_is_not_taken_for_the_tanh_form():
    assert (
        left_to_pytorch(
            nn.Sequential(nn.LayerNorm(4), nn.GELU()).double(), torch.randn(5, 4).double()
        )
        == []
    )


def test_a_relu6_with_other_limits_is_not_fused():
    model = nn.Sequential(nn.LayerNorm(4), nn.ReLU6())
    model[1].max_val = 0.5
    assert left_to_pytorch(model) == ["hardtanh"]
    assert "fused" not in repr(model)


def test_a_norm_keeps_its_own_activation():
    assert left_to_pytorch(nn.Sequential(tt.RMSNorm(4, activation="relu"), nn.SiLU())) == ["silu"]


def test_shared_modules_are_unchanged_for_their_other_users():
    norm, relu = nn.BatchNorm1d(4), nn.ReLU()
    assert left_to_pytorch(nn.Sequential(norm, relu, nn.Linear(4, 4), relu, norm)) == ["relu"]


def test_indexing_slicing_and_editing_see_no_fusion():
    stock, ours, x = pair(), tt.convert(pair()), torch.randn(5, 4)
    for part in (0, 1, slice(1), slice(1, 2), slice(2)):
        assert_matches(ours[part](x), stock[part](x))
    ours[1] = stock[1] = nn.Tanh()
    assert_matches(ours(x), stock(x))


def test_a_later_swap_to_sync_batch_norm_keeps_the_activation():
    model, x = nn.SyncBatchNorm.convert_sync_batchnorm(tt.convert(pair())), torch.randn(5, 4)
    assert type(model[0]) is nn.SyncBatchNorm
    assert_matches(model(x), pair()(x))
    assert left_to_pytorch(model) == []  # a second convert fuses the two again


HOOKS = ["forward_pre_hook", "forward_hook", "full_backward_pre_hook", "full_backward_hook"]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_hook_sees_what_it_would_in_the_stock_model(hook, index, is_late):
    x = torch.randn(5, 4, requires_grad=True)

    def watch(model, convert):
        seen = []
        model = convert(model) if is_late else model
        register = getattr(model[index], f"register_{hook}")
        with register(lambda _, *values: seen.append(values)):
            convert(model)(x).sin().sum().backward()
        assert len(seen) == 1
        return seen

    ours = pair()
    assert_matches(watch(ours, tt.convert), watch(pair(), lambda model: model))
    assert left_to_pytorch(ours) == []


def test_a_global_hook_sees_every_module():
    model, seen = tt.convert(pair()), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        model(torch.randn(5, 4))
    assert seen == [*model, model]


def with_doubled_forward(module, on_instance):
    stock = type(module)

    def forward(self, x):
        return 2 * stock.forward(self, x)

    if on_instance:
        module.forward = forward.__get__(module)
    else:
        module.__class__ = type("Doubled", (stock,), {"forward": forward})


@pytest.mark.parametrize("on_instance", [False, True])
@pytest.mark.parametrize(
    ("name", "left"), [("", ["relu"]), ("0", ["norm", "relu"]), ("1", ["relu"])]
)
def test_a_forward_of_its_own_is_respected(name, left, on_instance):
    model = pair()
    with_doubled_forward(model.get_submodule(name), on_instance)
    assert left_to_pytorch(model) == left


def test_a_subclass_of_ours_with_its_own_forward_is_not_fused():
    model = nn.Sequential(tt.LayerNorm(4), nn.ReLU())
    with_doubled_forward(model[0], on_instance=False)
    assert left_to_pytorch(model) == ["relu"]


def test_an_attribute_named_as_a_keyword_has_no_effect():
    model = nn.LayerNorm(4)
    model.activation = "mine"
    assert left_to_pytorch(model) == []
    assert model.activation == "mine"


def test_subclasses_keep_their_class_and_can_be_copied():
    model = tt.convert(Block())
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (type(each), type(each[0])) == (Block, Scaled)
        assert left_to_pytorch(each) == []


def test_parametrised_norms():
    model = nn.LayerNorm(4)
    parametrize.register_parametrization(model, "weight", nn.Softplus())
    twin = copy.deepcopy(model)
    assert left_to_pytorch(model) == []
    assert left_to_pytorch(copy.deepcopy(model)) == []
    with Operators() as operators:
        twin(torch.randn(5, 4))
    assert operators.seen == ["norm"]
    assert type(parametrize.remove_parametrizations(model, "weight")) is nn.LayerNorm


def test_lazy_norms_convert_once_they_have_run():
    model = tt.convert(nn.Sequential(nn.LazyBatchNorm1d(), nn.ReLU()))
    assert type(model[0]) is nn.LazyBatchNorm1d
    assert left_to_pytorch(model) == []


def test_the_report_says_what_happened_and_why():
    class OwnNorm(nn.Module):
        pass

    doubled, hooked = nn.LayerNorm(4), pair()
    with_doubled_forward(doubled, on_instance=False)
    hooked[1].register_forward_hook(print)
    others = nn.GRU(4, 4), doubled, nn.LazyBatchNorm1d(), OwnNorm(), nn.Linear(4, 4)
    model = nn.ModuleList([pair(), hooked, *others])
    assert [str(each) for each in decisions(model)] == [
        "swapped     0.0 (BatchNorm1d): it is a torch.nn.BatchNorm1d",
        "fused       0.0 (BatchNorm1d): the activation '1' follows it",
        "swapped     1.0 (BatchNorm1d): it is a torch.nn.BatchNorm1d",
        "not fused   1.0 (BatchNorm1d): it or the activation '1' has a hook or a replaced forward",
        "swapped     2 (GRU): it is a torch.nn.GRU",
        "left alone  3 (Doubled): it has its own forward",
        "left alone  4 (LazyBatchNorm1d): it is lazy; convert after the first call",
        "left alone  5 (OwnNorm): no rule names its class",
    ]


def test_a_second_report_gives_the_present_state():
    model = pair()
    with model[0].register_forward_hook(print):
        assert [each.action for each in decisions(model)] == ["swapped", "not fused"]
    assert [each.action for each in decisions(model)] == ["swapped", "fused"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("report", True), ("rules", tt.BlockRule("a")), ("rules", {Scaled: "layer"})],
)
def test_a_bad_argument_changes_nothing(name, value):
    model = pair()
    with pytest.raises(TypeError, match=f"^{name}:"):
        tt.convert(model, **{name: value})
    assert type(model[0]) is nn.BatchNorm1d
