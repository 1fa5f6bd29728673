"""Values that broke other libraries' norms, in every norm and layout, on each device."""

import pytest
import torch
from norm_cases import assert_matches
from operator_cases import seeded_passes

import trimtab.torch as tt

CENTRED = ["layer", "group", "group_last", "instance", "instance_last", "batch", "batch_last"]
every_centred_form = pytest.mark.parametrize("form", CENTRED)
every_form = pytest.mark.parametrize("form", [*CENTRED, "rms"])
EPS = 1e-5


def normalise_rows(form, rows, **options):
    """Lays a matrix out so that its rows are that form's units. Gives y as rows, and rstd."""
    count, width = rows.shape
    options.update(eps=EPS, return_stats=True)
    if form in ("layer", "rms"):
        y, _, rstd = getattr(tt, f"{form}_norm")(rows, [width], **options)
        return y, rstd
    kind, _, last = form.partition("_")
    x = {
        "group": rows.view(1, 2 * count, -1),
        "instance": rows.view(1, count, -1),
        "batch": rows.view(count, 2, -1).transpose(0, 1),
    }[kind]
    x = x.mT.contiguous().mT if last else x.contiguous()
    if kind == "group":
        y, _, rstd = tt.group_norm(x, count, **options)
    elif kind == "instance":
        y, _, rstd = tt.instance_norm(x, **options)
    else:
        y, _, rstd = tt.batch_norm(x, None, None, training=True, **options)
        y = y.transpose(0, 1)
    return y.reshape(count, width), rstd.flatten()


def formula(form, rows):
    centred = rows if form == "rms" else rows - rows.mean(1, keepdim=True)
    rstd = (centred.square().mean(1) + EPS).rsqrt()
    return centred * rstd[:, None], rstd


def all_results(function, form, rows, *seeds):
    passes = seeded_passes(lambda x: function(form, x)[0], [rows], seeds)
    return [each for results in passes for each in results]


def assert_three_passes_match(form, rows, tolerance=None):
    """Each result is judged against its own size, however small that is."""
    seeds = torch.randn(2, *rows.shape).to(rows.dtype)
    actual = all_results(normalise_rows, form, rows, *seeds)
    expected = all_results(formula, form, rows.cpu().double(), *seeds)
    for each, exact in zip(actual, expected, strict=True):
        limits = torch.finfo(each.dtype)
        allowed = (tolerance or limits.eps) * exact.abs().max().item() + limits.tiny * limits.eps
        torch.testing.assert_close(each.cpu().double(), exact, rtol=0, atol=allowed)


@every_centred_form
def test_four_values_near_40000(device, form):
    rows = (40000 + torch.arange(4.0, device=device)).repeat(3, 1)
    expected = torch.tensor([-1.341635, -0.447212, 0.447212, 1.341635]).expand(3, 4)
    assert_matches(normalise_rows(form, rows)[0], expected, 1e-6)


@every_centred_form
def test_a_deviation_of_a_ten_thousandth_of_the_mean(device, form):
    rows = 100 + 0.01 * torch.randn(3, 32768)
    y, rstd = normalise_rows(form, rows.to(device))
    exact_y, exact_rstd = formula(form, rows.double())
    assert_matches([y, rstd], [exact_y, exact_rstd], 1e-6)
    # The gradients take the saved mean, which float32 holds to 4e-4 of a deviation. It enters three
    # terms of the second order.
    assert_three_passes_match(form, rows.to(device), 3 * 4e-4)


@every_centred_form
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [256, 70002])
def test_a_constant_is_normalised_to_exactly_zero(device, form, dtype, width):
    rows = torch.tensor([[1234], [0.1], [-3e4]], device=device, dtype=dtype).repeat(1, width)
    assert not normalise_rows(form, rows)[0].any()


@every_form
def test_38_million_values_in_a_unit(device, form):
    period = torch.rand(2, 1900)
    y, rstd = normalise_rows(form, period.to(device).repeat(1, 20000))
    exact_y, exact_rstd = formula(form, period.double())
    assert_matches([y[:, :1900], y[:, -1900:], rstd], [exact_y, exact_y, exact_rstd], 1e-6)


@every_form
def test_float16_values_whose_squares_overflow(device, form):
    assert_three_passes_match(form, (8000 + 500 * torch.randn(3, 1026)).to(device, torch.float16))


@every_form
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [6, 5000])
@pytest.mark.parametrize(("mean", "deviation"), [(1e30, 1e30), (1e30, 1e28), (0, 1e19), (0, 1e17)])
def test_huge_values_are_right_or_nan(device, form, dtype, width, mean, deviation):
    rows = (mean + deviation * torch.randn(3, width)).to(dtype)
    y = normalise_rows(form, rows.to(device))[0].cpu()
    exact = formula(form, rows.double())[0]
    assert_matches(y.nan_to_num(0), exact.masked_fill(y.isnan(), 0))
    assert deviation > 1e17 or not y.isnan().any()


@every_form
@pytest.mark.parametrize("activation", [None, "relu", "leaky_relu", "silu"])
@pytest.mark.parametrize("width", [6, 5000])
def test_nan_spoils_its_own_unit_and_no_other(device, form, activation, width):
    rows = torch.randn(5, width, device=device)
    rows[1, 0] = rows[3, -1] = torch.nan
    y = normalise_rows(form, rows, activation=activation)[0]
    assert torch.equal(y.isnan(), rows.isnan().any(1, keepdim=True).expand_as(y))


@pytest.mark.parametrize("form", ["layer", "rms"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("width", [35, 3584, 16385])
def test_a_row_has_the_same_bits_among_255_and_256(device, form, dtype, width):
    tensors = torch.randn(3, 256, width).to(device, dtype)
    among_more = all_results(normalise_rows, form, *tensors)
    among_fewer = all_results(normalise_rows, form, *tensors[:, :255])
    for more, fewer in zip(among_more, among_fewer, strict=True):
        assert torch.equal(more[:255], fewer)
