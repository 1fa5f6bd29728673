"""What `convert` tells its caller."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["swapped", "left alone", "fused", "not fused"]


@dataclass(frozen=True)
class Decision:
    """What `convert` did with one module, and why. It prints as one line.

    Attributes:
        name: The module's name in `model.named_modules()`.
        class_name: The name of its class.
        action: "swapped" or "left alone", for a norm or a GRU; "fused" or "not fused", for a norm
            and the activation after it.
        reason: A phrase for people to read. Its wording may change.
    """

    name: str
    class_name: str
    action: Action
    reason: str

    def __str__(self) -> str:
        return f"{self.action:<10}  {self.name or '(model)'} ({self.class_name}): {self.reason}"


class Unfit(Exception):
    """A module cannot be changed. The message is the reason."""
