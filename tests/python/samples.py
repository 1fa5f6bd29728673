"""PyTorch's own samples of its operators and modules, through trimtab and through `convert`.

test_samples.py runs this in a process of its own, since importing them freezes torch.backends.
"""

import copy
from functools import partial

import pytest
import torch
from stock_cases import form_of
from torch.nn.utils.rnn import PackedSequence
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import trimtab.torch as tt

NORMS = "layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm"
BINARY = "add", "sub", "mul", "div", "maximum", "minimum", "lt", "eq"
WHOLE = *BINARY, "sum", "amin", "amax"
FUNCTIONS = {
    **{f"nn.functional.{name}": getattr(tt, name) for name in NORMS},
    **{name: getattr(tt, name, None) for name in (*WHOLE, "mean", "var_mean")},
    **{"lt": tt.less, "eq": tt.equal, "linalg.vector_norm": tt.vector_norm},
}
OPERATORS = [op for op in op_db if op.name in FUNCTIONS and op.variant_test_name != "without_cudnn"]
MODULES = [info for info in module_db if hasattr(tt, info.module_cls.__name__)]
FLOATS = torch.float64, torch.float32, torch.float16, torch.bfloat16
# As a share of the largest expected value. Stock's own roundings count too.
TOLERANCE = dict(zip(FLOATS, (1e-9, 2e-4, 2**-7, 2**-4), strict=True))


@pytest.fixture(autouse=True)
def _exact_products():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def tensors_in(result):
    return [each for each in tree_leaves(result) if torch.is_tensor(each)]


def derivatives(outputs, leaves, orders):
    """The outputs, and then each order of gradients along fixed directions."""
    found = [outputs]
    for _ in range(orders):
        live = [each for each in found[-1] if each.requires_grad]
        if not (live and leaves):
            break
        loss = sum((each * direction_for(each)).sum() for each in live)
        found.append(torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True))
    return found


def direction_for(tensor):
    steps = torch.arange(tensor.numel(), device=tensor.device).reshape(tensor.shape)
    return ((steps % 7 - 3) / 4).to(tensor.dtype)


def assert_same(ours, stock, exact=None, has_own_layout=False):
    """Each is a list of orders. Where stock is far from `exact`, ours may be as far."""
    for order, (actual, expected) in enumerate(zip(ours, stock, strict=False)):
        for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
            fields = 2 if order or has_own_layout else 3
            assert form_of(a)[:fields] == form_of(b)[:fields]
            if not b.is_floating_point():
                assert torch.equal(a, b)
                continue
            dtype = a.dtype
            share, a, b = TOLERANCE[dtype], a.detach().double(), b.detach().double()
            truth = b if exact is None else exact[order][index].detach()
            finite = partial(torch.nan_to_num, nan=0, posinf=0, neginf=0)
            scale = max([1.0, *finite(truth).abs().flatten().tolist()])
            slack = max([0.0, *finite(b - truth).abs().flatten().tolist()])
            is_stocks = torch.isclose(a, b, 0, share * scale, equal_nan=True)
            is_exact = torch.isclose(a, truth, 0, share * scale + 2 * slack, equal_nan=True)
            assert (is_stocks | is_exact | (a == truth.to(dtype))).all()
    assert len(ours) >= len(stock) or not any(each.any() for each in stock[-1])


