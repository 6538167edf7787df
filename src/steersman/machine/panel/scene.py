"""What the page shows, as JSON: the machine's layout once, and then a frame for each look at the run."""

import base64
import collections
import datetime
import functools
import json
import math
import time
from typing import Any

import numpy as np

from steersman.machine.environment import MachineEnv
from steersman.machine.link import described
from steersman.machine.panel.history import History, Point
from steersman.search.bounds import bounds_on

Row = dict[str, Any]  # of the shot log
BACKLOG = 10_000  # shots that may wait for the server's thread
EVENTS = 12  # the latest that are shown


class Scene:
    """`note` and `close` belong to the guard's thread, and the rest to the server's."""

    def __init__(self, env: MachineEnv) -> None:
        self._env, self._description = env, env.description
        self._knobs, self._monitors, self._aim = env.description.knobs, env.description.readings, env.description.aim
        self._traced = "shot", "objective" if self._aim else "rms", "expected_low", "expected_high", "broken", "problem"
        self._unread = collections.deque[tuple[Any, ...]](maxlen=BACKLOG)
        self._first: Row = {}
        self._good: Row = {}
        self._latest: Row = {}
        self._noted = time.monotonic()
        self._history, self._setbacks = History(), collections.deque[tuple[float, int, str]](maxlen=EVENTS)
        self._farewell: str | None = None

    def note(self, row: Row) -> None:
        """Keeps three whole rows and a few numbers of the others, since a ring's row has thousands."""
        self._unread.append((time.time(), *map(row.get, self._traced)))
        if row.get("valid"):
            self._first, self._good = self._first or row, row
        self._latest, self._noted = row, time.monotonic()

    def close(self, error: BaseException | None) -> None:
        self._farewell = described(error) if error else ""

    def catch_up(self) -> None:
        while self._unread:
            when, shot, *numbers, broken, problem = self._unread.popleft()
            value, low, high = (math.nan if number is None else number for number in numbers)
            self._history.add(Point(shot, when, value, low, high, bool(broken)))
            if why := problem or (broken and f"It broke {broken}."):
                if self._setbacks and self._setbacks[-1][1:] == (shot - 1, why):  # a spell of them is one event
                    self._setbacks.pop()
                self._setbacks.append((when, shot, why))

    @functools.cached_property
    def layout(self) -> str:
        description, knobs, monitors, aim = self._description, self._knobs, self._monitors, self._aim
        layout = {
            "name": description.path.stem,
            "budget": None if description.feedback else description.shots.budget,
            "aim": aim and {"label": aim.label, "sign": aim.sign},
            "unit": _typeset(aim.unit if aim else monitors.unit),
            "goal": aim.goal if aim else monitors.goal,
            "knobs": {key: getattr(knobs, key) for key in ("names", "low", "high", "max_step")}
            | {"units": [_typeset(knobs.unit_of(name)) for name in knobs.names]},
            "monitors": {key: getattr(monitors, key) for key in ("names", "planes", "reference", "abort")}
            | {"unit": _typeset(monitors.unit)},
            "absent": description.contents.get("readings", {}).get("masked", []),
        }
        return _encoded({"layout": layout})

    def frame(self) -> str:
        status, ending = self._env.controls.status, self._ending()  # first, so that no shot of an ended run is missed
        first, good, latest = self._first, self._good, self._latest
        self.catch_up()
        frame = {
            "phase": status.phase,
            "note": status.note,
            "question": status.question and status.question._asdict(),
            "ending": ending,
            "masked": [*self._env.masked.items()],
            "events": self._events(),
            "age": time.monotonic() - self._noted,
            "beam": self._beam(first or latest, good or latest, latest) if latest else None,
        }
        return _encoded({"frame": frame})

    def _events(self) -> list[tuple[float, str]]:
        """Bad shots, pauses and trips, the latest first."""
        events = [(when, f"Shot {shot}: {why}") for when, shot, why in self._setbacks]
        for event in [*self._env.controls.events][-EVENTS:]:
            events.append((datetime.datetime.fromisoformat(event["time"]).timestamp(), event["note"]))
        return sorted(events, reverse=True)[:EVENTS]

    def _ending(self) -> dict[str, Any] | None:
        if result := self._env.result:
            told = {key: getattr(result, key) for key in ("state", "reason", "outcome", "reached", "findings")}
            return told | {"gain": result.gain and np.array(result.gain[:3])}
        if self._farewell is None:
            return None
        if self._latest:
            return {"state": "lost", "reason": "The panel was closed before the run had ended.", "outcome": ""}
        return {"state": "untouched", "reason": self._farewell or "The run took no shot.", "outcome": ""}

    def _beam(self, first: Row, good: Row, latest: Row) -> dict[str, Any]:
        monitors, gate, value = self._monitors, self._description.charge, self._traced[1]
        has_beam = not (gate and latest["charge"] < gate.minimum)
        offsets = self._offsets(latest) if has_beam else np.full(len(monitors.names), math.nan)
        # A bad shot's orbit means nothing, unless it is the one that has ended the run.
        seen = latest if (abs(offsets) > monitors.abort).any() else good
        doubted = f" {good.get('distrusted', '')} "
        return {
            "shot": latest["shot"],
            "why": latest["why"],
            "values": np.array([first[value], good[value]]),
            "expected": _cells(good, ["expected_low", "expected_high"]),
            "settings": [_cells(row, self._keys["set"]) for row in (first, latest)],
            "orbits": [self._offsets(first), offsets if seen is latest else self._offsets(seen)],
            "orbit_shot": seen["shot"],
            "distrusted": [name for name in monitors.names if f" {name} " in doubted] if doubted.strip() else [],
            "limits": self._limits(latest, offsets),
            "recent": self._history.recent,
            "whole": self._history.whole,
        }

    def _limits(self, row: Row, offsets: np.ndarray) -> list[dict[str, Any]]:
        """Each with its reading, its limit and its margin."""
        description, limits = self._description, []
        losses = [bound for channel, most in description.losses.items() for bound in bounds_on(channel, None, most)]
        for kind, bounds in (("constraint", self._aim.constraints if self._aim else ()), ("loss", losses)):
            limits += [(kind, each, row[f"{'reading' if self._aim else 'loss'}:{each.channel}"]) for each in bounds]
        if len(offsets):
            place = np.nan_to_num(abs(offsets) / self._monitors.abort).argmax()
            [abort] = bounds_on(self._monitors.names[place], None, self._monitors.abort[place])
            limits.append(("abort", abort, abs(offsets[place])))
        if gate := description.charge:
            [least] = bounds_on(gate.channel, gate.minimum, None)
            limits.append(("charge", least, row["charge"]))
        return [
            {"kind": kind, "name": bound.channel, "side": bound.side}
            | {"numbers": np.array([value, bound.limit, bound.margin(value)])}
            for kind, bound, value in limits
        ]

    def _offsets(self, row: Row) -> np.ndarray:
        return _cells(row, self._keys["reading"]) - self._monitors.reference

    @functools.cached_property
    def _keys(self) -> dict[str, list[str]]:
        groups = {"set": self._knobs, "reading": self._monitors}
        return {kind: [f"{kind}:{name}" for name in group.names] for kind, group in groups.items()}


def _typeset(unit: str) -> str:
    return {"um": "µm", "urad": "µrad"}.get(unit, unit)


def _cells(row: Row, keys: list[str]) -> np.ndarray:
    return np.array([*map(row.get, keys)], float)  # None becomes NaN


def _encoded(message: dict[str, Any]) -> str:
    """Arrays go as their bytes: JSON has no NaN, and spelling out numbers would keep the guard waiting for the GIL."""
    return json.dumps(message, default=lambda array: {"f8": base64.b64encode(array.astype("<f8").tobytes()).decode()})
