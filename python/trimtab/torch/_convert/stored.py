"""Opens the whole models that were pickled in format 1, where `convert` changed classes.

A pickle names the functions that made those classes. Here each makes one that lasts only until the
module has its state, and then gives it its stock class and converts it.
"""

from collections.abc import Callable
from sys import modules
from types import ModuleType
from typing import Any, NamedTuple

from torch import nn

from trimtab.torch._convert.classes import Parts, change_class
from trimtab.torch._convert.convert import convert_one
from trimtab.torch._convert.reverted import activated
from trimtab.torch._convert.rules import BlockRule, NormRule
from trimtab.torch._norm.modules import NO_ACTIVATION, NormModule
from trimtab.torch._norm.synchronised import SyncBatchNorm
from trimtab.torch._rnn.modules import GRU, GRUCell


class _Recipe(NamedTuple):
    rule: NormRule
    result_dtypes: object
    makes_rows_contiguous: bool


def _migration(original: type, *rules: Any, added: Any = ()) -> Callable[..., None]:
    def set_state(module: nn.Module, state: dict[str, Any]) -> None:
        module.__class__ = original
        module.__setstate__({name: state[name] for name in state if name not in added})
        change_class(module, original)
        convert_one(module, rules)

    return set_state


def _slipped_in(subclass: type, ours: type) -> Parts:
    is_gru = issubclass(ours, GRU | GRUCell)
    added = NO_ACTIVATION if issubclass(ours, NormModule) else GRU.added if is_gru else ()
    return (subclass,), {"__setstate__": _migration(subclass, added=added)}


def _adapted(original: type, recipe: _Recipe) -> Parts:
    return (original,), {"__setstate__": _migration(original, recipe.rule)}


def _fusing(original: type, *_: object) -> Parts:
    return (original,), {"__setstate__": _migration(original, BlockRule(original))}


class _Sequential(nn.Sequential):
    __setstate__ = _migration(nn.Sequential)


# By module, under trimtab.torch. The other names in those pickles are still in use.
_NAMES: dict[str, dict[str, Any]] = {
    "_convert.activated": {"_activated": activated},
    "_convert.adapted": {"_adapted": _adapted, "Recipe": _Recipe},
    "_convert.blocks": {"_fusing": _fusing},
    "_convert.counterparts": {"_slipped_in": _slipped_in},
    "_convert.fusion": {"Sequential": _Sequential},
    "_gru.modules": {"GRU": GRU, "GRUCell": GRUCell, "GRUUnderSubclass": GRU},
    "_norm.synchronised": {"SyncBatchNormUnderSubclass": SyncBatchNorm},
}

for _path, _names in _NAMES.items():
    _name = f"trimtab.torch.{_path}"
    vars(modules.setdefault(_name, ModuleType(_name))).update(_names)
