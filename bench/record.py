"""Everything that one run has measured."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.interfaces.measure import TrialResult
from bench.measure import Result
from bench.memory import MemoryResult
from bench.models.result import ModelResult
from bench.overhead import Overhead
from bench.scaling import GrowthResult


@dataclass
class Record:
    hardware: str
    code_path: str
    pytorch: str
    rows: list[Result] = field(default_factory=list)
    overhead: list[Overhead] = field(default_factory=list)
    models: list[ModelResult] = field(default_factory=list)
    memory: list[MemoryResult] = field(default_factory=list)
    scaling: list[GrowthResult] = field(default_factory=list)
    sweep: list[Result] = field(default_factory=list)
    calls: list[Result] = field(default_factory=list)
    interfaces: list[TrialResult] = field(default_factory=list)

    @property
    def has_failure(self) -> bool:
        tables = self.rows, self.models, self.memory, self.scaling, self.sweep, self.calls
        return any(result.failure for table in (*tables, self.interfaces) for result in table)

    def save(self, path: Path | None) -> None:
        """Replaces the file in one step, so that a run that is cut short leaves a whole one."""
        if path:
            draft = path.with_name(f"{path.name}.part")
            draft.write_text(json.dumps(asdict(self), indent=2) + "\n")
            draft.replace(path)
