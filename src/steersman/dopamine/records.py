"""Where a runner's numbers go: the collectors, and Dopamine's log files."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from steersman.dopamine.classes.logger import write_log
from steersman.dopamine.config import Arguments
from steersman.errors import UsageError
from steersman.hooks.collectors import Collectors, StatisticsInstance, find_collectors
from steersman.hooks.collectors.dispatch import BUILT_IN
from steersman.storage import plain_pickle

Statistics = dict[str, list[Any]]
TAGS = {
    "train_average_return": "Train/AverageReturns",
    "train_average_steps_per_second": "Train/AverageStepsPerSecond",
    "train_average_normalized_score": "Train/AverageNormalizedScore",
    "eval_average_return": "Eval/AverageReturns",
    "eval_average_normalized_score": "Eval/NormalizedScore",
}


class Records:
    def __init__(self, base_dir: Path, runner: Arguments) -> None:
        self._base_dir, dispatcher = base_dir, Arguments("CollectorDispatcher")
        try:
            self._names = list(find_collectors(dispatcher["collectors"]))
        except UsageError as error:
            raise dispatcher.error("collectors", error) from None
        self._console_file = "console" in self._names and Arguments("ConsoleCollector")["save_to_file"]
        self._prefix = runner["logging_file_prefix"] if runner["use_legacy_logger"] else None
        if self._prefix:
            self._every, self._kept = runner["log_every_n"], Arguments("Logger")["logs_duration"]
        self.log: dict[str, Statistics] = {}

    @contextlib.contextmanager
    def opened(self, resume_after: int) -> Iterator[None]:
        """Drops what was recorded after that iteration, since it is about to be run again."""
        logs = self._log_files()
        for number in logs.keys() - range(resume_after + 1):
            logs[number].unlink()
        settings: dict[str, Any] = {"resume_after": resume_after, "console_file": self._console_file}
        with Collectors(self._base_dir, self._names, **settings) as self._collectors:
            yield

    def add(self, iteration: int, statistics: Statistics, *, last: bool) -> None:
        numbers: dict[str, Any] = {}
        for key, values in statistics.items():
            phase, _, name = key.partition("_")
            if name == "episode_returns":
                numbers[f"{phase.title()}/NumEpisodes"] = len(values)
            elif key in TAGS:
                numbers[TAGS[key]] = values[0]
        self._collectors.write([StatisticsInstance(tag, value, iteration) for tag, value in numbers.items()])
        self._collectors.flush()
        self.log[f"iteration_{iteration}"] = statistics
        if self._prefix and (last or iteration % self._every == 0):
            write_log(self._base_dir / "logs", self._prefix, iteration, self.log, self._kept)

    def write(self, statistics: Sequence[StatisticsInstance], collector_allowlist: Collection[str] = ()) -> None:
        """Takes an agent's own numbers, which count steps. Of the built-in collectors, only TensorBoard keeps those."""
        allowed = [collector_allowlist] if isinstance(collector_allowlist, str) else collector_allowlist
        if by_iteration := sorted(BUILT_IN.keys() & {*allowed} - {"tensorboard"}):
            warnings.warn(
                f"An agent's numbers do not go to {', '.join(by_iteration)}, only iterations do.", stacklevel=1
            )
        if statistics and (not allowed or "tensorboard" in allowed):
            self._collectors.write_by_step(statistics)
        if statistics and (own := [name for name in allowed or self._names if name not in BUILT_IN]):
            self._collectors.write(statistics, own)

    def _log_files(self) -> dict[int, Path]:
        return plain_pickle.numbered(self._base_dir / "logs", f"{self._prefix}_") if self._prefix else {}
