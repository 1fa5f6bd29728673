"""Fits costs so that the least prediction falls on the least measured time."""

import statistics
from collections.abc import Sequence

import torch

from tools.tune.searches import Costs, Search, predict

ROUNDS, LEARNING_RATE = 400, 0.03
# The choice is a softmax over predictions that differ by about this share, so that it has a slope.
FIRST_SOFTNESS, LAST_SOFTNESS = 0.1, 0.02
# Keeps a cost where it was, unless the measurements say otherwise.
STIFFNESS = 2e-4
LEAST_SHARE = 0.01  # of a prediction, at which a cost of 0 starts


def regret(searches: Sequence[Search], costs: Costs) -> float:
    """The chosen time over the best, in the geometric mean."""
    return statistics.geometric_mean(
        min(search, key=lambda each: predict(each.terms, costs)).microseconds
        / min(each.microseconds for each in search)
        for search in searches
    )


def fit(searches: Sequence[Search], costs: Costs) -> Costs:
    names = sorted({name for search in searches for each in search for name in each.terms})
    width = max(map(len, searches))
    terms = torch.zeros(len(searches), width, len(names), dtype=torch.float64)
    losses = torch.zeros(len(searches), width, dtype=torch.float64)
    for row, search in enumerate(searches):
        amounts = [[each.terms.get(name, 0) for name in names] for each in search]
        terms[row, : len(search)] = torch.tensor(amounts)
        times = torch.tensor([each.microseconds for each in search])
        losses[row, : len(search)] = (times / times.min()).log()
    is_padding = terms.sum(2) == 0
    known = torch.tensor([costs[name] for name in names], dtype=torch.float64)
    shares = (terms / (terms @ known).clamp(min=1e-9)[..., None]).amax((0, 1))
    is_seen = shares > 0
    start = torch.where(is_seen, known.maximum(LEAST_SHARE / shares), known)
    moves = torch.zeros_like(start, requires_grad=True)
    optimiser = torch.optim.Adam([moves], LEARNING_RATE)
    for softness in torch.linspace(FIRST_SOFTNESS, LAST_SOFTNESS, ROUNDS):
        predictions = (terms @ (start * moves.exp())).masked_fill(is_padding, 1).log()
        odds = (-predictions / softness).masked_fill(is_padding, -torch.inf).softmax(1)
        loss = (odds * losses).sum(1).mean() + STIFFNESS * moves.square().sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return costs | dict(zip(names, (start * moves.exp()).tolist(), strict=True))
