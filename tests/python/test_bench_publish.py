"""How the benchmark's runs become the docs' tables and charts."""

import re
from dataclasses import replace

import pytest
from bench.families import all_rows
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


def test_a_row_comes_whole_from_the_run_with_its_median_time_over_target(tmp_path):
    rows = [SUM, replace(SUM, time=9, target=10), replace(SUM, time=3, target=1)]
    assert read_runs(saved(tmp_path, *map(run_of, rows))).rows == [rows[1]]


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
    forward = Result("batch_norm 8x8 float32", "fwd", 2e-7, 10, 5, 8, peer_times=peers)
    backward = Result(forward.case, "bwd", 3e-7, 150, 7.5, 200, peer_times={"eager": 300})
    assert tables.own_tables(run_of(forward, backward)) == {
        "norms": [
            ["case", "trimtab", "floor", "eager", "best cuDNN", "time/target", "error"],
            [forward.case, "10.0 / 150", "5.0 / 7.5", "100 / 300", "20.0", "1.25 / 0.75", "3e-7"],
        ]
    }


def test_the_sweep_counts_the_misses_among_the_rows_with_a_target():
    lost = replace(SUM, time=16, target=4.4, peer_times={"eager": 8, "onednn": 4})
    made = tables.own_tables(replace(run_of(), sweep=[SUM, lost, replace(lost, target=None)]))
    assert made["sweep"][-1] == ["all", "2", "1.00 (0.50)", "0.71 (0.25)", "1"]
    assert made["worst rows"][1:] == [[SUM.case, "fwd", "16.0", "-", "4.0, oneDNN"]]


def test_a_machine_rewrites_only_what_is_its_own():
    def page(own, line):
        return (
            f"Text.\n<!-- GPU norms -->\n| a |\n| --- |\n| 1 |\n\n<!-- CPU norms -->\n{own}\n"
            f"<!-- overhead -->\n| on | b |\n| --- | --- |\n| GPU | 3 |\n{line}\nEnd.\n"
        )

    before = page("| a |\n| --- |\n| 2 |\n", "| CPU | 4 |\n")
    after = pages.rewrite(before, "CPU", {"norms": [["c"], ["5"]]}, {"overhead": [["6"]]})
    assert after == page("| c |\n| --- |\n| 5 |\n", "| CPU | 6 |\n")


def test_a_run_of_some_tables_keeps_the_goals_of_the_others():
    page = "<!-- goals -->\n| on | table | x |\n| --- |\n| GPU | a | 1 |\n| GPU | b | 2 |\n"
    assert pages.rewrite(page, "GPU", {}, {"goals": [["a", "3"]]}) == page.replace("1", "3")


def test_the_docs_have_a_place_for_each_table_and_no_other():
    made = set()
    for machine, device_type in ("GPU", "cuda"), ("CPU", "cpu"):
        rows = [
            Result(row.case.name, row.pass_.value, time=2, target=1, peer_times={"eager": 3})
            for row in all_rows(device_type)
        ]
        times = {"trimtab": 1, "eager": 2}
        record = replace(
            run_of(*rows),
            sweep=rows,
            overhead=[Overhead("`mul`", "node", 1, 2)],
            models=[ModelResult(each.name, times) for each in WORKLOADS],
        )
        made |= {f"{machine} {name}" for name in tables.own_tables(record)}
        made |= set(tables.shared_lines(record))
    text = "".join(page.read_text() for page in pages.PAGES)
    assert made == set(re.findall(r"<!-- (.+) -->\n\|", text))


def test_the_chart_takes_the_best_peer(tmp_path):
    pytest.importorskip("matplotlib")
    from bench.publish import chart

    speed_ups = chart.speed_ups(run_of(replace(SUM, peer_times={"a": 8, "b": 6})))
    assert speed_ups == {(SUM.case, "fwd"): 1.5}
    chart.draw("Chip", speed_ups, tmp_path / "speed.svg")
    assert "reductions, forward" in (tmp_path / "speed.svg").read_text()
