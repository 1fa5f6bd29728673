"""Trains a digit classifier with a gradient penalty three times: stock, converted and compiled.

The penalty is a function of a gradient, so every step runs each norm's double backward.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from sklearn.model_selection import train_test_split  # type: ignore[import-untyped]
from torch import Tensor, nn

import trimtab.torch

EPOCHS = 8
BATCH_SIZE = 64
PENALTY_WEIGHT = 0.1


def classifier() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.GroupNorm(8, 32),
        nn.SiLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 64),
        nn.LayerNorm(64),
        nn.SiLU(),
        nn.Linear(64, 10),
    )


def penalised_loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy, plus a penalty on how fast it changes with the pixels."""
    images = images.detach().requires_grad_()
    loss = nn.functional.cross_entropy(model(images), labels, reduction="sum")
    (slope,) = torch.autograd.grad(loss, images, create_graph=True)
    return (loss + PENALTY_WEIGHT * slope.square().sum()) / len(images)


class Training:
    """One model's optimiser, and a record of its steps."""

    def __init__(self, model: nn.Module, steps: int) -> None:
        self.model = model
        self.optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, steps)
        self.losses: list[float] = []
        self.seconds: list[float] = []
        self.first_gradients = torch.empty(0)

    def step(self, images: Tensor, labels: Tensor) -> None:
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = penalised_loss(self.model, images, labels)
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        self.losses.append(loss.item())  # on a GPU, this waits for the step to finish
        self.seconds.append(time.perf_counter() - start)
        if len(self.losses) == 1:
            gradients = [p.grad.flatten() for p in self.model.parameters() if p.grad is not None]
            self.first_gradients = torch.cat(gradients)

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model.eval()(images)
        return logits


def agree(what: str, stock: object, ours: Sequence[object], limit: float) -> bool:
    """Prints the relative differences in the 2-norm."""
    expected, *actual = (torch.as_tensor(each, dtype=torch.float64) for each in (stock, *ours))
    differences = [float((each - expected).norm() / expected.norm()) for each in actual]
    close = all(each <= limit for each in differences)
    cells = "".join(f"{each:10.1e}" for each in differences)
    print(f"  {what:<24}{cells}   {'within' if close else 'NOT WITHIN'} {limit:.0e}")
    return close


def main() -> int:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # Both models must get the same convolutions, or those would hide how well the norms agree.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)

    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype("float32")
    split = train_test_split(pixels, digits.target, random_state=0, stratify=digits.target)
    images, test_images, labels, test_labels = (torch.tensor(part, device=device) for part in split)

    model = classifier().to(device)
    # Either of these two lines is all that trimtab asks of you.
    converted = trimtab.torch.convert(copy.deepcopy(model), convolutions=True)
    compiled: Any = torch.compile(copy.deepcopy(model), backend="trimtab")

    batches = len(images) // BATCH_SIZE
    models = {"stock": model, "converted": converted, "compiled": compiled}
    runs = {name: Training(each, EPOCHS * batches) for name, each in models.items()}
    print(f"Training on {len(images)} digits with a gradient penalty, on {device}\n")
    print("  epoch" + "".join(f"{name + ' loss':>17}" for name in runs))
    for epoch in range(1, EPOCHS + 1):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE)[:batches]:
            for run in runs.values():
                run.step(images[batch], labels[batch])
        losses = (statistics.mean(run.losses[-batches:]) for run in runs.values())
        print(f"  {epoch:5}" + "".join(f"{loss:17.6f}" for loss in losses), flush=True)

    print("\nRelative difference from stock (training compounds their rounding)")
    print(f"{'converted':>36}{'compiled':>10}")
    figures: list[tuple[str, Callable[[Training], object], float]] = [
        ("first step's loss", lambda run: run.losses[0], 1e-5),
        ("first step's gradients", lambda run: run.first_gradients, 1e-4),
        (f"losses of all {EPOCHS * batches} steps", lambda run: run.losses, 1e-3),
        ("logits after training", lambda run: run.logits(test_images), 1e-3),
    ]
    stock, *ours = runs.values()
    checks = [agree(what, of(stock), [*map(of, ours)], limit) for what, of, limit in figures]

    print("\n             accuracy   time a step   first step")
    for name, run in runs.items():
        accuracy = float((run.logits(test_images).argmax(1) == test_labels).float().mean())
        times = f"{1e3 * statistics.median(run.seconds):8.2f} ms   {run.seconds[0]:8.2f} s"
        print(f"  {name:<9}  {accuracy:8.1%}   {times}")

    print(f"\ntrimtab's code path: {trimtab.torch.code_path(device)}")
    print("The models agree." if all(checks) else "The models DISAGREE.")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
