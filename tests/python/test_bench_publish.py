"""How the benchmark's runs become the docs' tables."""

import re
from dataclasses import replace

import pytest
from bench.families import all_rows
from bench.interfaces.measure import TrialResult
from bench.measure import Result
from bench.models import WORKLOADS
from bench.models.result import ModelResult
from bench.overhead import Overhead
from bench.publish import pages, tables
from bench.publish.runs import read_runs
from bench.record import Record

SUM = Result("sum 8x8 float32 over (0,)", "fwd", time=4, target=5, peer_times={"eager": 8})


def saved(folder, *records):
    paths = [folder / f"{number}.json" for number in range(len(records))]
    for record, path in zip(records, paths, strict=True):
        record.save(path)
    return paths


def run_of(*rows, hardware="Chip, 2 threads"):
    return Record(hardware, "avx2", "2.11", list(rows))


def results_of_all_rows(device_type):
    return [
        Result(row.case.name, row.pass_.value, time=2, target=1, peer_times={"eager": 3})
        for row in all_rows(device_type)
    ]


def test_a_row_comes_whole_from_the_run_with_its_median_speed_up(tmp_path):
    rows = [SUM, replace(SUM, time=9, peer_times={"eager": 10}), replace(SUM, time=30)]
    assert read_runs(saved(tmp_path, *map(run_of, rows))).rows == [rows[1]]


def test_each_interface_of_a_trial_has_its_own_median(tmp_path):
    def run(**times):
        trial = TrialResult("f", "tiny", "training", times, dict.fromkeys(times, 6))
        return replace(run_of(), interfaces=[trial])

    runs = run(functions=1, C=3), run(functions=2), run(functions=12)
    (trial,) = read_runs(saved(tmp_path, *runs)).interfaces
    assert trial.speed_ups == {"functions": 3, "C": 2}


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (run_of(SUM, hardware="Another chip"), "1.json is from another machine"),
        (run_of(replace(SUM, failure="wrong result")), "1.json has a line that failed"),
    ],
)
def test_runs_that_must_not_be_published_are_refused(tmp_path, other, message):
    with pytest.raises(ValueError, match=message):
        read_runs(saved(tmp_path, run_of(SUM), other))


def test_a_line_has_all_passes_of_a_case_and_only_the_peers_that_ran():
    peers = {"eager": 99.96, "cudnn-spatial": 30, "cudnn-persistent": 20}
    forward = Result("batch_norm 8x8 float32", "fwd", time=10, floor=5, peer_times=peers)
    backward = Result(forward.case, "bwd", time=150, floor=7.5, peer_times={"eager": 300})
    kinds = {"norms": [forward, backward]}
    assert tables.whole_tables(run_of(), kinds) == {
        "norms": [
            ["case", "trimtab", "floor", "eager", "best cuDNN", "speed-up"],
            [forward.case, "10.0 / 150", "5.0 / 7.5", "100 / 300", "20.0", "2.00 / 2.00"],
        ]
    }
    summary = tables.summaries(kinds)["kernels"]
    assert summary[1:] == [["norms", "10 / 2.00", "-", "2.00 / 20", "2.00 (2.00)"]]


def test_a_table_is_published_only_whole():
    rows = results_of_all_rows("cpu")
    assert rows[0].case.startswith("layer_norm")
    assert set(tables.whole_kinds(rows, "cpu")) - set(tables.whole_kinds(rows[1:], "cpu")) == {
        "norms"
    }


def test_the_slow_interfaces_are_counted_and_listed():
    trials = [
        TrialResult("f", kind, mode, {"C": time}, {"C": 4})
        for kind, mode, time in (("tiny", "inference", 8), ("tiny", "training", 2), ("last", "", 1))
    ]
    made = tables.whole_tables(replace(run_of(), interfaces=trials), {})
    assert made["interfaces"][1:] == [["C", "1.00 (0.50)", "-", "4.00 (4.00)", "1 of 3"]]
    assert made["slow interfaces"] == [["feature", "C"], ["f", "tiny 0.50 / 2.00"]]


def test_the_sweep_counts_the_misses_among_the_rows_with_a_target():
    lost = replace(SUM, time=16, target=4.4, peer_times={"eager": 8, "onednn": 4})
    made = tables.whole_tables(replace(run_of(), sweep=[SUM, lost, replace(lost, target=None)]), {})
    assert made["sweep"][-1] == ["all", "2", "1.00 (0.50)", "0.71 (0.25)", "1"]
    assert made["worst rows"][1:] == [[SUM.case, "fwd", "16.0", "-", "4.0, oneDNN"]]


def test_a_machine_rewrites_only_what_is_its_own():
    def page(own):
        return (
            f"Text.\n<!-- GPU norms -->\n| a |\n| --- |\n| 1 |\n\n<!-- CPU norms -->\n{own}\nEnd.\n"
        )

    after = pages.rewrite(page("| a |\n| --- |\n| 2 |\n"), "CPU", {"norms": [["c"], ["5"]]}, {})
    assert after == page("| c |\n| --- |\n| 5 |\n")


def test_a_run_of_some_tables_keeps_the_summaries_of_the_others():
    page = "<!-- GPU kernels -->\n| of | x |\n| --- | --- |\n| a | 1 |\n| b | 2 |\n"
    summaries = {"kernels": [["of", "x"], ["a", "3"]]}
    assert pages.rewrite(page, "GPU", {}, summaries) == page.replace("1", "3")


def test_the_docs_have_a_place_for_each_table_of_rows_and_for_no_unknown_one():
    made, of_rows = set(), set()
    for machine, device_type in ("GPU", "cuda"), ("CPU", "cpu"):
        rows = results_of_all_rows(device_type)
        record = replace(
            run_of(*rows),
            sweep=rows,
            calls=rows,
            overhead=[Overhead("`mul`", "node", 1, 2)],
            models=[ModelResult(each.name, {"trimtab": 1, "eager": 2}) for each in WORKLOADS],
            interfaces=[TrialResult("f", "tiny", "training", {"C": 2}, {"C": 1})],
        )
        kinds = tables.whole_kinds(rows, device_type)
        made |= {f"{machine} {name}" for name in tables.whole_tables(record, kinds)}
        of_rows |= {f"{machine} {name}" for name in (*kinds, *tables.summaries(kinds))}
    text = "".join(page.read_text() for page in pages.PAGES)
    names = re.findall(r"<!-- (.+) -->\n\|", text)
    assert of_rows <= set(names)
    assert {re.sub("AVX2|16 cores", "CPU", name) for name in names} <= made | of_rows
