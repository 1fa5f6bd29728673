"""The array API's operators and their options, against formulas in float64."""

import copy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import rnn_cases
import torch
from array_cases import assert_close, assert_passes_match, normal, on, to_numpy
from torch.nn import functional

import trimtab

SHAPE = (3, 6, 2, 5)
ACTIVATIONS = {
    None: lambda t: t,
    "relu": torch.relu,
    "leaky_relu": partial(functional.leaky_relu, negative_slope=0.2),
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu6": functional.relu6,
    "hardswish": functional.hardswish,
}
# The operator's options, its parameters' shape, and PyTorch's function without them.
NORMS = {
    "layer_norm": ({"axis": 2}, (2, 5), lambda z: functional.layer_norm(z, (2, 5), eps=0.01)),
    "rms_norm": ({"axis": -2}, (2, 5), lambda z: functional.rms_norm(z, (2, 5), eps=0.01)),
    "group_norm": ({"groups": 2}, (6, 1, 1), lambda z: functional.group_norm(z, 2, eps=0.01)),
    "instance_norm": ({}, (6, 1, 1), lambda z: functional.instance_norm(z, eps=0.01)),
    "batch_norm": (
        {},
        (6, 1, 1),
        lambda z: functional.batch_norm(z, None, None, None, None, True, eps=0.01),
    ),
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("residual_shape", [None, SHAPE, (3, 6, 1, 1)], ids=str)
def test_norms(device, name, activation, residual_shape):
    options, shape, normalise = NORMS[name]

    def formula(x, weight, bias, residual=None):
        z = x if residual is None else x + residual
        y = ACTIVATIONS[activation](normalise(z) * weight + bias)
        return {"y": y} if residual is None else {"y": y, "sum": z}

    inputs = {"x": normal(*SHAPE), "weight": normal(*shape), "bias": normal(*shape)}
    inputs |= {"residual": normal(*residual_shape)} if residual_shape else {}
    options = options | {"epsilon": 0.01, "activation": activation, "negative_slope": 0.2}
    forward = partial(getattr(trimtab, name).forward, **options)
    assert_passes_match(device, forward, formula, ("residual", "sum"), **inputs)


BY_SAMPLE = (3, 6, 1, 1)
BLOCKS = {
    "skip": {"skip": SHAPE},
    "modulated": {"scale": BY_SAMPLE, "shift": (5,)},
    "gate": {"gate": (5,)},
    "input_bias": {"input_bias": BY_SAMPLE},
    "gated": {"gate": BY_SAMPLE, "input_bias": (5,), "residual": SHAPE},
    "all": dict.fromkeys(("gate", "input_bias", "residual", "scale", "shift"), BY_SAMPLE)
    | {"skip": SHAPE},
}


def activated(activation, t, slope):
    squashing = {"sigmoid": torch.sigmoid, "tanh": torch.tanh}
    return (
        t.where(t > 0, t * slope) if slope is not None else (ACTIVATIONS | squashing)[activation](t)
    )


def block_formula(normalise, activation):
    def formula(x, weight=1, bias=0, slope=None, **others):
        get = others.get
        z = get("gate", 1) * (x + get("input_bias", 0)) + get("residual", 0)
        t = (normalise(z) * weight + bias) * (1 + get("scale", 0)) + get("shift", 0)
        y = activated(activation, t + get("skip", 0), slope)
        return (
            {"y": y}
            if not others.keys() & {"gate", "input_bias", "residual"}
            else {"y": y, "sum": z}
        )

    return formula


@pytest.mark.parametrize("name", [*NORMS, "only_axis"])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "prelu"])
@pytest.mark.parametrize("block", BLOCKS)
def test_blocks(device, name, activation, block):
    across = lambda z: functional.layer_norm(z.movedim(1, -1), (6,), eps=0.01).movedim(-1, 1)  # noqa: E731
    options, shape, normalise = NORMS.get(name, ({"axis": 1, "only_axis": True}, (6, 1, 1), across))
    shapes = {"x": SHAPE, "weight": shape, "bias": shape} | BLOCKS[block]
    shapes |= {"slope": shape} if activation == "prelu" else {}
    operator = getattr(trimtab, name, trimtab.layer_norm)
    forward = partial(operator.forward, **options, epsilon=0.01, activation=activation)
    inputs = {name: normal(*shape) for name, shape in shapes.items()}
    unused = () if "gate" in inputs else ("sum",)
    formula = block_formula(normalise, activation)
    assert_passes_match(device, forward, formula, unused=unused, **inputs)


