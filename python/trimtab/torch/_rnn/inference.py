"""A single layer that needs no gradient, as one call of the extension.

On a GPU, the checks in Python take longer than a short sequence does.
"""

from typing import Any

from torch import is_grad_enabled

from trimtab.torch._kernel import bind
from trimtab.torch._rnn.options import CELLS, LSTM, STEP_OPTIONS, WEIGHTS, Formula
from trimtab.torch._rnn.passes import ROWS
from trimtab.torch._rnn.products import allows_tf32
from trimtab.torch._rnn.step import usual_rows

_TENSORS = " ".join(ROWS[name] for name in ("hx", "cx", *WEIGHTS))
_PARAMETERS = f"{STEP_OPTIONS} rnn.batch_major asks:c_final x {_TENSORS}"
_OFFERS = [
    bind("rnn_forward", _PARAMETERS, "y h_final c_final", f"{cell.name}_forward").offer
    for cell in CELLS
]
_RANKS = [2, 2], [2, 2, 1, 1]  # of the weights. The library would also take an axis of directions.


def offer_inference(module: Any, formula: Formula, batch_first: bool, x: Any, hx: Any) -> Any:
    """y and the final states. For an unusual call None, and nothing has been done."""
    # A parametrised weight is not among these, and must be computed only once.
    weights = [module._parameters.get(name) for name in module._all_weights[0]]
    if weights[1] is None or (weights[1].requires_grad and is_grad_enabled()):
        return None
    rows = usual_rows(module, formula, x, hx)
    if rows is None or not (x.is_contiguous() and x.numel()):
        return None
    if [each is not None and each.dim() for each in weights] not in _RANKS:
        return None
    has_c, tf32 = formula[0] == LSTM.code, x.is_cuda and allows_tf32(False)
    made = _OFFERS[formula[0]](*formula, tf32, batch_first, has_c, x, *rows, *weights)
    return made and (made[0], [each.unsqueeze_(0) for each in made[1:]])
