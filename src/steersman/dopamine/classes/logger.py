"""The statistics of iterations, and the log files that hold them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steersman.dopamine.config import Arguments
from steersman.dopamine.overrides import refuse_overrides
from steersman.errors import UsageError
from steersman.storage import plain_pickle


class IterationStatistics:
    """`data_lists` has, for each key, all the values that were appended under it."""

    def __init__(self) -> None:
        self.data_lists: dict[str, list[Any]] = {}

    def append(self, data_pairs: Mapping[str, Any]) -> None:
        """Adds each value in `data_pairs` to the list of its key."""
        for key, value in data_pairs.items():
            self.data_lists.setdefault(key, []).append(value)


class Logger:
    """Keeps `logger[key] = value` in `data`, and writes it in `logging_dir` as a runner's logs are.

    Without a folder it does nothing. The last `logs_duration` files stay: as many as the gin files say, or else 4.
    """

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, ("_generate_filename",), "Override log_to_file.")

    def __init__(self, logging_dir: Path | str | None, logs_duration: int | None = None) -> None:
        self.data: dict[str, Any] = {}
        self._kept = Arguments.unless_none("Logger", logs_duration=logs_duration)["logs_duration"]
        self._folder = Path(logging_dir) if logging_dir else None
        try:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make {logging_dir}: {error.strerror}. Choose another logging_dir.") from None

    def __setitem__(self, key: str, value: Any) -> None:
        if self._folder:
            self.data[key] = value

    def log_to_file(self, filename_prefix: str, iteration_number: int) -> None:
        """Writes `data` to a file whose name is `filename_prefix`, "_" and `iteration_number`."""
        if self._folder:
            write_log(self._folder, filename_prefix, iteration_number, self.data, self._kept)

    def is_logging_enabled(self) -> bool:
        """Whether it has a folder."""
        return self._folder is not None


def write_log(folder: Path, prefix: str, iteration: int, data: Any, kept: int) -> None:
    folder.mkdir(exist_ok=True)
    plain_pickle.write(folder / f"{prefix}_{iteration}", data)
    keep_last(plain_pickle.numbered(folder, f"{prefix}_"), iteration, kept)


def keep_last(files: Mapping[int, Path], newest: int, count: int) -> None:
    """Of the `files` up to the number `newest`, deletes all but the last `count`."""
    for stale in [path for number, path in files.items() if number <= newest][:-count]:
        stale.unlink()
