"""Runs an ONNX node through the array API. It maps attributes, and computes nothing itself.

Each function takes the node's inputs, with None for an absent one, and its attributes, with ONNX's
defaults. An attribute that it does not know is a TypeError.
"""

from functools import partial

import onnx

import trimtab


def layer_normalization(x, scale, bias=None, *, axis=-1, epsilon=1e-5):
    forward = trimtab.layer_norm.forward(x, scale, bias, axis=axis, epsilon=epsilon)
    kept = x.shape[:axis] + (1,) * len(x.shape[axis:])
    return forward.y, forward.mean.reshape(kept), forward.rstd.reshape(kept)


def rms_normalization(x, scale, *, axis=-1, epsilon=1e-5):
    return [trimtab.rms_norm(x, scale, axis=axis, epsilon=epsilon)]


def group_normalization(x, scale, bias, *, num_groups, epsilon=1e-5):
    return [trimtab.group_norm(x, num_groups, scale, bias, epsilon=epsilon)]


def instance_normalization(x, scale, bias, *, epsilon=1e-5):
    return [trimtab.instance_norm(x, scale, bias, epsilon=epsilon)]


def batch_normalization(x, scale, bias, mean, var, *, epsilon=1e-5, momentum=0.9, training_mode=0):
    y = trimtab.batch_norm(
        x,
        scale,
        bias,
        running_mean=mean,
        running_variance=var,
        use_running_statistics=not training_mode,
        momentum=1 - momentum,
        biased_running_variance=True,
        epsilon=epsilon,
    )
    return y, mean, var


# Each one's names for its activations, with ONNX's defaults.
ACTIVATIONS = {
    trimtab.gru: {"gate_activation": b"Sigmoid", "candidate_activation": b"Tanh"},
    trimtab.lstm: {
        "gate_activation": b"Sigmoid",
        "candidate_activation": b"Tanh",
        "output_activation": b"Tanh",
    },
    trimtab.rnn: {"activation": b"Tanh"},
}


def recurrent(
    operator,
    x,
    w,
    r,
    b=None,
    sequence_lens=None,
    initial_h=None,
    initial_c=None,
    p=None,
    *,
    empty,
    hidden_size,
    activations=None,
    clip=None,
    direction=b"forward",
    layout=0,
    linear_before_reset=0,
):
    """ONNX's outputs have an axis of directions, and each direction is written into its slice."""
    reverses = {b"forward": [False], b"reverse": [True], b"bidirectional": [False, True]}[direction]
    ways, batch, names = len(reverses), x.shape[1 - layout], ACTIVATIONS[operator]
    states = {"h": initial_h, "c": initial_c} if operator is trimtab.lstm else {"h": initial_h}
    own = {trimtab.gru: {"reset_after": linear_before_reset}, trimtab.lstm: {"peepholes": p}}
    chosen = iter(activations or [*names.values()] * ways)
    y = empty((*x.shape[:2], ways, hidden_size) if layout else (len(x), ways, batch, hidden_size))
    finals = {s: empty((batch, ways, hidden_size) if layout else y.shape[1:]) for s in states}
    for way, reverse in enumerate(reverses):
        at = (slice(None),) * layout + (way,)
        operator(
            x,
            w,
            r,
            biases=b,
            lengths=sequence_lens,
            layout="onnx",
            clip=clip,
            reverse=reverse,
            batch_major=layout,
            out={"y": y[(slice(None), *at)]} | {f"{s}_final": finals[s][at] for s in states},
            **{f"{s}0": None if each is None else each[at] for s, each in states.items()},
            **{name: next(chosen).decode().lower() for name in names},
            **own.get(operator, {}),
        )
    return y, *finals.values()


def arithmetic(operator, x, y):
    return [operator(x, y)]


def div(x, y):
    return [trimtab.div(x, y, rounding_mode="trunc" if "int" in str(x.dtype) else None)]


def reduce(operator, x, axes=None, *, keepdims=1, noop_with_empty_axes=0):
    axis = [] if axes is None else axes.tolist()
    axis = axis if axis or noop_with_empty_axes else None
    return [operator(x, axis, keepdims=keepdims, dtype=x.dtype)]


OPERATORS = {
    "LayerNormalization": layer_normalization,
    "RMSNormalization": rms_normalization,
    "GroupNormalization": group_normalization,
    "InstanceNormalization": instance_normalization,
    "BatchNormalization": batch_normalization,
    "GRU": partial(recurrent, trimtab.gru),
    "LSTM": partial(recurrent, trimtab.lstm),
    "RNN": partial(recurrent, trimtab.rnn),
    "Add": partial(arithmetic, trimtab.add),
    "Sub": partial(arithmetic, trimtab.sub),
    "Mul": partial(arithmetic, trimtab.mul),
    "Div": div,
    "ReduceSum": partial(reduce, trimtab.sum),
    "ReduceMean": partial(reduce, trimtab.mean),
    "ReduceMin": partial(reduce, trimtab.min),
    "ReduceMax": partial(reduce, trimtab.max),
    "ReduceL1": partial(reduce, trimtab.l1_norm),
    "ReduceL2": partial(reduce, trimtab.l2_norm),
}


def run_node(node, inputs, empty):
    """Takes and gives the arrays that the node names. `empty(shape)` allocates one like x."""
    given = iter(inputs)
    arguments = [next(given) if name else None for name in node.input]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type in ("GRU", "LSTM", "RNN"):
        attributes["empty"] = empty
    outputs = OPERATORS[node.op_type](*arguments, **attributes)
    return [outputs[place] for place, name in enumerate(node.output) if name]
