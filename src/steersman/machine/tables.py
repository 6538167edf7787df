"""Checked values from one table of a machine file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import StringConstraints

from steersman.errors import UsageError, unknown
from steersman.machine.waveforms import placed, split
from steersman.options import checked

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\x00-\x1f\x7f]*$")]
REQUIRED: Any = object()


class Table:
    """`meanings` names every key that the table may have."""

    def __init__(self, title: str, values: Any, meanings: Mapping[str, str]) -> None:
        if not isinstance(values, dict):
            raise UsageError(f"{title} must be a table: a line [{title}], and its keys below.")
        for key in values:
            if key not in meanings:
                raise unknown(f"key under [{title}]:", key, meanings)
        self._title, self._values, self._meanings = title, values, meanings

    def one(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        if key in self._values:
            return self._checked(key, self._values[key], kind)
        if default is REQUIRED:
            raise UsageError(f"[{self._title}] needs {key}: {self._meanings[key]}.")
        return default

    def names(self) -> tuple[str, ...]:
        if not (names := self.one("names", tuple[Name, ...])):
            raise UsageError(f"{self._title}.names is empty. List at least one.")
        return distinct(f"{self._title}.names", names)

    def each(self, key: str, kind: Any, used: Sequence[str], default: Any = REQUIRED) -> np.ndarray:
        """A value per `used` device, from one for all, a list in the order of all names, or a table by name."""
        given, label, names = self.one(key, Any, default), f"{self._title}.{key}", self.names()
        if key not in self._values:
            return np.broadcast_to(default, len(used))
        if isinstance(given, dict):
            for name, value in given.items():
                if isinstance(value, dict):
                    raise UsageError(f'In {label}, put each name that has a dot in quotes, as in "BPM.1" = 2.')
                if name not in (*names, "default"):
                    raise unknown(f"name in {label}:", name, names)
            if "default" not in given and (left_out := [name for name in used if name not in given]):
                raise UsageError(f"{label} has no value for {left_out[0]}. Add one, or a default.")
            given = [given.get(name, given.get("default")) for name in names]
        elif not isinstance(given, list):
            given = [given] * len(names)
        if len(given) != len(names):
            raise UsageError(f"{label} has {len(given)} values for {len(names)} names. Give one each, or one for all.")
        by_name = dict(zip(names, given, strict=True))
        return np.array([self._checked(key, by_name[name], kind) for name in used])

    def channels(self, key: str, names: Sequence[str], default: Any = REQUIRED) -> tuple[str, ...]:
        patterns = zip(self.each(key, Name, names, default).tolist(), names, strict=True)
        label, places = f"{self._title}.{key}", {name: place for place, name in enumerate(self.names())}
        channels = [placed(pattern.replace("{name}", name), places[name]) for pattern, name in patterns]
        if label == "knobs.channel" and (elements := [each for each in channels if split(each)[1] is not None]):
            raise UsageError(
                f"{label} gives {elements[0]}, but one element of a waveform cannot be written without the others. "
                "Give each knob a set-point of its own."
            )
        return distinct(label, channels, ", which {name} in a pattern gives it, or [{index}] after a waveform")

    def _checked(self, key: str, value: Any, kind: Any) -> Any:
        return checked(f"{self._title}.{key}", value, kind, f" ({self._meanings[key]})")


def distinct(label: str, names: Iterable[str], hint: str = "") -> tuple[str, ...]:
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UsageError(f"{label} gives {repeated[0]!r} more than once. Each device needs its own{hint}.")
    return tuple(counts)
