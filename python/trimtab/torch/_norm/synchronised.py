"""The module for a batch norm across processes."""

from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from trimtab._activations import Activation
from trimtab.torch._convert import binding
from trimtab.torch._convert.classes import change_class
from trimtab.torch._norm import state
from trimtab.torch._norm.modules import NO_ACTIVATION, NormModule, channels_first_or_last
from trimtab.torch._private import StockBatchNorm

Model = TypeVar("Model", bound=nn.Module)

_PLAIN_FORWARDS = (StockBatchNorm.forward, nn.SyncBatchNorm.forward, NormModule.forward)


# DistributedDataParallel refuses a torch.nn.SyncBatchNorm on the CPU, so this is not one.
class SyncBatchNorm(NormModule, StockBatchNorm):
    """`torch.nn.SyncBatchNorm`, on the CPU too, and differentiable to any order.

    It has a fused `activation=` and, on the call, `residual=`. A rank may have any number of
    samples, or none.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        **keywords: Any,
    ) -> None:
        stock = num_features, eps, momentum, affine, track_running_stats
        super().__init__(*stock, device=device, dtype=dtype, **keywords)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")

    def _normalise(
        self, input: Tensor, residual: Tensor | None, activation: Activation, slope: state.Slope
    ) -> Tensor:
        return state.run_batch_norm(
            self,
            channels_first_or_last(input),
            residual,
            activation,
            slope,
            state.group_in_use(self),
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: Model, process_group: Any = None) -> Model:
        """Makes every batch norm in `module` one of this class, in place, and returns `module`.

        Raises:
            ValueError: A batch norm is lazy, or has its own forward. Nothing is changed.
        """
        if not isinstance(module, nn.Module):
            raise TypeError(f"module: expected a torch.nn.Module, got {type(module).__name__}")
        norms: dict[str, Any] = {
            name: each for name, each in module.named_modules() if isinstance(each, StockBatchNorm)
        }
        if unfit := [name or "(module)" for name, each in norms.items() if not _is_plain(each)]:
            raise ValueError(
                f"module: has batch norms that are lazy or have their own forward: {unfit}"
            )
        for each in norms.values():
            binding.detach(each)
            if not isinstance(each, NormModule):
                vars(each).update(NO_ACTIVATION)
            each.process_group = process_group
            change_class(each, cls)
        return module


def _is_plain(norm: nn.Module) -> bool:
    has_plain_forward = type(norm).forward in _PLAIN_FORWARDS and not binding.is_wrapped(norm)
    return has_plain_forward and not isinstance(norm, LazyModuleMixin)