def fresh(arguments, dtype=None):
    """Copies that keep their strides. The dtype replaces that of floats."""

    def copied(each):
        if not torch.is_tensor(each):
            return each
        cast = dtype if dtype and each.is_floating_point() else each.dtype
        span = each.as_strided((each.untyped_storage().nbytes() // each.element_size(),), (1,), 0)
        twin = span.detach().to(cast, copy=True)
        twin = twin.as_strided(each.shape, each.stride(), each.storage_offset())
        return twin.detach().requires_grad_(each.requires_grad)

    return tree_map(copied, arguments)


def run_function(function, sample, orders, dtype=None):
    args, kwargs = fresh(((sample.input, *sample.args), sample.kwargs), dtype)
    if dtype and kwargs.get("dtype") in FLOATS:
        kwargs["dtype"] = dtype
    inputs = tensors_in((args, kwargs))
    outputs = tensors_in(function(*args, **kwargs))
    found = derivatives(outputs, [each for each in inputs if each.requires_grad], orders)
    found[0] = [*outputs, *(each for each in inputs if not each.requires_grad)]  # running ones
    return found


def has_negative_eps(op, sample):
    at = {"layer_norm": 3, "rms_norm": 2, "group_norm": 3}.get(op.name.rpartition(".")[2], 9)
    return (sample.kwargs.get("eps", sample.args[at] if len(sample.args) > at else 0) or 0) < 0


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int32], ids=str)
@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.full_name)
def test_operator_samples(device, op, dtype):
    is_float = dtype.is_floating_point
    if not op.supports_dtype(dtype, device) or not (is_float or op.name in WHOLE):
        pytest.skip("not a dtype of both")
    ours, count = FUNCTIONS[op.name], 0
    is_norm, orders = op.name.startswith("nn."), 2 * (is_float and op.supports_autograd)
    for sample in op.sample_inputs(device, dtype, requires_grad=orders > 0):
        if is_norm and has_negative_eps(op, sample):
            if sample.input.numel():
                with pytest.raises((RuntimeError, ValueError), match=r"^eps"):
                    run_function(ours, sample, 0)
            continue
        exact = run_function(op.op, sample, orders, torch.float64) if is_float else None
        stock, actual = (run_function(each, sample, orders) for each in (op.op, ours))
        # A norm's function keeps the layout of its input.
        assert_same(actual, stock, exact, is_norm and not sample.input.is_contiguous())
        count += 1
    assert count


@pytest.mark.parametrize(
    "op", [op for op in OPERATORS if op.error_inputs_func], ids=lambda op: op.full_name
)
def test_operator_errors(device, op):
    for error in op.error_inputs(device):
        sample = error.sample_input
        if "out" in sample.kwargs:
            continue
        tensors = tensors_in((sample.input, sample.args))
        is_unsupported = any(each.is_complex() or each.dtype is torch.bool for each in tensors)
        is_unsupported |= any(each.dim() > 8 for each in tensors)
        if (
            any(isinstance(each, int) for each in (sample.input, *sample.args))
            and op.name in BINARY
        ):
            continue  # ours take a number on either side
        with pytest.raises(NotImplementedError if is_unsupported else error.error_type):
            FUNCTIONS[op.name](sample.input, *sample.args, **sample.kwargs)


def run_module(module, given, orders, dtype=None):
    module = copy.deepcopy(module).to(dtype)
    flat, structure = tree_flatten((given.args, given.kwargs))
    args, kwargs = tree_unflatten(fresh(flat, dtype), structure)
    leaves = [x for x in (*tensors_in((args, kwargs)), *module.parameters()) if x.requires_grad]
    result = module(*args, **kwargs)
    if isinstance(result, tuple) and isinstance(result[0], PackedSequence):
        result = result[0].data, result[1]
    found = derivatives(tensors_in(result), leaves, orders)
    found[0] += module.buffers()
    return found


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
def test_module_samples(device, info, dtype, training):
    is_recurrent = issubclass(info.module_cls, torch.nn.RNNBase)
    for sample in info.module_inputs_func(
        info, device=device, dtype=dtype, requires_grad=True, training=training
    ):
        made, given = sample.constructor_input, sample.forward_input
        stock = info.module_cls(*made.args, **made.kwargs).to(device, dtype).train(training)
        own = getattr(tt, info.module_cls.__name__)(*made.args, **made.kwargs)
        own.to(device, dtype).train(training).load_state_dict(stock.state_dict())
        with torch.backends.cudnn.flags(enabled=not is_recurrent, allow_tf32=False):  # two orders
            exact, expected = (run_module(stock, given, 2, each) for each in (torch.float64, None))
        assert_same(run_module(tt.convert(stock), given, 2), expected, exact)
        assert_same(run_module(own, given, 2), expected, exact, has_own_layout=True)


@pytest.mark.parametrize(
    "info", [info for info in MODULES if info.module_error_inputs_func], ids=lambda info: info.name
)
def test_module_errors(device, info):
    for error in info.module_error_inputs_func(
        info, device=device, dtype=torch.float32, requires_grad=False, training=True
    ):
        made, given = (
            getattr(error.module_error_input, n) for n in ("constructor_input", "forward_input")
        )

        def run(build, made=made, given=given):
            build(*made.args, **made.kwargs).to(device)(*given.args, **given.kwargs)

        with pytest.raises(error.error_type, match=error.error_regex):
            run(lambda *args, **kwargs: tt.convert(info.module_cls(*args, **kwargs)))
        if "does not match weight dtype" in error.error_regex:
            continue  # our own layers take mixed dtypes
        with pytest.raises(error.error_type):
            run(getattr(tt, info.module_cls.__name__))
