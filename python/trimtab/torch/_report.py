"""What `convert` and the compiler backends tell their caller."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Action = Literal["swapped", "left alone", "fused", "not fused"]


@dataclass(frozen=True)
class Decision:
    """What `convert` did with one module, or a backend with one operator, and why.

    It prints as one line.

    Attributes:
        name: The module's name in `model.named_modules()`. For an operator outside any module, the
            file and the line.
        class_name: The name of the module's class, or else of the operator.
        action: "swapped" or "left alone", for what trimtab could run; "fused" or "not fused", for a
            norm and what is next to it.
        reason: A phrase for people to read. Its wording may change.
    """

    name: str
    class_name: str
    action: Action
    reason: str

    def __str__(self) -> str:
        return f"{self.action:<10}  {self.name or '(model)'} ({self.class_name}): {self.reason}"


Reporter = Callable[[Decision], object]


def check_reporter(report: Reporter | None) -> Reporter | None:
    if not (report is None or callable(report)):
        raise TypeError(f"report: expected a function such as print, got {report!r}")
    return report


class Unfit(Exception):
    """A module or an operator cannot be changed. The message is the reason."""
