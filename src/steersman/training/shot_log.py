"""Reading the transitions in a shot log, such as `steersman tune` writes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from steersman.beam import user_files
from steersman.beam.cells import rows_of, to_number
from steersman.envs import spaces
from steersman.envs.task import Devices
from steersman.errors import UsageError

COLUMNS = ("episode", "valid", "reward", "terminated", "truncated")
FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
HEADER = re.compile(r'(^|[,;\t])[\s"]*action:')


class Transition(NamedTuple):
    observation: np.ndarray
    action: np.ndarray  # as an algorithm would have chosen it
    reward: float
    next_observation: np.ndarray
    terminated: bool
    truncated: bool


class Shot(NamedTuple):
    place: str
    cells: dict[str, str]
    decimal_commas: bool

    def flag(self, column: str) -> bool:
        if (flag := FLAGS.get(self.cells[column].lower().replace(",", "."))) is None:
            raise UsageError(f"{self.place} has {self.cells[column][:40]!r} under {column}. Write 0 or 1.")
        return flag

    def number(self, column: str) -> float:
        number = to_number(text := self.cells[column])
        if not abs(number) < spaces.LARGEST_BOUND or ("," in text and not self.decimal_commas):
            raise UsageError(f"{self.place} has {text[:40]!r} under {column}. Write a number, or set valid to 0.")
        return number

    def numbers(self, columns: Sequence[str], space: Any) -> np.ndarray:
        return np.reshape([self.number(column) for column in columns], space.shape)


def read_transitions(
    path: Path, observation_space: Any, action_space: Any, devices: Devices | None
) -> list[Transition]:
    """One for each valid row with an action, whose preceding row is valid and of the same episode."""
    if not isinstance(observation_space, Box):
        raise UsageError(f"A shot log holds the numbers of a Box, but the observations are {observation_space}.")
    header, rows = _table(path)
    knobs = _columns(path, header, "action", action_space, devices and devices.knobs)
    readings = _columns(path, header, "observation", observation_space, devices and devices.readings)
    transitions, last = list[Transition](), None
    for row in rows:
        before, last = last, row if row.flag("valid") else None
        if last and not row.cells["episode"]:
            raise UsageError(f"{row.place} has nothing under episode. Name it in every row.")
        if before and last and before.cells["episode"] == row.cells["episode"] and any(map(row.cells.get, knobs)):
            action = row.numbers(knobs, action_space)
            try:
                action = spaces.from_env_action(action_space, action)
            except UsageError as error:
                raise UsageError(f"{row.place}: {error}") from None
            first, second = (each.numbers(readings, observation_space) for each in (before, row))
            ends = row.flag("terminated"), row.flag("truncated")
            transitions.append(Transition(first, action, row.number("reward"), second, *ends))
    if not transitions:
        raise UsageError(f"{path} holds no valid shot with an action after another of its episode. Give a longer log.")
    return transitions


def _table(path: Path) -> tuple[list[str], list[Shot]]:
    """The header is the first line that names an action, so titles may stand above it."""
    lines = user_files.lines_of(user_files.read_text(path))
    if (top := next((at for at, line in enumerate(lines) if HEADER.search(line)), None)) is None:
        raise UsageError(f"{path} is not a shot log: it has no column such as action:KNOB. Give a shots.csv.")
    delimiter = max(",;\t", key=lines[top].count)
    (_, header), *body = rows_of(path, [""] * top + lines[top:], delimiter)
    for name in (*COLUMNS, *(name for name in header if name.startswith(("action:", "observation:")))):
        if header.count(name) != 1:
            raise UsageError(f"{path} has {header.count(name)} columns named {name}. A shot log needs one.")
    rows = []
    for line, texts in body:
        place = f"Line {line} of {path}"
        if len(texts) != len(header):
            raise UsageError(f"{place} has {len(texts)} cells, but the header has {len(header)}. Mend it.")
        rows.append(Shot(place, dict(zip(header, texts, strict=True)), decimal_commas=delimiter != ","))
    return header, rows


def _columns(path: Path, header: list[str], kind: str, space: Any, names: Sequence[str] | None) -> list[str]:
    """In the order of the devices' `names` if the environment has any, and else in that of the file."""
    found = [name for name in header if name.startswith(f"{kind}:")]
    wanted = [f"{kind}:{name}" for name in names] if names else found
    if lacking := [name for name in wanted if name not in found]:
        raise UsageError(f"{path} has no column {lacking[0]}. Give the log of a machine with this agent's devices.")
    # A reading too many does no harm, but a knob too many moved the beam.
    if (count := len(found if kind == "action" else wanted)) != (needed := math.prod(space.shape)):
        raise UsageError(
            f"{path} has {count} columns such as {kind}:NAME, but this agent has {needed}. Give a log of its machine."
        )
    return wanted
