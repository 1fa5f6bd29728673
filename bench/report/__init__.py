"""Prints results as Markdown, aligned so that it reads in a terminal too."""

import statistics
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

NUMBER_WIDTH = 8
NOTE_WIDTH = 100

Measured_contra = TypeVar("Measured_contra", contravariant=True)


class Report(Protocol[Measured_contra]):
    """One table. It prints its heading when it is made."""

    def print_result(self, result: Measured_contra) -> None: ...

    def print_summary(self, results: Sequence[Measured_contra]) -> None: ...


class Table:
    """Prints each line at once. Labels are aligned left, and the numbers after them right."""

    def __init__(self, note: str, labels: dict[str, Iterable[str]], numbers: Sequence[str]) -> None:
        """`labels` has all that each label column will hold, which sets its width."""
        if note:
            print(textwrap.fill(note, NOTE_WIDTH, break_on_hyphens=False), end="\n\n")
        label_widths = [max(map(len, (title, *cells))) for title, cells in labels.items()]
        widths = [max(len(title), NUMBER_WIDTH) for title in numbers]
        self._formats = [f"<{width}" for width in label_widths]
        self._formats += [f">{width}" for width in widths]
        self.print_line([*labels, *numbers])
        rules = ["-" * width for width in label_widths]
        self.print_line(rules + [":".rjust(width, "-") for width in widths])

    def print_line(self, cells: Sequence[str]) -> None:
        """Cells left off the end stay empty."""
        cells = [*cells, *["-"] * (len(self._formats) - len(cells))]
        padded = (format(cell, spec) for cell, spec in zip(cells, self._formats, strict=True))
        print(f"| {' | '.join(padded)} |", flush=True)


class Rated(NamedTuple):
    ratio: float | None
    case: str
    pass_name: str = ""


def print_ratios(
    title: str, lines: Iterable[Rated], worst: Callable[[Iterable[float]], float] = max
) -> None:
    """The geometric mean, that of each pass, and the worst line."""
    rated = [(line.ratio, line) for line in lines if line.ratio is not None]
    if not rated:
        return
    ratios = [ratio for ratio, _ in rated]
    by_pass: dict[str, list[float]] = {}
    for ratio, line in rated:
        by_pass.setdefault(line.pass_name, []).append(ratio)
    means = (f"{name} {statistics.geometric_mean(some):.2f}" for name, some in by_pass.items())
    passes = f" ({', '.join(means)})" if len(by_pass) > 1 else ""
    worst_ratio, line = rated[ratios.index(worst(ratios))]
    print(
        f"- {title}: geometric mean {statistics.geometric_mean(ratios):.2f}{passes}; "
        f"worst {worst_ratio:.2f}, {line.case} {line.pass_name}".rstrip()
    )


def print_failure(name: str, failure: str | None) -> None:
    if failure:
        print(f"- FAILED: {name}: {failure}")


def divide(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or not denominator else numerator / denominator


def cell(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
