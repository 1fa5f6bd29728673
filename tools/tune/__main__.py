"""Measures this machine's GPU, and refits the planners' costs to it."""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from tools.tune import cards, jobs, variants
from tools.tune.fit import fit, regret
from tools.tune.probe import Card, Probe
from tools.tune.searches import Costs, Search, measure_searches

HELD_OUT = 4  # one search in so many tests the fit
LEAST_GAIN = 1.01


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.tune", description=__doc__)
    parser.add_argument("--shapes", type=int, default=100, help="random ones of each family")
    parser.add_argument(
        "--variants", action="store_true", help="say what each kernel is worth, and fit nothing"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the measurements")
    options = parser.parse_args()
    if options.shapes < 1:
        parser.error(f"--shapes: {options.shapes} is not positive")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    card, chosen = Card(), jobs.model_jobs() + jobs.random_jobs(options.shapes)
    measured: object
    if options.variants:
        measured = trials = [
            variants.Trial(job.source, f"{job.case.name} {job.pass_.value}", times)
            for job, probe in _probes(card, jobs.table_jobs() + chosen)
            if (times := variants.try_kernels(probe))
        ]
    else:
        built: Costs = {}
        measured = searches = [
            each for _, probe in _probes(card, chosen) for each in measure_searches(probe, built)
        ]
    if options.json:
        options.json.write_text(json.dumps(measured))
    if options.variants:
        print(*variants.report(trials), sep="\n")
    else:
        capability = 10 * card.properties.major + card.properties.minor
        refit(card.properties.name, capability, searches, cards.nearest_costs(capability) | built)


def _probes(card: Card, chosen: Sequence[jobs.Job]) -> Iterator[tuple[jobs.Job, Probe]]:
    for done, job in enumerate(chosen):
        if done % 100 == 0:
            print(f"{done} of {len(chosen)} calls", flush=True)
        yield job, Probe(card, job.case, job.pass_)


def refit(name: str, capability: int, searches: list[Search], costs: Costs) -> None:
    """A model's new costs are kept only if they choose better among shapes that they never saw."""
    fitted = costs
    for model in "tiles", "registers", "scan":
        own = [s for s in searches if any(model in term for each in s for term in each.terms)]
        tested = own[::HELD_OUT]
        trained = [each for index, each in enumerate(own) if index % HELD_OUT]
        if trained:
            before, after = regret(tested, costs), regret(tested, fit(trained, costs))
            print(
                f"{model}, {len(own)} searches: {before:.3f} of the best time, refitted {after:.3f}"
            )
            fitted = fit(own, fitted) if after * LEAST_GAIN < before else fitted
    if fitted is not costs:
        print(f"Wrote {cards.write_card(name, capability, fitted)}. Build again to use it.")


if __name__ == "__main__":
    main()