def test_a_residuals_second_order_on_request(device):
    x, residual, dy, ddresidual = (on(device, normal(*each)) for each in (SHAPE, (5,)) * 2)
    first = trimtab.layer_norm.forward(x, residual=residual).backward(dy)
    by_hand = first.double_backward(0 * x + ddresidual)
    assert (by_hand.dresidual, by_hand.ddsum) == (None, None)
    asked = first.double_backward(ddresidual=ddresidual, out={"dresidual": True, "ddsum": True})
    assert_close(asked.dx, by_hand.dx)
    assert_close(asked.dresidual, by_hand.dx.sum((0, 1, 2)))
    assert_close(asked.ddsum, 0 * x + ddresidual)


def test_a_second_readers_gradient(device):
    x, skip, dy, extra_dy, ddx = (on(device, normal(*SHAPE)) for _ in range(5))
    forward = trimtab.batch_norm.forward(x, skip=skip, activation="silu")
    apart, added = forward.backward(dy, extra_dy=extra_dy), forward.backward(dy + extra_dy)
    for a, b in (apart, added), (apart.double_backward(ddx), added.double_backward(ddx)):
        assert_close(a.dx, b.dx)
        assert_close(a.dskip, b.dskip)


@pytest.mark.parametrize("name", ["layer_norm", "pointwise"])
@pytest.mark.parametrize("has_gate", [False, True])
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_16_bits_beside_float32(device, name, has_gate, dtype):
    added = "skip" if name == "pointwise" else "residual"
    inputs = {"x": normal(*SHAPE, dtype=np.float16), added: normal(*SHAPE, dtype=np.float32)}
    inputs |= {"gate": normal(5, dtype=np.float16)} if has_gate else {}
    dy, ddx = (normal(*SHAPE, dtype=np.float16) for _ in range(2))

    def passes(cast, **options):
        arrays = {name: on(device, cast(each)) for name, each in inputs.items()}
        forward = getattr(trimtab, name).forward(**arrays, activation="silu", **options)
        first = forward.backward(on(device, cast(dy)))
        second = first.double_backward(on(device, cast(ddx)))
        found = forward.y, first.dx, getattr(first, f"d{added}"), second.dx, second.ddy
        return [to_numpy(each) for each in found]

    actual, of_y = passes(lambda each: each, dtype=dtype), dtype or "float32"
    assert [each.dtype.name for each in actual] == [of_y, "float16", "float32", "float16", of_y]
    for ours, exact in zip(actual, passes(np.float64), strict=True):
        assert_close(ours, exact, 2**-9)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, "prelu", "sigmoid", "tanh"])
@pytest.mark.parametrize(
    "shapes",
    [{}, {"bias": (5,), "skip": SHAPE}, {"bias": SHAPE, "gate": BY_SAMPLE, "skip": (5,)}],
    ids=" ".join,
)
def test_pointwise(device, activation, shapes):
    def formula(x, bias=0, gate=1, skip=0, slope=None):
        return {"y": activated(activation, x + bias, slope) * gate + skip}

    shapes = {"x": SHAPE} | shapes | ({"slope": (6, 1, 1)} if activation == "prelu" else {})
    forward = partial(trimtab.pointwise.forward, activation=activation, negative_slope=0.2)
    inputs = {name: normal(*shape) for name, shape in shapes.items()}
    assert_passes_match(device, forward, formula, unused=("skip",), **inputs)


