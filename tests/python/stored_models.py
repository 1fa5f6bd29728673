"""The models of format_1/, and the script that wrote them.

Run it only with the release that wrote a format, and the oldest PyTorch at hand:
`python -c "import stored_models; stored_models.write('format_1')"`.
"""

from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import trimtab.torch as tt


class OffsetNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.zeros(4)), 1e-5

    def forward(self, x):
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * (1 + self.weight)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act = nn.GroupNorm(2, 4), nn.SiLU()

    def forward(self, x):
        return x + self.act(self.norm(x))


class OwnLayerNorm(nn.LayerNorm):
    pass


class OwnSyncBatchNorm(nn.SyncBatchNorm):
    pass


class OwnSequential(nn.Sequential):
    pass


class OwnGRU(nn.GRU):
    pass


class OwnCell(nn.GRUCell):
    pass


class Recurrent(nn.Module):
    def __init__(self, gru, cell, is_packed=False):
        super().__init__()
        self.gru, self.cell, self.is_packed = gru, cell, is_packed

    def forward(self, x):
        steps = pack_padded_sequence(x, [3, 3, 2, 1]) if self.is_packed else x
        return x + self.cell(x[0], self.gru(steps)[1][-1])


class Functions(nn.Module):
    def forward(self, x):
        y, total, mean, _ = tt.layer_norm(x, [4], residual=x[0], return_sum=True, return_stats=True)
        variance, average = tt.var_mean(tt.mul(y, total), 2, keepdim=True)
        y = tt.div(tt.maximum(y, 0.1), tt.add(variance, 1)) + average + mean[..., None]
        y = y * tt.less(x, 0.5) + tt.amax(x, 0) + tt.vector_norm(x) + tt.sum(x, 1)[:, None]
        q = tt.quantize_blocked(x.detach(), 0.03)
        q = tt.group_norm_int8(q, 2, input_scale=0.03, output_scale=0.03, channels=4)
        return y + tt.dequantize_blocked(q, 0.03, 4)


def converted():
    model = nn.Sequential(
        nn.BatchNorm1d(4),
        nn.ReLU(),
        OwnSequential(OwnLayerNorm(4), nn.LeakyReLU(0.2)),
        OffsetNorm(),
        Block(),
        OwnSyncBatchNorm(4),
        nn.SyncBatchNorm(4),
        nn.InstanceNorm1d(4, affine=True),
        nn.RMSNorm(4),
        Recurrent(nn.GRU(4, 4, 2), nn.GRUCell(4, 4)),
        Recurrent(OwnGRU(4, 4), OwnCell(4, 4), is_packed=True),
    )
    rules = [tt.NormRule(OffsetNorm, "rms", weight_offset=1.0), tt.BlockRule(Block)]
    return tt.convert(model, rules=rules)


def built():
    gru = tt.GRU(4, 4, bidirectional=True, reset_after=False, clip=2.0)
    return nn.Sequential(
        tt.LayerNorm(4, activation="gelu_tanh"),
        tt.BatchNorm1d(4, activation="leaky_relu"),
        tt.GroupNorm(2, 4),
        Recurrent(gru, tt.GRUCell(4, 4, update_selects="candidate")),
    )


def reverted():
    return tt.revert(nn.Sequential(tt.LayerNorm(4, activation="silu"), tt.BatchNorm1d(4)))


def write(folder):
    folder = Path(folder)
    torch.manual_seed(0)
    x, results = torch.randn(3, 4, 4), {}
    for build in converted, built, reverted:
        model = build()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.3)
        model(2 * x + 1)
        torch.save(model, folder / f"{build.__name__}.pt")
        results[build.__name__] = outputs_of(model, x)
    program = torch.export.export(nn.Sequential(built(), Functions()), (x,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names files of the machine
    torch.export.save(program, folder / "program.pt2")
    results["program"] = outputs_of(torch.export.load(folder / "program.pt2").module(), x)
    torch.save((x, results), folder / "results.pt")


def outputs_of(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    gradients = torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])
    return [each.detach().clone() for each in (y, *gradients, *model.buffers())]
