"""The benchmark's logic. Nothing here judges a time."""

import math
import sys
from dataclasses import replace

import pytest
import torch
from bench import accuracy, calls, memory, scaling, sweep
from bench.case import Pass, Row
from bench.described import parse
from bench.draw import Draw
from bench.families import all_rows
from bench.families.norms import Norm
from bench.families.recurrent import Recurrent
from bench.interfaces import measure as interfaces
from bench.interfaces.features import trials
from bench.machines.cpu import Cpu
from bench.measure import Result
from bench.models import WORKLOADS, kernels
from bench.models.measure import measure_models
from bench.options import parse_options
from bench.peers import PEERS
from bench.report.speed import SweepReport
from bench.sweep.names import parse_case
from bench.sweep.shapes import random_cases
from bench.targets import Yardsticks, no_target
from torch import bfloat16, float32

each_machine = pytest.mark.parametrize("device_type", PEERS, ids=["host", "card"])


@pytest.fixture
def cpu(monkeypatch: pytest.MonkeyPatch) -> Cpu:
    # It would change malloc for all later tests.
    monkeypatch.setattr("bench.machines.cpu._keep_freed_memory", lambda: True)
    return Cpu()


def test_sweep_follows_its_seed_and_a_greater_count_only_adds() -> None:
    assert random_cases("cpu", 1, 6) == random_cases("cpu", 1, 6) != random_cases("cpu", 2, 6)
    assert set(random_cases("cpu", 1, 3)) < set(random_cases("cpu", 1, 6))


@each_machine
@pytest.mark.parametrize("seed", range(3))
def test_sweep_covers_the_awkward_shapes(device_type: str, seed: int) -> None:
    cases = random_cases(device_type, seed, 12)
    norms = [case for case in cases if isinstance(case, Norm)]
    widths = [case.shape[1] for case in norms if case.kind in ("layer", "rms")]
    assert min(widths) <= 64 < 8192 <= max(widths)
    assert {width % 2 for width in widths} == {0, 1}
    for kind in ("group", "batch"):
        images = [case for case in norms if case.kind == kind]
        channels = [case.shape[1] for case in images]
        assert 3 <= min(channels) < 16 < 512 <= max(channels) <= 3072
        assert len({(case.shape[1] % 2, case.channels_last) for case in images}) == 4
        assert any(case.shape[0] == 1 for case in images)
    _, batches, hiddens = zip(
        *(case.shape for case in cases if isinstance(case, Recurrent)), strict=True
    )
    assert 4 <= min(hiddens) < 32 < 1024 <= max(hiddens) <= 2048
    assert min(batches) == 1 < max(batches)


@each_machine
def test_a_sweep_case_can_be_made_from_its_name(device_type: str) -> None:
    for case in random_cases(device_type, 0, 200):
        assert parse_case(case.name) == case


@each_machine
def test_every_peer_is_asked_for_and_every_name_is_a_peer(device_type: str) -> None:
    rows = all_rows(device_type) + sweep.rows(random_cases(device_type, 0, 2), device_type)
    named = {peer for row in rows for peer in row.peers}
    assert set(PEERS[device_type]) <= named <= {*PEERS["cpu"], *PEERS["cuda"]}


def test_a_recorded_call_can_be_made_from_its_name() -> None:
    assert len(calls.recorded()) > 300
    for case in calls.recorded():
        assert parse(case.name) == replace(case, training=True)


@each_machine
def test_no_shape_is_both_tuned_on_and_reported(device_type: str) -> None:
    shapes = [{c.x.shape for c in calls.recorded() if calls.half_of(c) == h} for h in calls.HALVES]
    assert not shapes[0] & shapes[1]
    for half in calls.HALVES:
        families = {calls.family_of(case.function) for case in calls.heaviest(device_type, half, 2)}
        assert families == set(calls.GOALS)


