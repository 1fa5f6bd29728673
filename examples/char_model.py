"""Trains a character model on a text file twice: on torch.nn's recurrent layer and on trimtab's.

    python examples/char_model.py book.txt --cell lstm

Both start from the same weights and see the same batches, so their losses should stay together.
"""

import argparse
import copy
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, nn

import trimtab.torch

CELLS = {"gru": nn.GRU, "lstm": nn.LSTM, "rnn": nn.RNN}
REPORTS = 10
LIMIT = 0.01  # on the relative gap between the two losses; training compounds their rounding


class CharacterModel(nn.Module):
    def __init__(self, cell: str, characters: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, hidden)
        self.recurrent = CELLS[cell](hidden, hidden, layers)
        self.head = nn.Linear(hidden, characters)

    def forward(self, codes: Tensor, state: object = None) -> tuple[Tensor, object]:
        outputs, last = self.recurrent(self.embedding(codes), state)
        return self.head(outputs), last


class Learner:
    """A model with its optimiser, and the loss and time of each step."""

    def __init__(self, model: CharacterModel, device: str) -> None:
        self.model = model.to(device)
        self.optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
        self.history: list[tuple[float, float]] = []

    def learn(self, window: Tensor) -> None:
        """Predicts each character of `window`, which is [context + 1, batch], from those before."""
        start = time.perf_counter()
        logits, _ = self.model(window[:-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), window[1:].flatten())
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.history.append((loss.item(), time.perf_counter() - start))

    def mean_loss(self, since: int) -> float:
        return statistics.mean(loss for loss, _ in self.history[since:])

    def milliseconds(self) -> float:
        return 1e3 * statistics.median(seconds for _, seconds in self.history)


@torch.no_grad()
def sample(model: CharacterModel, code: Tensor, count: int) -> list[int]:
    """Continues from one character, of shape [1], a step at a time."""
    codes, state = [], None
    for _ in range(count):
        logits, state = model(code, state)
        code = torch.multinomial(logits[0].softmax(0), 1)
        codes.append(int(code))
    return codes


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def read_arguments(arguments: list[str]) -> tuple[argparse.Namespace, str]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, help="a text file in UTF-8")
    parser.add_argument("--cell", choices=CELLS, default="gru", help="default gru")
    sizes = {"steps": 200, "hidden": 128, "layers": 1, "context": 64, "batch": 16}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help=f"default {default}")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    try:
        text = options.file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file}: {error}")
    if len(text) <= options.context:
        parser.error(f"{options.file} has {len(text)} characters, and needs more than --context")
    return options, text


def main(arguments: list[str]) -> int:
    options, text = read_arguments(arguments)
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = torch.tensor([code_of[character] for character in text], device=options.device)
    windows = codes.unfold(0, options.context + 1, 1)

    torch.manual_seed(0)
    model = CharacterModel(options.cell, len(alphabet), options.hidden, options.layers)
    stock = Learner(copy.deepcopy(model), options.device)
    ours = Learner(trimtab.torch.convert(model), options.device)

    print(f"Training on {len(text)} characters of {len(alphabet)} kinds, on {options.device}\n")
    print("   step    stock loss   trimtab loss")
    reported, gaps = 0, []
    for step in range(1, options.steps + 1):
        window = windows[torch.randint(len(windows), [options.batch])].t()
        stock.learn(window)
        ours.learn(window)
        if step * REPORTS // options.steps > reported * REPORTS // options.steps:
            expected, actual = stock.mean_loss(reported), ours.mean_loss(reported)
            print(f"  {step:5}   {expected:11.5f}   {actual:12.5f}", flush=True)
            gaps.append(abs(actual - expected) / max(expected, 1))
            reported = step

    follows = all(gap <= LIMIT for gap in gaps)
    print(f"\nA step took {stock.milliseconds():.2f} ms with torch.nn's layer,", end=" ")
    print(f"and {ours.milliseconds():.2f} ms with trimtab's.")
    print(f"The loss {'follows' if follows else 'DOES NOT follow'} stock's:", end=" ")
    print(f"the widest gap is {max(gaps):.1e}, and the limit {LIMIT:.0e}.")
    written = "".join(alphabet[code] for code in sample(model, codes[:1], 200))
    print(f"\ntrimtab's model writes: {written!r}")
    return 0 if follows else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
