"""Reading the transitions in a shot log, such as `steersman tune` writes."""

import contextlib
import itertools
import math
import re
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from steersman.beam.formats import user_files
from steersman.beam.formats.cells import check_marks, is_value, rows_of, to_number
from steersman.envs import spaces
from steersman.envs.actions import ActionMap
from steersman.envs.task import Devices
from steersman.errors import UsageError
from steersman.search.bounds import fine

COLUMNS = ("episode", "valid", "reward", "terminated", "truncated")
FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "false": False, "true": True}
HEADER = re.compile(r'(^|[,;\t])[\s"]*action\s*:[^,;\t]*[,;\t]|[,;\t][\s"]*action\s*:', re.IGNORECASE)
ORDER = ("shot", "time")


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

    def flag(self, column: str) -> bool:
        if (flag := FLAGS.get(self.cells[column].lower().replace(",", "."))) is None:
            raise UsageError(f"{self.place} has {self.cells[column][:40]!r} under {column}. Write 0 or 1.")
        return flag

    def number(self, column: str) -> float:
        number = to_number(text := self.cells[column])
        if not abs(number) < spaces.LARGEST_BOUND:
            raise UsageError(f"{self.place} has {text[:40]!r} under {column}. Write a number, or set valid to 0.")
        return number

    def numbers(self, columns: Sequence[str], space: Any) -> np.ndarray:
        return np.reshape([self.number(column) for column in columns], space.shape)

    def follows(self, before: "Shot") -> bool:
        """Whether both are valid, and no shot lies between them. The guard takes one after each move of its own."""
        next_one = "shot" not in self.cells or self.serial == before.serial + 1
        together = next_one and self.cells["episode"] == before.cells["episode"]
        return together and self.flag("valid") and before.flag("valid")

    def lacks(self, columns: Sequence[str]) -> bool:
        """Whether the guard had masked a monitor among these."""
        return bool(self.cells.get("masked")) and not all(map(self.cells.get, columns))

    @property
    def serial(self) -> float:
        if not (count := to_number(text := self.cells.get("shot", "0"))).is_integer():
            raise UsageError(f"{self.place} has {text[:40]!r} under shot. Number the shots 1, 2, 3, …")
        return count


def read_transitions(
    path: Path, observation_space: Any, actions: ActionMap, devices: Devices | None
) -> list[Transition]:
    """One for each valid step whose preceding shot is in the log, valid and of the same episode.

    Shots in which one of the agent's monitors was masked are left out, since they do not show what it would have read.
    """
    if not isinstance(observation_space, Box):
        raise UsageError(f"A shot log holds the numbers of a Box, but the observations are {observation_space}.")
    header, rows = _table(path)
    if devices and devices.tuning and "objective" in header:
        return _of_objective(path, header, _in_order(rows), devices)
    knobs = _columns(path, header, "action", actions.space, devices and devices.knobs)
    readings = _columns(path, header, "observation", observation_space, devices and devices.readings)
    transitions, masked = [], ""
    for before, row in itertools.pairwise(_in_order(rows)):
        if row.flag("valid") and row.lacks(readings):
            masked = row.cells["masked"]
            continue
        if row.follows(before) and not before.lacks(readings) and any(map(row.cells.get, knobs)):
            action = row.numbers(knobs, actions.space)
            try:
                action = actions.rows(action)
            except UsageError as error:
                raise UsageError(f"{row.place}: {error}") from None
            first, second = (each.numbers(readings, observation_space) for each in (before, row))
            ends = row.flag("terminated"), row.flag("truncated")
            transitions.append(Transition(first, action, row.number("reward"), second, *ends))
    if masked:
        advice = "To learn from those too, list that under masked in the machine file."
        if not transitions:
            raise UsageError(f"In all steps of {path}, {masked} was masked. {advice.replace('those too', 'them')}")
        warnings.warn(f"The steps of {path} in which {masked} was masked are left out. {advice}", stacklevel=2)
    if not transitions:
        raise UsageError(
            f"{path} holds no valid shot with an action right after another of its episode. Give a longer log, and see "
            "that any column shot counts in ones."
        )
    return transitions


def _of_objective(path: Path, header: list[str], shots: list[Shot], devices: Devices) -> list[Transition]:
    """From the settings and the raw readings, so that the limits and the goal may have changed since."""
    tuning, knobs = devices.tuning, len(devices.knobs)
    assert tuning
    _columns(path, header, "action", Box(0, 1, (knobs,)), devices.knobs)
    columns = _named(path, header, "set", devices.knobs) + _named(path, header, "reading", devices.readings[knobs:])
    if len(shots := [shot for shot in shots if shot.flag("valid") and shot.cells["objective"]]) < 2:
        raise UsageError(f"{path} has fewer than two valid shots with an objective. Give a longer log.")
    raw = np.array([[shot.number(column) for column in (*columns, "objective")] for shot in shots])
    seen, rewards = (raw[:, :-1] - devices.reference) * devices.reading_scale, tuning.sign * raw[:, -1] + tuning.offset
    broken = (seen[:, knobs : knobs + tuning.constraints] < 0).any(axis=1)
    solved = ~broken & (rewards >= (np.inf if tuning.goal is None else tuning.goal))
    rewards = np.where(broken, fine(rewards.min(), rewards.max()), rewards)
    moves = np.diff(raw[:, :knobs], axis=0, prepend=raw[:1, :knobs]) / devices.step
    rows = zip(np.vstack([seen[:1], seen[:-1]]), moves.clip(-1, 1)[:, None], rewards, seen, solved, broken, strict=True)
    return list(map(Transition._make, rows))


