"""A run's own account of its start and its end. What older runs did not record has a default."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from steersman.errors import UsageError
from steersman.files import check_format, read_text
from steersman.machine.folder import FORMAT
from steersman.machine.job import Gain


class Stamped(BaseModel):
    time: AwareDatetime


class Event(Stamped):
    note: str


class Summary(Stamped):
    state: Literal["best", "kept", "initial", "unrestored", "untouched"]
    settings: dict[str, float]  # as last confirmed
    shots: int
    error: str | None = None
    reason: str | None = None
    agent: str | None = None
    feedback: bool = False
    goal_reached: bool | None = None
    gain: Gain | None = None
    masked: dict[str, str] = {}
    distrusted: list[str] = []
    unchecked: list[str] = []
    findings: list[str] = []
    events: list[Event] = []

    @property
    def is_fault(self) -> bool:
        """A signal leaves an error too: the name of Ctrl-C's, or an exit status."""
        return self.error is not None and not re.fullmatch(r"(KeyboardInterrupt|\d+)\.", self.error)


def read_start(path: Path) -> float:
    """The time of the initial settings."""
    with _reading(path) as record:
        return Stamped.model_validate(record).time.timestamp()


def read_summary(path: Path, knobs: tuple[str, ...]) -> Summary | None:
    """None while the run goes on, and if it was killed."""
    if not path.exists():
        return None
    with _reading(path) as record:
        summary = Summary.model_validate(record)
        summary.settings = {name: summary.settings[name] for name in knobs}
        return summary


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        check_format(path, (record := json.loads(read_text(path)))["format"], FORMAT)
        yield record
        return
    except UsageError:
        raise
    except ValidationError as error:
        fault = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{type(error).__name__}: {error}"
    raise UsageError(f"{path} is damaged ({fault}). Put back the file that the run wrote.")
