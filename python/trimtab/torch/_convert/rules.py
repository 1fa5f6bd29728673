"""The table of other libraries' classes. It names them, so that none has to be imported.

A rule only nominates a class. `probe` and `blocks` find out whether it does what the rule says.
"""

from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import Literal, get_args

from torch import nn

Kind = Literal["layer", "rms", "group", "batch"]


@dataclass(frozen=True)
class Rule:
    target: type[nn.Module] | str

    def __post_init__(self) -> None:
        is_class = isinstance(self.target, type) and issubclass(self.target, nn.Module)
        if not (is_class or isinstance(self.target, str)):
            raise TypeError(
                f"target: expected a subclass of torch.nn.Module or its name, got {self.target!r}"
            )

    def _applies_to(self, cls: type[nn.Module]) -> bool:
        """To the target, and to the subclasses that inherit its forward."""
        owners = [base for base in cls.__mro__ if getattr(base, "forward", None) is cls.forward]
        if not isinstance(self.target, str):
            return self.target in owners
        return any(fnmatchcase(f"{b.__module__}.{b.__qualname__}", self.target) for b in owners)


@dataclass(frozen=True)
class NormRule(Rule):
    """Tells `convert` that a class with a `forward` of its own is one of trimtab's norms.

    `convert` tests the claim on a copy of each module, and leaves alone those that fail.

    Args:
        target: The class, or its full name, in which `*` stands for any text.
        kind: "layer", "rms", "group" or "batch". The last two need the attributes of torch.nn's.
        eps_attribute: The attribute that holds epsilon.
        channels_first: A layer or RMS norm is over axis 1, and not over the last axes.
        weight_offset: A layer or RMS norm scales by `weight_offset + weight`.
        followed_by: The submodules that `forward` applies to the norm's result, in order.
    """

    kind: Kind
    _: KW_ONLY
    eps_attribute: str = "eps"
    channels_first: bool = False
    weight_offset: float = 0.0
    followed_by: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in get_args(Kind):
            raise ValueError(f"kind: {self.kind!r} is not one of {get_args(Kind)}")
        types = {"eps_attribute": str, "channels_first": bool, "weight_offset": float | int}
        for name, expected in types.items():
            value = getattr(self, name)
            if not isinstance(value, expected):
                wanted = type(getattr(NormRule, name)).__name__
                raise TypeError(f"{name}: expected a {wanted}, got {value!r}")
            if self.kind in ("group", "batch") and value != getattr(NormRule, name):
                raise ValueError(f"{name}: is only for a layer or RMS norm, not {self.kind!r}")
        names = self.followed_by
        if not (isinstance(names, tuple) and all(isinstance(each, str) for each in names)):
            raise TypeError(f"followed_by: expected a tuple of names, got {names!r}")


@dataclass(frozen=True)
class BlockRule(Rule):
    """Tells `convert` to fuse the norms and activations that a class's `forward` calls in turn.

    Args:
        target: The class, or its full name, in which `*` stands for any text.
    """


@dataclass(frozen=True)
class VouchingRule(BlockRule):
    """Also says that nobody changes a fused norm's input afterwards, and who reads its result.

    Args:
        readers: For a norm, the submodules that alone take its activation's result, in turn. Those
            that are None are passed over.
    """

    readers: tuple[tuple[str, tuple[str, ...]], ...]


_DROP_ACT = ("drop", "act")
_LAST_CONVOLUTION = (("conv_norm_out", ("conv_out",)),)
_RESNET_READERS = (("norm1", ("upsample", "downsample", "conv1")), ("norm2", ("dropout", "conv2")))

BUILT_IN_RULES = (
    # Llama's, its many copies, and Gemma's. The names do not tell them apart.
    NormRule("transformers.*RMSNorm", "rms", eps_attribute="variance_epsilon"),
    NormRule("transformers.*RMSNorm", "rms"),
    NormRule("transformers.*RMSNorm", "rms", weight_offset=1.0),
    NormRule("transformers.*T5LayerNorm", "rms", eps_attribute="variance_epsilon"),
    NormRule("timm.*.LayerNorm", "layer"),
    NormRule("timm.*.LayerNorm2d", "layer", channels_first=True),
    NormRule("timm.*.LayerNormAct", "layer", followed_by=_DROP_ACT),
    NormRule("timm.*.LayerNormAct2d", "layer", channels_first=True, followed_by=_DROP_ACT),
    NormRule("timm.*.RmsNorm", "rms"),
    NormRule("timm.*.RmsNorm2d", "rms", channels_first=True),
    NormRule("timm.*.RmsNormAct", "rms", followed_by=_DROP_ACT),
    NormRule("timm.*.RmsNormAct2d", "rms", channels_first=True, followed_by=_DROP_ACT),
    NormRule("timm.*.GroupNorm", "group"),
    NormRule("timm.*.GroupNorm1", "group"),
    NormRule("timm.*.GroupNormAct", "group", followed_by=_DROP_ACT),
    NormRule("timm.*.GroupNorm1Act", "group", followed_by=_DROP_ACT),
    NormRule("timm.*.BatchNormAct2d", "batch", followed_by=_DROP_ACT),
    NormRule("diffusers.*.RMSNorm", "rms"),
    NormRule("diffusers.*.FP32LayerNorm", "layer"),
    VouchingRule("diffusers.*.ResnetBlock2D", _RESNET_READERS),
    VouchingRule("diffusers.*.vae.Encoder", _LAST_CONVOLUTION),
    VouchingRule("diffusers.*.vae.Decoder", _LAST_CONVOLUTION),
    VouchingRule("diffusers.*.UNet*Model", _LAST_CONVOLUTION),
)
