"""What a collector is, and what it is given."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steersman.errors import UsageError


@dataclasses.dataclass(frozen=True)
class StatisticsInstance:
    """One `value` of the series `name`, at `step` on its axis. Built-in collectors keep only the `type` "scalar"."""

    name: str
    value: Any
    step: int
    type: str = "scalar"


class Collector:
    """A place for a run's numbers. Subclass it, define `write`, and give an object of it to `learn`."""

    base_dir: Path | None = None  # the run's folder, unless you give another

    def __init__(self, base_dir: Path | str | None = None) -> None:
        self.base_dir = None if base_dir is None else Path(base_dir)

    @property
    def folder(self) -> Path:
        """`metrics/NAME` in the run's folder, which is made on first use."""
        if self.base_dir is None:
            raise UsageError(f"The collector {self.get_name()} needs a folder. Give it one, or give out to learn.")
        folder = self.base_dir / "metrics" / self.get_name()
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def get_name(self) -> str:
        """The name of its folder: by default that of its class, in lower case and without "Collector"."""
        return type(self).__name__.removesuffix("Collector").lower()

    def resume(self, step: int) -> None:
        """Called before the first `write`. Drop what you hold from after `step`: the run will send it again."""

    def write(self, statistics: Sequence[StatisticsInstance]) -> None:
        """Takes the next `statistics`. It may hold them back until `flush`."""
        raise NotImplementedError

    def flush(self) -> None:
        """Called before each checkpoint. What has been written must now outlive a kill."""

    def close(self) -> None:
        """Called last, also after an error. An object that you gave to `learn` is yours to close."""


def scalars(statistics: Sequence[StatisticsInstance]) -> Iterator[tuple[int, str, float]]:
    """The step, the name on one line, and the value as a plain number, of each scalar."""
    for statistic in statistics:
        if statistic.type == "scalar":
            value = np.asarray(statistic.value)
            if value.size != 1 or not isinstance(number := value.item(), int | float):
                raise UsageError(f"{statistic.name} is {statistic.value!r}. Give one number, or another type.")
            yield int(statistic.step), " ".join(statistic.name.splitlines()), number + 0  # a bool becomes 0 or 1
