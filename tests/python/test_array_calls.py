"""What holds for every array call: its outputs, layouts, dtypes and errors."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from array_cases import assert_close, normal, on

import trimtab


def standardised(x, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def read_only(array):
    array.flags.writeable = False
    return array


LAYOUTS = {
    "column-major": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "sliced": lambda x: x.repeat(2, -1)[..., ::2],
    "read-only": lambda x: read_only(x.copy()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    x, dy = normal(3, 4, 5), normal(3, 4, 5)
    forward = trimtab.layer_norm.forward(LAYOUTS[layout](x))
    assert_close(forward.y, standardised(x))
    tidy = trimtab.layer_norm.forward(x).backward(dy)
    assert_close(forward.backward(LAYOUTS[layout](dy)).dx, tidy.dx)


def test_outputs_keep_a_channels_last_layout():
    x = np.moveaxis(normal(2, 3, 4, 8), -1, 1)
    forward = trimtab.batch_norm.forward(x)
    assert_close(forward.y, standardised(x, (0, 2, 3)))
    outputs = forward.y, forward.backward(x).dx, trimtab.mul(2, x)
    assert {each.strides for each in outputs} == {x.strides}
    assert trimtab.add(np.broadcast_to(x[0, 0, 0], x.shape), 1).flags.c_contiguous


def test_a_reversed_axis_keeps_its_place_in_memory():
    x = normal(3, 4, 5)[::-1]
    assert trimtab.layer_norm(x).flags.c_contiguous
    assert trimtab.gru(x, normal(6, 5), normal(6, 2))[0].flags.c_contiguous


def test_a_grus_rows_keep_the_order_of_x():
    forward = trimtab.gru.forward(normal(3, 4, 5).swapaxes(0, 1), normal(6, 5), normal(6, 2))
    assert forward.y.swapaxes(0, 1).flags.c_contiguous
    assert forward.gates.swapaxes(0, 1).flags.c_contiguous


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_tensors_give_tensors(device, dtype):
    x = torch.randn(2, 8, 3, 3).to(device, dtype, memory_format=torch.channels_last)
    weight = torch.randn(8, device=device)
    forward = trimtab.group_norm.forward(x, 2, weight)
    expected = torch.group_norm(x.double(), 2, weight.double()).to(dtype)
    torch.testing.assert_close(forward.y, expected)
    assert forward.y.stride() == x.stride()
    assert forward.mean.dtype == forward.backward(x).dweight.dtype == torch.float32


def test_lazy_tensors():
    x = torch.randn(4)
    torch.testing.assert_close(trimtab.add(x._neg_view(), 1), 1 - x)
    torch.testing.assert_close(trimtab.add(torch._efficientzerotensor(5)[1:], x), x)
    with pytest.raises(ValueError, match=r"^z: is a lazy"):
        trimtab.add(x, 1, out=torch.empty(4)._neg_view())


@pytest.mark.parametrize("offset", [0, 10])
def test_a_tensor_with_no_memory_is_refused(offset):
    freed = torch.ones(20)[offset:]
    freed.untyped_storage().resize_(0)  # as FSDP does to a parameter between its uses
    with pytest.raises(ValueError, match=r"^x: the tensor has no memory"):
        trimtab.sum(freed)
    with pytest.raises(ValueError, match=r"^z: the tensor has no memory"):
        trimtab.add(np.ones(20 - offset, np.float32), 1, out=freed)


def test_autograd_notices_a_saved_tensor_that_was_written():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * x).sum()
    trimtab.mul(x, 5, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("is_read_only", [False, True])
def test_running_statistics_get_a_new_version_only_when_updated(is_read_only):
    x, mean, variance = torch.randn(4, 3), torch.zeros(3), torch.ones(3)
    trimtab.batch_norm(
        x, running_mean=mean, running_variance=variance, use_running_statistics=is_read_only
    )
    assert mean._version == variance._version == (0 if is_read_only else 1)
    assert x._version == 0


def test_libraries_may_be_mixed():
    x, y = normal(3), normal(3, dtype=np.float32)
    z = trimtab.add(x, torch.tensor(y))
    assert isinstance(z, np.ndarray)
    assert_close(z, x + y)
    torch.testing.assert_close(trimtab.add(torch.tensor(x), y), torch.tensor(x + y))


def test_what_must_have_the_dtype_of_x_is_converted():
    x, dy, residual = normal(3, 8, dtype=np.float32), normal(3, 8), normal(3, 8)
    forward = trimtab.layer_norm.forward(x)
    assert_close(forward.backward(dy).dx, forward.backward(dy.astype(np.float32)).dx, 0)
    assert_close(trimtab.layer_norm(x, residual=residual), standardised(x + residual))
    weights, h0 = (normal(6, 8), normal(6, 2)), normal(3, 2)
    expected, _ = trimtab.gru(x[None], *weights, h0=h0.astype(np.float32))
    assert_close(trimtab.gru(x[None], *weights, h0=h0)[0], expected, 0)


def test_numpy_scalars_are_arrays():
    x = normal(4)
    forward = trimtab.sum.forward(x)
    assert_close(forward.backward(2 * forward.y).dx, np.full(4, 2 * x.sum()))
    assert_close(trimtab.mul(x[0], x[1]), x[0] * x[1])


def test_the_gradient_of_a_scalar_may_be_a_number(device):
    assert_close(trimtab.mean.forward(on(device, normal(4))).backward(2).dx, np.full(4, 0.5))


def test_no_elements(device):
    forward = trimtab.layer_norm.forward(on(device, normal(0, 4)), on(device, normal(4)))
    first = forward.backward(forward.y)
    assert first.dx.shape == first.double_backward(first.dx).ddy.shape == (0, 4)
    assert_close(first.dweight, np.zeros(4), 0)


def test_nothing_is_copied():
    x, z = normal(1024, 1024)[:, :1000], np.empty((1024, 1000))
    tracemalloc.start()
    assert trimtab.mul(x, 2, out=z) is z
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert_close(z, 2 * x, 0)


def test_outputs_can_be_given_or_left_out(device):
    x, dy = normal(3, 8), normal(3, 8)
    dbias = on(device, np.empty(8, np.float32))
    forward = trimtab.layer_norm.forward(on(device, x), bias=on(device, np.zeros(8)))
    first = forward.backward(on(device, dy), out={"dx": False, "dbias": dbias})
    assert (first.dx, first.dweight) == (None, None)
    assert first.dbias is dbias
    assert_close(dbias, dy.sum(0), 1e-6)


def test_a_pass_refuses_an_input_that_was_overwritten_or_left_out():
    x, dy = normal(3, 8), normal(3, 8)
    expected = standardised(x)
    forward = trimtab.layer_norm.forward(x, out=x)
    assert_close(x, expected)
    with pytest.raises(ValueError, match=r"^x: was overwritten by y"):
        forward.backward(dy)

    forward = trimtab.layer_norm.forward(x)
    first = forward.backward(dy, out=dy)
    with pytest.raises(ValueError, match=r"^dy: was overwritten by dx"):
        first.double_backward(x)
    assert forward.backward(dy).double_backward(x).dx.shape == x.shape

    with pytest.raises(ValueError, match=r"^sum: was left out"):
        trimtab.layer_norm.forward(x, residual=x, out={"sum": False}).backward(dy)


def test_inputs_that_no_gradient_needs_may_be_overwritten():
    x, residual, dy = normal(3, 8), normal(3, 8), normal(3, 8)
    expected = trimtab.rms_norm.forward(x, residual=residual).backward(dy).dx
    forward = trimtab.rms_norm.forward(x, residual=residual, out={"sum": x})
    assert_close(forward.backward(dy).dx, expected, 0)
    assert_close(trimtab.sub.forward(x, residual, out=x).backward(dy).dy, -dy, 0)


def test_a_read_only_array_is_not_written():
    x, y, mean, variance = normal(3, 2), np.zeros((3, 2)), np.zeros(2), read_only(np.ones(2))
    running = {"running_mean": mean, "running_variance": variance}
    with pytest.raises(ValueError, match=r"^running_variance: is read-only"):
        trimtab.batch_norm(x, **running, out=y)
    with pytest.raises(ValueError, match=r"^y: is read-only"):
        trimtab.batch_norm(x, running_mean=mean, out=read_only(y))
    assert not y.any()
    assert not mean.any()
    assert_close(trimtab.batch_norm(x, **running, use_running_statistics=True, epsilon=0), x)


X, BLOCKED, WEIGHTS = (
    np.ones((2, 6, 4)),
    np.ones((1, 2, 32), np.int8),
    (np.ones((9, 4)), np.ones((9, 3))),
)
SCALES = {"input_scale": 1, "output_scale": 1}


@pytest.mark.parametrize(
    ("name", "error", "call"),
    [
        ("x", TypeError, lambda: trimtab.layer_norm([1.0, 2.0])),
        ("x", TypeError, lambda: trimtab.add(1, 2)),
        ("x", ValueError, lambda: trimtab.layer_norm(X.astype(np.int32))),
        ("x", ValueError, lambda: trimtab.batch_norm.forward(X[0, 0])),
        ("x", ValueError, lambda: trimtab.gru.forward(X[0], *WEIGHTS)),
        ("x", NotImplementedError, lambda: trimtab.sum(X.astype(np.complex64))),
        ("x", NotImplementedError, lambda: trimtab.sum(np.ones((1,) * 9))),
        ("x", BufferError, lambda: trimtab.sum(X.astype(">f4"))),
        ("x", BufferError, lambda: trimtab.sum(torch.ones(2, requires_grad=True))),
        ("x", NotImplementedError, lambda: trimtab.sum(torch.ones(2, device="meta"))),
        ("y", ValueError, lambda: trimtab.add(X, np.ones(3))),
        ("y", OverflowError, lambda: trimtab.less(X.astype(np.int32), 2**31)),
        ("z", ValueError, lambda: trimtab.add(X, X, out=np.ones(4))),
        ("z", ValueError, lambda: trimtab.add(X, 1, out=X[::-1])),
        ("z", TypeError, lambda: trimtab.add(X, 1, out=[])),
        ("out", ValueError, lambda: trimtab.sum(X, out={"variance": True})),
        ("weight", ValueError, lambda: trimtab.layer_norm(X, np.ones(5))),
        ("axis", ValueError, lambda: trimtab.layer_norm.forward(X, axis=3)),
        ("axis", ValueError, lambda: trimtab.layer_norm(X, axis=2**32)),
        ("axis", ValueError, lambda: trimtab.sum(X, (0, -3))),
        ("axis", ValueError, lambda: trimtab.sum(X, 3)),
        ("axis", TypeError, lambda: trimtab.sum(X, 1.0)),
        ("groups", ValueError, lambda: trimtab.group_norm.forward(X, 4)),
        ("groups", ValueError, lambda: trimtab.group_norm.forward(X, -1)),
        ("epsilon", TypeError, lambda: trimtab.layer_norm(X, epsilon="small")),
        ("activation", ValueError, lambda: trimtab.layer_norm(X, activation="mish")),
        ("slope", ValueError, lambda: trimtab.layer_norm(X, activation="prelu")),
        ("skip", ValueError, lambda: trimtab.layer_norm(X, skip=X[0])),
        ("dtype", ValueError, lambda: trimtab.layer_norm(X.astype("float64"), dtype="float16")),
        ("dtype", ValueError, lambda: trimtab.pointwise(X, dtype="int32")),
        ("gate", ValueError, lambda: trimtab.pointwise(X, gate=X[None])),
        ("rounding_mode", ValueError, lambda: trimtab.div(X, X, rounding_mode="up")),
        ("dtype", ValueError, lambda: trimtab.sum(X, dtype=np.int32)),
        ("running_mean", ValueError, lambda: trimtab.batch_norm(X, use_running_statistics=True)),
        ("dy", ValueError, lambda: trimtab.sum.forward(X, 0).backward(X)),
        ("dsum", ValueError, lambda: trimtab.layer_norm.forward(X).backward(X, X)),
        ("layout", ValueError, lambda: trimtab.gru(X, *WEIGHTS, layout="caffe")),
        ("lengths", ValueError, lambda: trimtab.gru(X, *WEIGHTS, lengths=np.full(6, 3))),
        ("recurrent_weight", ValueError, lambda: trimtab.gru(X, None, X[0])),
        (
            "dinput_weight",
            ValueError,
            lambda: trimtab.gru.forward(X, *WEIGHTS).backward(
                None, out={"dinput_weight": X[0] + 1}
            ),
        ),
        ("values", ValueError, lambda: trimtab.quantize_blocked(X[0, 0], 1)),
        ("scale", ValueError, lambda: trimtab.quantize_blocked(X, 0)),
        ("blocked", ValueError, lambda: trimtab.dequantize_blocked(X, 1, 6)),
        ("channels", ValueError, lambda: trimtab.dequantize_blocked(BLOCKED, 1, 32)),
        ("bias", ValueError, lambda: trimtab.group_norm_int8(BLOCKED, 1, bias=X[0, 0], **SCALES)),
    ],
)
def test_a_bad_argument_is_named(name, error, call):
    with pytest.raises(error, match=f"^{name}: "):
        call()


@pytest.mark.parametrize("name", ["layer_norm", "sum"])
def test_an_operator_behaves_as_a_function(name):
    operator = getattr(trimtab, name)
    assert (operator.__name__, repr(operator)) == (name, f"trimtab.{name}")
    assert "axis" in operator.__doc__
    assert next(iter(inspect.signature(operator).parameters)) == "x"
    assert pickle.loads(pickle.dumps(operator)) is operator