def _table(path: Path) -> tuple[list[str], list[Shot]]:
    """The header is the first line that names an action, so titles may stand above it."""
    lines = user_files.read_text(path).split("\n")
    if (top := next((at for at, line in enumerate(lines) if HEADER.search(line)), None)) is None:
        raise UsageError(f"{path} is not a shot log: it has no column such as action:KNOB. Give a shots.csv.")
    delimiter = max(",;\t", key=lines[top].count)
    (_, names), *body = rows_of(path, [""] * top + [lines[top].removeprefix("# "), *lines[top + 1 :]], delimiter)
    header = [
        kind.strip().lower() + colon + name.strip() for kind, colon, name in (each.partition(":") for each in names)
    ]
    kinds = ("action:", "set:", "reading:", "objective") if "objective" in header else ("action:", "observation:")
    numeric = ["reward", *(name for name in header if name.startswith(kinds))]
    for name in (*COLUMNS, *numeric, *(name for name in ORDER if name in header)):
        if header.count(name) != 1:
            raise UsageError(f"{path} has {header.count(name)} columns named {name}. A shot log needs one.")
    shots, numbers = [], list[tuple[int, str]]()
    for row in body:
        if not row.numeric and not any(cell.lower() in FLAGS for cell in row.cells):  # units, a remark or a header
            continue
        place = f"Line {row.line} of {path}"
        if len(row.cells) != len(header):
            raise UsageError(f"{place} has {len(row.cells)} cells, but the header has {len(header)}. Mend it.")
        shots.append(shot := Shot(place, dict(zip(header, row.cells, strict=True))))
        if shot.flag("valid") and not shot.cells["episode"]:
            raise UsageError(f"{place} has nothing under episode. Name it in every row.")
        numbers += [(row.line, cell) for name in numeric if is_value(cell := shot.cells[name])]
    check_marks(path, numbers, delimiter)
    return header, shots


def _in_order(shots: list[Shot]) -> list[Shot]:
    """By their numbers, which may begin anew in each episode. Logs that were joined or have none go by their times."""
    numbered = any("shot" in shot.cells for shot in shots)
    if numbered:
        shots = list({tuple(shot.cells.values()): shot for shot in shots}.values())  # a row that was copied counts once
        if len({shot.serial for shot in shots}) == len(shots):
            return sorted(shots, key=lambda shot: shot.serial)
    with contextlib.suppress(KeyError, ValueError, TypeError):
        return sorted(shots, key=lambda shot: (datetime.fromisoformat(shot.cells["time"]), shot.serial))
    if not numbered:
        return shots
    episodes: dict[str, dict[float, Shot]] = {}
    for shot in shots:
        if episodes.setdefault(shot.cells["episode"], {}).setdefault(shot.serial, shot) is not shot:
            raise UsageError(
                f"{shot.place} repeats shot {shot.serial:g} of episode {shot.cells['episode']}, and no ISO times tell "
                "the two apart. Give each run's log on its own, or number the shots through."
            )
    return [episode[count] for episode in episodes.values() for count in sorted(episode)]


def _named(path: Path, header: list[str], kind: str, names: Sequence[str]) -> list[str]:
    spelt = {name.lower(): name for name in header} | {name: name for name in header}
    wanted = [spelt.get(own := f"{kind}:{name}", spelt.get(own.lower(), own)) for name in names]
    if lacking := [name for name in wanted if name not in header]:
        raise UsageError(f"{path} has no column {lacking[0]}. Give the log of a machine with this agent's devices.")
    return wanted


def _columns(path: Path, header: list[str], kind: str, space: Any, names: Sequence[str] | None) -> list[str]:
    """In the order of the devices' `names` if the environment has any, and else in that of the file."""
    found = [name for name in header if name.startswith(f"{kind}:")]
    wanted = _named(path, header, kind, names) if names else found
    # A reading too many does no harm, but a knob too many moved the beam.
    if (count := len(found if kind == "action" else wanted)) != (needed := math.prod(space.shape)):
        raise UsageError(
            f"{path} has {count} columns such as {kind}:NAME, but this agent has {needed}. Give a log of its machine."
        )
    return wanted