def test_a_block_may_overwrite_what_no_gradient_needs(device):
    x, skip, dy = (on(device, normal(*SHAPE)) for _ in range(3))
    expected = trimtab.layer_norm.forward(x).backward(dy).dx
    first = trimtab.layer_norm.forward(x, skip=skip, out=skip).backward(dy)
    assert_close(first.dx, expected)
    assert_close(first.dskip, dy)
    assert_close(trimtab.pointwise.forward(x, skip=skip, out=x).backward(dy).dx, dy)
    with pytest.raises(ValueError, match=r"^x: was overwritten by y"):
        trimtab.layer_norm.forward(x, gate=dy[0, 0, 0], out=x).backward(dy)


@pytest.mark.parametrize("name", ["ddx", "ddgate", "ddweight", "dx", "dgate", "dweight"])
def test_a_gated_double_backward_names_a_bad_array_and_writes_nothing(name):
    x, ddy = normal(*SHAPE), np.zeros(SHAPE)
    first = trimtab.layer_norm.forward(x, normal(5), gate=normal(5)).backward(x)
    arriving, out = ({name: normal(7)}, {}) if name.startswith("dd") else ({}, {name: normal(7)})
    with pytest.raises(ValueError, match=f"^{name}:"):
        first.double_backward(**{"ddx": x} | arriving, out={"ddy": ddy} | out)
    assert not ddy.any()


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_norms_by_running_statistics(device, name):
    mean, variance = normal(6, 1, 1), normal(6, 1, 1) ** 2
    running = {"running_mean": on(device, mean), "running_variance": on(device, variance)}
    forward = partial(getattr(trimtab, name).forward, use_running_statistics=True, **running)

    def formula(x, weight):
        return {"y": (x - torch.tensor(mean)) / torch.tensor(variance + 1e-5).sqrt() * weight}

    assert_passes_match(device, forward, formula, x=normal(*SHAPE), weight=normal(6, 1, 1))
    assert_close(running["running_mean"], mean, 0)


@pytest.mark.parametrize(("name", "axes"), [("batch_norm", (0, 2, 3)), ("instance_norm", (2, 3))])
@pytest.mark.parametrize("is_biased", [False, True])
def test_running_statistics_are_updated(device, name, axes, is_biased):
    x, mean, variance = normal(*SHAPE), on(device, np.full(6, 2.0)), on(device, np.ones(6))
    getattr(trimtab, name)(
        on(device, x),
        running_mean=mean,
        running_variance=variance,
        momentum=0.25,
        biased_running_variance=is_biased,
    )
    assert_close(mean, 1.5 + x.mean((0, 2, 3)) / 4)
    assert_close(variance, 0.75 + x.var(axes, ddof=not is_biased).reshape(-1, 6).mean(0) / 4)


def test_statistics_on_request(device):
    x = normal(*SHAPE)
    grouped = x.reshape(3, 2, -1)
    usual = trimtab.group_norm.forward(on(device, x), 2)
    assert (usual.sum, usual.variance, usual.deviation) == (None, None, None)
    assert_close(usual.mean, grouped.mean(-1))
    assert_close(usual.rstd, (grouped.var(-1) + 1e-5) ** -0.5)
    asked = trimtab.group_norm.forward(on(device, x), 2, out={"variance": True, "deviation": True})
    assert_close(asked.variance, grouped.var(-1))
    assert_close(asked.deviation, (grouped.var(-1) + 1e-5) ** 0.5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-12)])
def test_the_default_epsilon_of_rms_norm(dtype, tolerance):
    x = normal(4, 8, dtype=dtype) * np.finfo(dtype).eps ** 0.5
    assert_close(trimtab.rms_norm(x), functional.rms_norm(torch.tensor(x), (8,)), tolerance)


BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize(
    ("x_shape", "y_shape", "axis", "lined_up"),
    [
        ((3, 4), (3, 4), None, (3, 4)),
        ((3, 1), (2, 1, 4), None, (2, 1, 4)),
        ((2, 3, 4), (3,), 1, (3, 1)),
    ],
)
def test_arithmetic(device, name, x_shape, y_shape, axis, lined_up):
    assert_passes_match(
        device,
        partial(getattr(trimtab, name).forward, axis=axis),
        lambda x, y: {"z": BINARY[name](x, y.view(lined_up))},
        x=normal(*x_shape),
        y=normal(*y_shape),
    )


