"""A repeated call on NumPy's or CuPy's arrays skips its planning, and behaves as the first did."""

import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from array_cases import assert_close, normal

import trimtab
from trimtab._arrays import passes, recipes


def twice(function, *args, **kwargs):
    function(*args, **kwargs)
    return function(*args, **kwargs)


def test_a_repeated_call_is_not_planned_and_gives_new_arrays(monkeypatch):
    first, second, y = (np.moveaxis(normal(2, 3, 5), -1, 1) for _ in range(3))
    earlier = trimtab.mul(first, y)
    monkeypatch.setattr(passes.Plan, "run", None)
    later = trimtab.mul(second, y)
    assert_close(earlier, first * y)
    assert_close(later, second * y)
    assert later.strides == second.strides
    assert later.flags.writeable


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_so_is_one_on_a_gpu_which_runs_on_the_current_stream(order, gpu, monkeypatch):
    cupy = pytest.importorskip("cupy")

    def check():
        x, y, dz = normal(300, 40, 40).transpose(order), normal(40, 1), normal(300, 40, 40)
        with cupy.cuda.Stream(non_blocking=True):
            on_gpu = cupy.asarray(x.transpose(order)).transpose(order)
            forward = trimtab.mul.forward(on_gpu, cupy.asarray(y))
            backward = forward.backward(cupy.asarray(dz))
            assert forward.z.strides == x.strides
            assert_close(forward.z.get(), x * y)
            assert_close(backward.dy.get(), (x * dz).sum((0, 2), np.float64)[:, None])
        assert_close(trimtab.mul(x, y), x * y)

    check()
    monkeypatch.setattr(passes.Plan, "run", None)
    monkeypatch.setattr(passes.Tape, "_plan_and_run", None)
    check()


def test_whatever_a_plan_depends_on_tells_calls_apart():
    x, y = normal(4, 4), normal(4, 4)
    for _ in range(2):
        assert_close(trimtab.sub(x, x), 0 * x)
        assert_close(trimtab.sub(x, y), x - y)
        assert_close(trimtab.sub(x=y, y=x), y - x)
        assert_close(trimtab.sub(y=y, x=x), x - y)
        assert_close(trimtab.sub(x.T, y), x.T - y)
        assert_close(trimtab.sub(x, y.astype(np.float16)), x - y.astype(np.float16))
        for axis in 0, 1, (0, 1), None:
            assert_close(trimtab.sum(x, axis), x.sum(axis))
        for zero in 0.0, -0.0:
            assert (np.signbit(trimtab.mul(x, zero)) == np.signbit(x * zero)).all()
        whole = np.arange(4)
        for number in 1, 1.0:
            assert trimtab.add(whole, number).dtype == (whole + number).dtype
        assert (trimtab.less(x, y) == (x < y)).all()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1, 4, 1)])
def test_awkward_shapes(shape):
    x = np.ones(shape)
    assert np.array_equal(twice(trimtab.add, x, 2), x + 2)


def test_a_repeated_call_writes_the_arrays_that_it_is_given():
    x = normal(6, 3)
    for _ in range(2):
        mean, variance, out = np.zeros(3, x.dtype), np.ones(3, x.dtype), np.empty_like(x)
        assert trimtab.batch_norm(x, running_mean=mean, running_variance=variance, out=out) is out
        assert_close(mean, 0.1 * x.mean(0))
        assert_close(out, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5))
    assert twice(trimtab.batch_norm, x, out=False) is None


def test_a_repeated_call_still_checks_what_it_writes():
    x, out = normal(8), normal(8)
    twice(trimtab.add, x, 1, out=out)
    x.flags.writeable = False
    assert_close(trimtab.add(x, 1, out=out), x + 1)
    with pytest.raises(ValueError, match="z: is read-only"):
        trimtab.add(out, 1, out=x)
    both = normal(9)
    with pytest.raises(ValueError, match="overlaps"):
        trimtab.add(both[:8], 1, out=both[1:])


def test_changing_numbers_leave_a_bounded_number_of_recipes():
    x = normal(2)
    for number in range(2 * recipes.MOST_RECIPES):
        assert_close(trimtab.add(x, number), x + number)
    assert len(trimtab.add._recipes) <= recipes.MOST_RECIPES


def test_repeated_gradient_passes_are_not_planned_and_keep_their_own_arrays(monkeypatch):
    def start():
        arrays = [normal(4, 6), normal(6), normal(4, 6), normal(4, 6), normal(4, 6)]
        return arrays, trimtab.layer_norm.forward(*arrays[:2], residual=arrays[2])

    def finish(arrays, forward):
        backward = forward.backward(arrays[3])
        second = backward.double_backward(arrays[4])
        x, weight, residual, dy, ddx = (torch.tensor(a).double().requires_grad_() for a in arrays)
        y = F.layer_norm(x + residual, (6,), weight)
        first = torch.autograd.grad(y, (x, weight, residual), dy, create_graph=True)
        expected = y, *first, *torch.autograd.grad(first[0], (x, weight, dy), ddx)
        made = backward.dx, backward.dweight, backward.dresidual
        made = forward.y, *made, second.dx, second.dweight, second.ddy
        for result, each in zip(made, expected, strict=True):
            assert_close(result, each.detach().numpy())
        assert backward.dbias is None

    finish(*start())
    monkeypatch.setattr(passes.Plan, "run", None)
    monkeypatch.setattr(passes.Tape, "_plan_and_run", None)
    for started in start(), start():
        finish(*started)


def test_a_repeated_forward_pass_still_knows_what_is_overwritten():
    x, y, dz = (normal(5) for _ in range(3))
    for _ in range(2):
        trimtab.mul.forward(x, y, out=normal(5)).backward(dz)
        with pytest.raises(ValueError, match="x: was overwritten by z"):
            trimtab.mul.forward(x, y, out=x).backward(dz)
        forward = trimtab.mul.forward(x, y)
        forward.backward(dz)
        forward.backward(dz, out={"dx": x, "dy": False})
        with pytest.raises(ValueError, match="x: was overwritten by dx"):
            forward.backward(dz)


def test_running_statistics_cannot_overwrite_what_a_repeated_pass_keeps():
    x, weight = normal(6, 3), normal(3)
    running = {"running_mean": np.zeros(3, x.dtype), "running_variance": np.ones(3, x.dtype)}
    twice(trimtab.batch_norm.forward, x, weight, **running)
    with pytest.raises(ValueError, match="overlaps"):
        trimtab.batch_norm.forward(x, weight, **running | {"running_mean": weight})


def test_gradients_that_need_converting_are_converted_each_time():
    x, y = normal(3, 4), normal(4)
    for dz in 2.0, 2.0, np.full((3, 4), 2, np.float16), np.full((3, 4), 2, np.float16):
        forward = trimtab.sum.forward(x) if isinstance(dz, float) else trimtab.add.forward(x, y)
        assert_close(forward.backward(dz).dx, np.full_like(x, 2))


def test_a_recipe_keeps_no_array_alive():
    x = normal(3, 11)
    forward = trimtab.rms_norm.forward(x)
    arrays = [weakref.ref(each) for each in (x, forward.y, forward.backward(normal(3, 11)).dx)]
    del x, forward
    assert [each() for each in arrays] == [None] * 3
