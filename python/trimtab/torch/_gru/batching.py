"""A batch of calls with the same weights, as one call with more sequences."""

from collections.abc import Sequence
from typing import Any

from trimtab.torch._batch import Batch
from trimtab.torch._gru.options import WEIGHTS_EACH_WAY
from trimtab.torch._pass import Pass, Tensors

# The axis along which a tensor has its sequences: time-major, and with batch_first.
Axes = tuple[int, int] | None
STEPS, STATE, GATES = (1, 0), (1, 1), (2, 1)
INPUTS: tuple[Axes, ...] = (STEPS, STATE, *[None] * (2 * WEIGHTS_EACH_WAY))
SEQUENCES: tuple[Axes, ...] = ((0, 0), None, STEPS)


def fold_layer(
    chosen: type[Pass],
    batch: Batch,
    arguments: Sequence[Any],
    axes: Sequence[Axes],
    output_axes: Sequence[Axes],
) -> Tensors | None:
    """Gives None where the samples differ in their weights or want gradients for them."""
    *tensors, options, wanted = arguments
    is_end_to_end = options.longest >= 0
    weights_differ = any(
        mapped and each is None for mapped, each in zip(batch.is_mapped, axes, strict=True)
    )
    wants_weights = isinstance(wanted, tuple) and any(wanted[2 : len(INPUTS)])
    if is_end_to_end or weights_differ or wants_weights or batch.size == 0:
        return None
    merged = []
    for given, spread, each in zip(tensors, batch.spread(tensors), axes, strict=True):
        if given is not None and each is not None:
            axis = each[options.batch_first]
            given = spread.movedim(0, axis).flatten(axis, axis + 1)
        merged.append(given)
    outputs = []
    for output, each in zip(chosen.dispatch(*merged, options, wanted), output_axes, strict=True):
        if output is not None and each is not None:
            axis = each[options.batch_first]
            sizes = batch.size, output.shape[axis] // batch.size
            output = output.unflatten(axis, sizes).movedim(axis, 0)
        outputs.append(output)
    return outputs
