"""Reads and writes the cards' costs, which are C initialisers."""

import re
from itertools import groupby
from pathlib import Path

from tools.tune.searches import Costs

CARDS = Path(__file__).parents[2] / "src/plan/gpu/cards"


def nearest_costs(capability: int, cards: Path = CARDS) -> Costs:
    path = min(cards.glob("sm*.inc"), key=lambda each: abs(int(each.stem[2:]) - capability))
    return {
        f"{model}.{name}": float(cost)
        for model, body in re.findall(r"\.(\w+) = \{(.*?)\}", path.read_text(), re.DOTALL)
        for name, cost in re.findall(r"\.(\w+) = (\S+),", body)
    }


def write_card(name: str, capability: int, costs: Costs, cards: Path = CARDS) -> Path:
    lines = [f"/* Written by tools/tune on an {name}. */", "{", f"  .capability = {capability},"]
    for model, terms in groupby(costs, lambda each: each.partition(".")[0]):
        fields = (f"    .{each.partition('.')[2]} = {costs[each]:.4g}," for each in terms)
        lines += [f"  .{model} = {{", *fields, "  },"]
    path = cards / f"sm{capability}.inc"
    path.write_text("\n".join([*lines, "},\n"]))
    names = sorted(each.name for each in cards.glob("sm*.inc"))
    (cards / "all.inc").write_text("".join(f'#include "plan/gpu/cards/{n}"\n' for n in names))
    return path
