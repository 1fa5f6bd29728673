"""The parts of tools/tune that need no GPU."""

import random

import pytest
from tools.tune import cards
from tools.tune.fit import fit, regret
from tools.tune.searches import Candidate, predict, read_candidates
from tools.tune.variants import Trial, report


def test_a_fit_learns_to_choose_on_searches_that_it_never_saw():
    rng, true = random.Random(0), {"m.step": 1.0, "m.block": 8.0}

    def search():
        terms = ({name: rng.uniform(1, 10) for name in true} for _ in range(8))
        return [Candidate(each, predict(each, true)) for each in terms]

    wrong, unseen = {"m.step": 4.0, "m.block": 1.0, "other.cost": 3}, [search() for _ in range(50)]
    fitted = fit([search() for _ in range(100)], wrong)
    assert regret(unseen, wrong) > 1.3
    assert regret(unseen, fitted) < 1.01
    assert fitted["other.cost"] == 3


def test_a_card_is_written_as_it_is_read(tmp_path):
    costs = cards.nearest_costs(90)
    cards.write_card("A", 80, {name: 2 * cost for name, cost in costs.items()}, tmp_path)
    cards.write_card("B", 90, costs, tmp_path)
    assert cards.nearest_costs(120, tmp_path) == pytest.approx(costs, rel=1e-3)
    assert cards.nearest_costs(84, tmp_path)["inner_tiles.step"] == 2 * costs["inner_tiles.step"]
    assert (tmp_path / "all.inc").read_text().count("#include") == 2


def test_the_log_gives_each_candidates_terms_and_costs():
    log = [
        "candidate inner_tiles peak=2*1.5 step=4*0.25 -> kernel:pipelined,lanes:32",
        "candidate inner_tiles peak=3*1.5 step=1*0.25 -> kernel:pipelined,lanes:64",
        "plan NORM_FORWARD float32 inner 1x2x3x4 -> kernel:pipelined",
    ]
    costs = {}
    (search,) = read_candidates(log, costs)
    assert {setting[-2:]: predict(terms, costs) for setting, terms in search.items()} == {
        "32": 4,
        "64": 4.75,
    }


def test_a_kernel_is_worth_the_best_other_ones_time_over_its_own():
    trials = [Trial("models", "", {"a": 1, "b": ratio, "c": 9}) for ratio in (1, 4)]
    assert report(trials) == ["a: models 2.00 (up to 4.00, of 2)"]