def test_every_feature_is_right_through_the_eager_interfaces(
    cpu: Cpu, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(interfaces, "interleave", lambda calls, _: dict.fromkeys(calls, 1.0))
    for trial in (each for each in trials("cpu") if each.input == "tiny"):
        result = interfaces.measure_trial(trial, ("functions", "convert", "arrays"), cpu)
        assert (result.name, result.failure) == (trial.name, None)
        assert {"functions", "arrays"} <= set(result.times)


def test_only_a_large_slow_shape_is_a_cliff(capsys: pytest.CaptureFixture[str]) -> None:
    times = {"500x500": 11.5, "501x500": 10.5, "499x500": 30}
    cases = [parse_case(f"sum {shape} float32 over (0,)") for shape in times]
    rows, peers = sweep.rows(cases, "cpu"), {"eager": 20.0, "compiled": 10.0}
    yardsticks = Yardsticks(None, peers, False, 1, None)
    results = [
        Result(row.case.name, "fwd", time=time, target=row.target(yardsticks), peer_times=peers)
        for row, time in zip(rows, times.values(), strict=True)
    ]
    SweepReport(peers, rows).print_summary(results)
    worst = capsys.readouterr().out.splitlines()[-3:]
    assert [line.split()[-2] for line in worst] == ["small", "CLIFF", "ok"]


@each_machine
def test_a_grown_case_has_ten_times_the_elements(device_type: str) -> None:
    for growth in scaling.growths(device_type):
        assert math.prod(growth.grown.case.shape) == 10 * math.prod(growth.usual.case.shape)


def test_footprint_tells_temporaries_from_results(cpu: Cpu) -> None:
    x = torch.ones(1000)
    footprint = cpu.footprint(lambda: (x.neg().exp(),))
    assert (footprint.kept, footprint.temporary) == (x.nbytes, x.nbytes)


def test_saved_bytes_leave_out_the_inputs(cpu: Cpu) -> None:
    case = Norm("layer", (10, 100), float32)
    assert memory.saved_bytes(lambda x, *_: (x.sin(),), case, cpu) == 0
    assert memory.saved_bytes(lambda x, *_: (x.exp().sin(),), case, cpu) == 4000


@pytest.mark.parametrize(
    "case", [Norm("group", (2, 64, 5, 5), bfloat16), Recurrent((5, 2, 8), float32, training=True)]
)
def test_trimtab_saves_no_more_than_its_budget(case: Norm | Recurrent, cpu: Cpu) -> None:
    *_, budget = memory.budgets([Row(case, Pass.FORWARD, no_target)])
    result = memory.measure_memory(budget, cpu)
    assert 0 < result.trimtab <= result.target


@pytest.mark.parametrize("peer", ["cudnn-spatial", "cudnn-persistent"])
@pytest.mark.parametrize("pass_", [Pass.FORWARD, Pass.BACKWARD])
@pytest.mark.parametrize("channels_last", [False, True])
def test_direct_batch_norm_is_right(gpu: str, peer: str, pass_: Pass, channels_last: bool) -> None:
    case, device = Norm("batch", (4, 8, 5, 6), float32, channels_last), torch.device(gpu)
    expected = accuracy.reference(case, pass_, device, seed=0)
    (call,) = PEERS["cuda"][peer].prepare(case, pass_, [Draw(device, seed=0)])
    assert accuracy.relative_error(call(), expected) < 1e-4


def test_a_model_is_checked_and_timed_in_a_process_of_its_own() -> None:
    (result,) = measure_models(WORKLOADS[-1:], "cpu", compile_seconds=0)
    assert (result.name, result.failure) == ("critic_penalty", None)
    assert list(result.wall) == list(result.peak_bytes) == ["eager", "convert", "trimtab"]
    assert max(result.errors["trimtab"]) < 1e-3


def test_device_time_counts_overlapping_kernels_once_and_knows_the_products() -> None:
    assert kernels.covered([(5, 6), (0, 2), (1, 3), (1, 2)]) == 4
    products = "sm90_xmma_fprop_implicit_gemm", "nvjet_tst_128x256", "pytorch_flash::flash_fwd"
    others = "triton_poi_fused_convolution_3", "cudnn::bn_fw_tr_1C11", "convertTensor_kernel"
    assert list(filter(kernels.is_product, products + others)) == list(products)


def test_a_case_on_the_command_line_runs_alone(monkeypatch: pytest.MonkeyPatch) -> None:
    name = "batch_norm 1x3x9x9 float32 last"
    monkeypatch.setattr(sys, "argv", ["bench", "--case", name, "--passes", "bwd"])
    options = parse_options()
    assert [row.name for row in options.sweep] == [f"{name} bwd"]
    assert not any((options.rows, options.overhead, options.models, options.memory))
