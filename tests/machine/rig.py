"""A small beamline on a clock of its own, which settles late, fails on request and notes every write past a limit."""

import copy
import csv
import math

import numpy as np
import tomli_w

from steersman.machine import MachineEnv, Reading

KNOBS, MONITORS = ["K1", "K2", "K3"], ["M1", "M2", "M3"]
MATRIX = np.array([[2.0, 0, 0], [1, 3, 0], [-1, 1, 2]])
START, IDEAL, REFERENCE = np.array([0.1, -0.2, 0.3]), np.array([0.6, 0.2, -0.1]), np.array([0.5, -0.5, 1.0])
LOW, HIGH, STEP = np.array([-1, -1, -0.5]), np.array([1, 0.75, 2]), np.array([0.4, 0.2, 0.5])
RAMP, PERIOD, DELAY = 0.025, 0.02, 0.015  # seconds: of a magnet's move, between pulses, from a pulse to its readings
FILE = {
    "knobs": {
        "names": KNOBS,
        "unit": "mrad",
        "channel": "{name}:SET",
        "readback": "{name}:GET",
        "low": LOW.tolist(),
        "high": HIGH.tolist(),
        "step": STEP.tolist(),
        "tolerance": 1e-4,
    },
    "readings": {"names": MONITORS, "unit": "mm", "reference": REFERENCE.tolist(), "goal": 0.1, "abort": 20},
    "shots": {"budget": 50, "settle": DELAY, "timeout": 0.08, "retries": 1},
    "charge": {"channel": "Q", "minimum": 0.5, "timeout": 0.2},
    "losses": {"BLM": 5},
}


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def offsets(settings):
    return MATRIX @ (np.asarray(settings) - IDEAL)


class Line:
    """`before(line, "get" or "set")` runs ahead of every call. `forced` overrides what channels read."""

    def __init__(self, clock, start=START, max_step=STEP):
        self.clock, self.max_step, self.points = clock, max_step, np.array(start, float)
        self.moves = [(-math.inf, self.points.copy(), self.points.copy())]  # when, from where, to where
        self.calls, self.writes, self.violations = 0, [], []
        self.before, self.forced, self.rounding = lambda line, call: None, {}, float
        self.refused, self.ignored, self.unreachable, self.times_out_after_writing = set(), set(), set(), False

    def fields(self, time):
        began, first, last = next(move for move in reversed(self.moves) if move[0] <= time)
        return first + (last - first) * min(1, (time - began) / RAMP)

    def move(self, knob, value):
        self.points[knob] = value
        self.moves.append((self.clock.now, self.fields(self.clock.now), self.points.copy()))

    def read(self):
        pulse = math.floor((self.clock.now - DELAY) / PERIOD) * PERIOD
        orbit = REFERENCE + offsets(self.fields(pulse)) + 1e-7 * math.sin(1e3 * pulse)
        values = {name: Reading(value, pulse) for name, value in zip([*MONITORS, "Q"], [*orbit, 1.0], strict=True)}
        for name, point, field in zip(KNOBS, self.points, self.fields(self.clock.now), strict=True):
            values |= {f"{name}:SET": point, f"{name}:GET": field}
        for name, forced in self.forced.items():
            values[name] = Reading(forced, pulse) if name in MONITORS and isinstance(forced, float) else forced
        return {"BLM": 0.0, **values}

    def get(self, channels):
        self._call("get", channels)
        values = self.read()
        return {name: values[name] for name in channels if values[name] is not None}

    def set(self, values):
        self._call("set", values)
        for channel, value in values.items():
            knob = KNOBS.index(channel.removesuffix(":SET"))
            if not (LOW[knob] <= value <= HIGH[knob] and abs(value - self.points[knob]) <= self.max_step[knob] + 1e-12):
                self.violations.append((channel, self.points[knob], value))
            if channel in self.refused:
                raise PermissionError(f"{channel} is locked")
            if channel not in self.ignored:
                self.move(knob, self.rounding(value))
        self.writes.append(self.points.copy())
        if self.times_out_after_writing:
            raise TimeoutError("no answer")

    def mend(self):
        self.before, self.forced, self.times_out_after_writing = lambda line, call: None, {}, False
        self.refused, self.ignored, self.unreachable = set(), set(), set()

    def _call(self, call, channels):
        self.calls += 1
        self.before(self, call)
        if lost := self.unreachable.intersection(channels):
            raise ConnectionError(f"no connection to {min(lost)}")


def write_file(folder, **changes):
    """`changes` are by table. None takes a key or a table out."""
    contents = copy.deepcopy(FILE)
    for title, keys in changes.items():
        table = contents.pop(title, {})
        if keys is not None:
            contents[title] = {key: value for key, value in (table | keys).items() if value is not None}
    folder.mkdir(exist_ok=True)
    (folder / "MACHINE.toml").write_text(tomli_w.dumps(contents))
    return folder / "MACHINE.toml"


def writing(folder, line, changes=None, out="run", **options):
    file = write_file(folder, **changes or {})
    return MachineEnv(file, out=folder / out, machine=line, **{"write": True, **options})


def rows_of(path):
    if not path.exists():
        return []
    assert path.read_text().endswith("\n")
    header, *rows = csv.reader(path.read_text().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def numbers(row, kind):
    return np.array([float(cell) for name, cell in row.items() if name.startswith(f"{kind}:")])


def play(env, seen):
    """A good step and then two bad ones, so that the way back to the best settings takes two steps too."""
    with env:
        env.reset()
        for action in ([1, 1, -0.5], [-1, -1, 0.5], [-0.5, -1, 0.5]):
            observation, _, _, _, info = env.step(action)
            seen.append((observation, info["applied_action"]))


BEST = np.array([0.5, 0.0, 0.05])  # of that play