def test_a_number_on_either_side(device):
    by_number, of_number = partial(trimtab.div.forward, y=3), partial(trimtab.div.forward, 0.5)
    assert_passes_match(device, by_number, lambda x: {"z": x / 3}, x=normal(5))
    assert_passes_match(device, of_number, lambda y: {"z": 0.5 / y}, y=normal(5))


@pytest.mark.parametrize("x_type", [np.float16, np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    "y", [3, 2.5, True, np.array([2, -4], np.int32), np.float32([1, -8])], ids=repr
)
def test_dtypes_are_promoted_as_in_numpy(x_type, y):
    x = np.array([[-7], [2], [10]], x_type)
    pairs = [
        (trimtab.sub, np.subtract),
        (trimtab.div, np.divide),
        (partial(trimtab.div, rounding_mode="floor"), np.floor_divide),
        (trimtab.less, np.less),
        (trimtab.equal, np.equal),
    ]
    for ours, theirs in pairs:
        np.testing.assert_array_equal(ours(x, y), theirs(x, y), strict=True)
        np.testing.assert_array_equal(ours(y, x), theirs(y, x), strict=True)


def test_dtypes_of_tensors_are_promoted_as_in_pytorch(device):
    x, y = torch.tensor([7, -7], device=device), torch.tensor([2, 4], device=device).bfloat16()
    torch.testing.assert_close(trimtab.mul(x, y), x * y)
    torch.testing.assert_close(trimtab.div(x, 2), x / 2)
    torch.testing.assert_close(
        trimtab.div(x, 2, rounding_mode="trunc"), x.div(2, rounding_mode="trunc")
    )


REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "min": torch.amin,
    "max": torch.amax,
    "min_abs": lambda x, *how: x.abs().amin(*how),
    "max_abs": lambda x, *how: x.abs().amax(*how),
    "l1_norm": lambda x, *how: x.abs().sum(*how),
    "l2_norm": lambda x, *how: x.square().sum(*how).sqrt(),
}
AXES = pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (-1, True), ((2, 0), False)])


@pytest.mark.parametrize("name", REDUCTIONS)
@AXES
def test_reductions(device, name, axis, keepdims):
    assert_passes_match(
        device,
        partial(getattr(trimtab, name).forward, axis=axis, keepdims=keepdims, alpha=-1.5),
        lambda x: {"y": -1.5 * REDUCTIONS[name](x, axis or (0, 1, 2, 3), keepdims)},
        x=normal(*SHAPE),
    )


