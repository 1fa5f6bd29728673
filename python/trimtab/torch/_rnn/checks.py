"""What torch.nn's recurrent modules refuse, with their types of error, and the argument's name."""

from torch import Tensor

from trimtab.torch._host import FLOATS, check_dtype, check_strided


def check_input(input: Tensor, ranks: tuple[int, ...], input_size: int) -> None:
    check_strided("input", input)
    check_dtype("input", input.dtype, FLOATS)
    shape = input.shape
    if len(shape) not in ranks:
        expected = " or ".join(map(str, ranks))
        raise ValueError(f"input: expected {expected} dimensions, got shape {list(shape)}")
    if shape[-1] != input_size:
        raise RuntimeError(f"input: has {shape[-1]} features, and input_size is {input_size}")


def check_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise RuntimeError(f"{name}: has shape {list(tensor.shape)}, and must have {list(shape)}")


def check_operand(name: str, tensor: Tensor, shape: tuple[int, ...], input: Tensor) -> None:
    """Checks a state or a parameter."""
    check_strided(name, tensor)
    check_dtype(name, tensor.dtype, FLOATS)
    check_shape(name, tensor, shape)
    if tensor.device != input.device:
        raise RuntimeError(f"{name}: is on device {tensor.device}, and input on {input.device}")
