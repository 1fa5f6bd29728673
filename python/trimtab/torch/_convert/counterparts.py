"""torch.nn's modules, and trimtab's classes of the same names."""

from torch import nn

from trimtab.torch._norm import modules as norms
from trimtab.torch._norm.synchronised import SyncBatchNorm
from trimtab.torch._rnn import modules as recurrent

COUNTERPARTS: dict[type[nn.Module], type[nn.Module]] = {
    nn.LayerNorm: norms.LayerNorm,
    nn.RMSNorm: norms.RMSNorm,
    nn.GroupNorm: norms.GroupNorm,
    nn.InstanceNorm1d: norms.InstanceNorm1d,
    nn.InstanceNorm2d: norms.InstanceNorm2d,
    nn.InstanceNorm3d: norms.InstanceNorm3d,
    nn.BatchNorm1d: norms.BatchNorm1d,
    nn.BatchNorm2d: norms.BatchNorm2d,
    nn.BatchNorm3d: norms.BatchNorm3d,
    nn.SyncBatchNorm: SyncBatchNorm,
    nn.GRU: recurrent.GRU,
    nn.LSTM: recurrent.LSTM,
    nn.RNN: recurrent.RNN,
    nn.GRUCell: recurrent.GRUCell,
    nn.LSTMCell: recurrent.LSTMCell,
    nn.RNNCell: recurrent.RNNCell,
}
OURS = tuple(COUNTERPARTS.values())


def stock_base(cls: type) -> type[nn.Module] | None:
    return next((stock for stock in COUNTERPARTS if issubclass(cls, stock)), None)
