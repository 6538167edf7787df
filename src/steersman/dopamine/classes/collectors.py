"""Our collectors, with the constructors and attributes of Dopamine's."""

import functools
from collections.abc import Sequence
from pathlib import Path

from steersman.dopamine.config import Arguments
from steersman.errors import UsageError
from steersman.hooks.collectors import Collectors, base, events, lines, pickles


class Collector(base.Collector):
    """A place for a run's numbers. Subclass it and define `write`. Its files belong in `_base_dir`.

    `check_type` accepts the `extra_supported_types` as well as "scalar".
    """

    def __init__(self, base_dir: Path | str | None = None, extra_supported_types: Sequence[str] = ()) -> None:
        super().__init__(base_dir)
        self._supported_types = ["scalar", *extra_supported_types]

    @functools.cached_property
    def _base_dir(self) -> str | None:
        return None if self.base_dir is None else str(self.folder)

    def check_type(self, data_type: str) -> bool:
        """Whether it takes statistics whose `type` is `data_type`."""
        return data_type in self._supported_types


class ConsoleCollector(lines.ConsoleCollector, Collector):
    """Prints a line for each number, and keeps them in `metrics/console/console.log` if it has a `base_dir`.

    A false `save_to_file` only prints. None takes it from the gin files, or else is true.
    """

    def __init__(self, base_dir: Path | str | None, save_to_file: bool | None = None) -> None:
        saves = Arguments.unless_none("ConsoleCollector", save_to_file=save_to_file)["save_to_file"]
        super().__init__(base_dir, save_to_file=saves and base_dir is not None)  # type: ignore[arg-type]

    def get_name(self) -> str:
        return "console"


class PickleCollector(pickles.PickleCollector, Collector):
    """Each flush after a write leaves all so far in `metrics/pickle/pickle_<k>.pkl`."""

    def __init__(self, base_dir: Path | str) -> None:
        super().__init__(_folder(base_dir))

    def get_name(self) -> str:
        return "pickle"


class TensorboardCollector(events.TensorboardCollector, Collector):
    """Writes events in `metrics/tensorboard`."""

    def __init__(self, base_dir: Path | str) -> None:
        super().__init__(_folder(base_dir))

    def get_name(self) -> str:
        return "tensorboard"


class CollectorDispatcher(Collectors):
    """The `collectors` of those names as one, with `write`, `flush` and `close`.

    None takes the names from the gin files, or else is "console", "pickle" and "tensorboard".
    """

    def __init__(self, base_dir: Path | str, collectors: Sequence[str] | None = None) -> None:
        names = Arguments.unless_none("CollectorDispatcher", collectors=collectors)["collectors"]
        saves = "console" in names and Arguments("ConsoleCollector")["save_to_file"]
        super().__init__(_folder(base_dir), names, console_file=saves)


def _folder(base_dir: Path | str) -> Path | str:
    if not isinstance(base_dir, Path | str):
        raise UsageError(f"base_dir must name a folder, but it is {base_dir!r}.")
    return base_dir