@AXES
@pytest.mark.parametrize("options", [{}, {"correction": 0}], ids=str)
def test_moments(device, axis, keepdims, options):
    def formula(x):
        return {"y": x.mean(axis, keepdims), "variance": x.var(axis, keepdim=keepdims, **options)}

    x = normal(*SHAPE)
    options_in_full = {"axis": axis, "keepdims": keepdims, **options}
    assert_passes_match(device, partial(trimtab.moments.forward, **options_in_full), formula, x=x)
    pair = trimtab.moments(on(device, x), **options_in_full)
    for actual, expected in zip(pair, formula(torch.tensor(x)).values(), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(("ties_get_all", "share"), [(False, 3), (True, 6)])
def test_ties(device, ties_get_all, share):
    forward = trimtab.max.forward(on(device, [2.0, 1.0, 2.0]), ties_get_all=ties_get_all)
    assert_close(forward.backward(on(device, 6.0)).dx, [share, 0, share])


def test_the_dtype_of_a_reduction():
    whole, halves = np.full(4, 2**30, np.int32), np.full(4, 60000, np.float16)
    np.testing.assert_array_equal(trimtab.sum(whole), whole.sum(), strict=True)
    np.testing.assert_array_equal(trimtab.max(whole), whole.max(), strict=True)
    for dtype in np.float32, np.dtype("float32"), "float32", torch.float32:
        np.testing.assert_array_equal(
            trimtab.sum(halves, dtype=dtype), np.float32(240000), strict=True
        )


STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
GRU_SHAPES = {
    "x": (STEPS, BATCH, FEATURES),
    "input_weight": (3 * HIDDEN, FEATURES),
    "recurrent_weight": (3 * HIDDEN, HIDDEN),
    "input_bias": (3 * HIDDEN,),
    "recurrent_bias": (3 * HIDDEN,),
    "h0": (BATCH, HIDDEN),
}


def random_inputs(shapes):
    return {name: normal(*shape) / 2 for name, shape in shapes.items()}


def gru_formula(x, input_weight, recurrent_weight, input_bias, recurrent_bias, h0, **options):
    """Takes the arguments of `trimtab.gru`, in PyTorch's layout."""
    cell = SimpleNamespace(
        mode="GRU",
        weight_ih=input_weight,
        weight_hh=recurrent_weight,
        bias_ih=input_bias,
        bias_hh=recurrent_bias,
        gate_activation=options.get("gate_activation", "sigmoid"),
        candidate_activation=options.get("candidate_activation", "tanh"),
        reset_after=options.get("reset_after", True),
        update_selects="candidate" if options.get("update_selects_candidate") else "state",
        clip=options.get("clip"),
    )
    x = x.transpose(0, 1) if options.get("batch_major") else x
    y, h_final = x.new_zeros(*x.shape[:2], HIDDEN), []
    for b, h in enumerate(h0):
        length = options["lengths"][b] if "lengths" in options else len(x)
        for t in sorted(range(length), reverse=options.get("reverse", False)):
            is_reset = "resets" in options and options["resets"][t, b]
            y[t, b] = h = rnn_cases.step(cell, "", x[t, b], h * (not is_reset))
        h_final.append(h)
    y = y.transpose(0, 1) if options.get("batch_major") else y
    return {"y": y, "h_final": torch.stack(h_final)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reset_after": False, "update_selects_candidate": True},
        {"gate_activation": "tanh", "candidate_activation": "relu", "clip": 0.7},
        {"reverse": True, "lengths": np.array([3, 0, 4])},
        {"resets": rnn_cases.RESETS.numpy()},
        {"batch_major": True},
    ],
    ids=lambda options: ",".join(options),
)
def test_gru(device, options):
    shapes = GRU_SHAPES | ({"x": (BATCH, STEPS, FEATURES)} if "batch_major" in options else {})
    placed = {k: on(device, v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    forward, formula = partial(trimtab.gru.forward, **placed), partial(gru_formula, **options)
    assert_passes_match(device, forward, formula, **random_inputs(shapes))


def in_pytorch_order(gates):
    u, r, c = gates.chunk(3)
    return torch.cat([r, u, c])


@pytest.mark.parametrize("reverse", [False, True])
def test_gru_on_two_directions_of_onnx_weights(device, reverse):
    def formula(x, input_weight, recurrent_weight, biases, h0):
        way = int(reverse)
        weights = input_weight[way], recurrent_weight[way], *biases[way].chunk(2)
        return gru_formula(x, *map(in_pytorch_order, weights), h0, reverse=reverse)

    shapes = {name: GRU_SHAPES[name] for name in ("x", "h0")} | {"biases": (2, 6 * HIDDEN)}
    shapes |= {name: (2, *GRU_SHAPES[name]) for name in ("input_weight", "recurrent_weight")}
    forward = partial(trimtab.gru.forward, layout="onnx", reverse=reverse)
    assert_passes_match(device, forward, formula, **random_inputs(shapes))


def test_gru_on_keras_weights(device):
    def formula(x, input_weight, recurrent_weight, biases, h0):
        weights = input_weight.T, recurrent_weight.T, *biases
        return gru_formula(x, *map(in_pytorch_order, weights), h0)

    shapes = {name: GRU_SHAPES[name] for name in ("x", "h0")} | {"biases": (2, 3 * HIDDEN)}
    shapes |= {name: GRU_SHAPES[name][::-1] for name in ("input_weight", "recurrent_weight")}
    forward = partial(trimtab.gru.forward, layout="keras")
    assert_passes_match(device, forward, formula, **random_inputs(shapes))


@pytest.mark.parametrize("order", "CF")
def test_gru_scan_of_packed_rows_on_paddle_weights(device, order):
    lengths, offsets = [3, 0, 4], on(device, [0, 3, 3, 7])

    def formula(x, recurrent_weight, h0):
        gates, candidate = recurrent_weight.flatten().split(2 * HIDDEN * HIDDEN)
        matrix = torch.cat([gates.view(HIDDEN, -1), candidate.view(HIDDEN, -1)], 1).T
        weights = map(in_pytorch_order, (torch.eye(3 * HIDDEN).double(), matrix))
        padded = torch.nn.utils.rnn.pad_sequence(x.split(lengths))
        outputs = gru_formula(padded, *weights, None, None, h0, lengths=lengths)
        return outputs | {"y": torch.cat([outputs["y"][:n, b] for b, n in enumerate(lengths)])}

    def forward(x, recurrent_weight, h0):
        stored = on(device, np.array(to_numpy(recurrent_weight), order=order))
        return trimtab.gru.forward(
            x, None, stored, h0=h0, offsets=offsets, longest=4, layout="paddle"
        )

    shapes = {"x": (7, 3 * HIDDEN), "recurrent_weight": (HIDDEN, 3 * HIDDEN), "h0": (BATCH, HIDDEN)}
    assert_passes_match(device, forward, formula, **random_inputs(shapes))


def test_gru_in_pieces_with_its_state_in_place(device):
    inputs = random_inputs(GRU_SHAPES)
    expected = gru_formula(**{name: torch.tensor(array) for name, array in inputs.items()})
    x, *weights, h = (on(device, array) for array in inputs.values())
    pieces = [trimtab.gru(piece, *weights, h0=h, out={"h_final": h})[0] for piece in (x[:1], x[1:])]
    assert_close(np.concatenate([to_numpy(y) for y in pieces]), expected["y"])
    assert_close(h, expected["h_final"])


# The order of i, f, g and o in each layout.
LSTM_ORDERS = {"pytorch": "ifgo", "onnx": "iofg", "keras": "ifgo", "paddle": "gifo"}


def lstm_inputs(layout, outputs):
    shapes = {"input_weight": (4 * HIDDEN, FEATURES), "recurrent_weight": (4 * HIDDEN, outputs)}
    shapes |= {"projection_weight": (outputs, HIDDEN)} if outputs < HIDDEN else {}
    shapes = {
        name: each[:: -1 if layout in ("keras", "paddle") else 1] for name, each in shapes.items()
    }
    shapes |= {"input_bias": (4 * HIDDEN,), "peepholes": (3 * HIDDEN,)}
    return random_inputs(
        {"x": GRU_SHAPES["x"], **shapes, "h0": (BATCH, outputs), "c0": (BATCH, HIDDEN)}
    )


def lstm_formula(
    layout, x, input_weight, recurrent_weight, input_bias, peepholes, h0, c0, projection_weight=None
):
    def times(rows, weight):
        return rows @ (weight if layout in ("keras", "paddle") else weight.T)

    order, (h, c), y = LSTM_ORDERS[layout], (h0, c0), []
    v = dict(zip(order.replace("g", ""), peepholes.chunk(3), strict=True))
    for row in x:
        z = times(row, input_weight) + times(h, recurrent_weight) + input_bias
        z = dict(zip(order, z.chunk(4, 1), strict=True))
        c = (z["f"] + v["f"] * c).sigmoid() * c + (z["i"] + v["i"] * c).sigmoid() * z["g"].tanh()
        h = (z["o"] + v["o"] * c).sigmoid() * c.tanh()
        y.append(h := h if projection_weight is None else times(h, projection_weight))
    return {"y": torch.stack(y), "h_final": h, "c_final": c}


@pytest.mark.parametrize("layout", LSTM_ORDERS)
@pytest.mark.parametrize("outputs", [HIDDEN, 3])
def test_lstm(device, layout, outputs):
    forward, formula = partial(trimtab.lstm.forward, layout=layout), partial(lstm_formula, layout)
    assert_passes_match(device, forward, formula, **lstm_inputs(layout, outputs))


@pytest.mark.parametrize("layout", LSTM_ORDERS)
@pytest.mark.parametrize("outputs", [HIDDEN, 3])
def test_streaming_lstm_steps_with_their_states_in_place(device, layout, outputs):
    inputs = lstm_inputs(layout, outputs)
    expected = lstm_formula(layout, **{name: torch.tensor(each) for name, each in inputs.items()})
    inputs = {name: on(device, each) for name, each in inputs.items()}
    x, h, c = (inputs.pop(name) for name in ("x", "h0", "c0"))
    cell = trimtab.PackedCell("lstm", **inputs, layout=layout)
    inputs["recurrent_weight"][...] = 0  # it has a copy
    for row in x:
        cell.step(row, h, c, out={"h_next": h, "c_next": c})
    assert_close(h, expected["h_final"])
    assert_close(c, expected["c_final"])


def test_rnn_and_its_streaming_steps(device):
    def formula(x, input_weight, recurrent_weight, h0):
        y = [h0]
        for row in x:
            y.append((row @ input_weight.T + y[-1] @ recurrent_weight.T).relu())
        return {"y": torch.stack(y[1:]), "h_final": y[-1]}

    shapes = {"input_weight": (HIDDEN, FEATURES), "recurrent_weight": (HIDDEN, HIDDEN)}
    inputs = random_inputs({"x": GRU_SHAPES["x"], **shapes, "h0": (BATCH, HIDDEN)})
    assert_passes_match(device, partial(trimtab.rnn.forward, activation="relu"), formula, **inputs)
    x, *weights, h = (on(device, each) for each in inputs.values())
    cell = trimtab.PackedCell("rnn", *weights, activation="relu")
    for row in x:
        h = cell.step(row, h)
    assert_close(h, formula(*map(torch.tensor, inputs.values()))["h_final"])


def test_a_packed_cell_names_a_bad_argument():
    weights = normal(6, 5), normal(6, 2)
    cell = trimtab.PackedCell("gru", *weights)
    for name, error, call in [
        ("cell", ValueError, lambda: trimtab.PackedCell("mgu", *weights)),
        ("peepholes", TypeError, lambda: trimtab.PackedCell("gru", *weights, peepholes=None)),
        ("recurrent_weight", ValueError, lambda: trimtab.PackedCell("lstm", *weights)),
        ("x", ValueError, lambda: cell.step(normal(3, 4))),
        ("c", ValueError, lambda: cell.step(normal(3, 5), None, normal(3, 2))),
        ("PackedCell", TypeError, lambda: copy.deepcopy(cell)),
    ]:
        with pytest.raises(error, match=f"^{name}:"):
            call()


@pytest.mark.parametrize("order", "CF")
def test_int8_group_norm(device, order):
    steps, weight, bias = (normal(2, 40, 7) * 30).round(), normal(40), normal(40)
    blocked = to_numpy(trimtab.quantize_blocked(on(device, steps / 4), 0.25))
    assert (blocked.shape, blocked.dtype) == ((2, 2, 7, 32), np.int8)
    assert_close(blocked[:, 1, :, 3], steps[:, 35].clip(-128, 127), 0)

    y = trimtab.group_norm_int8(
        on(device, np.array(blocked, order=order)),
        5,
        on(device, weight),
        on(device, bias),
        input_scale=0.25,
        output_scale=0.125,
        epsilon=10,
        activation="leaky_relu",
        negative_slope=0.2,
    )
    tensors = [torch.tensor(array) for array in (steps.clip(-128, 127) / 4, weight, bias)]
    expected = ACTIVATIONS["leaky_relu"](functional.group_norm(tensors[0], 5, *tensors[1:], 10))
    values = to_numpy(trimtab.dequantize_blocked(y, 0.125, 40, dtype="float64"))
    assert values.dtype == np.float64
    np.testing.assert_allclose(values, expected, rtol=0, atol=0.125 / 2 + 1e-5)
