"""How a shot looks in the terminal: an orbit, or an objective with its knobs and margins."""

import collections
import math
from typing import Any

import numpy as np
from rich.console import ConsoleDimensions
from rich.text import Text

from steersman.machine.description import Description
from steersman.machine.ending import Result

HALF = 20  # characters in a bar of full length
MOST_BARS, SPARE_LINES = 24, 5
SHRINK = 3  # a scale shrinks once the orbit is this many times smaller, so that it does not flicker
LEVELS = "▁▂▃▄▅▆▇█"
NEAR = 0.2  # a margin under this is shown as a warning


class OrbitView:
    def __init__(self, description: Description) -> None:
        self._monitors, self._offsets, self._reach = description.readings, np.zeros(0), 0.0

    def line(self, row: dict[str, Any]) -> Text:
        monitors = self._monitors
        reached = "  below the goal" if row["rms"] < monitors.goal and row["why"] != "measure" else ""
        without = f"  without {left_out}" if (left_out := f"{row['masked']} {row['distrusted']}".strip()) else ""
        return Text.assemble(f"RMS {row['rms']:.4g} {monitors.unit}", (reached, "green"), (without, "yellow"))

    def rows(self, result: Result) -> dict[str, str]:
        if result.last_rms is None:
            return {}
        change = f"{result.first_rms:.4g} → {result.last_rms:.4g} {self._monitors.unit}"
        return {"RMS": f"{change}; {_goal(self._monitors.goal, result)}"}

    def note(self, row: dict[str, Any]) -> None:
        self._offsets = [row[f"observation:{name}"] for name in self._monitors.names] / self._monitors.weight

    def picture(self, row: dict[str, Any], size: ConsoleDimensions) -> Text:
        """A bar for each monitor if they fit, or else a chart. Rich's tables would take longer than the agent does."""
        furthest = float(np.nanmax(abs(self._offsets))) or self._monitors.goal
        if not self._reach / SHRINK < furthest <= self._reach:
            self._reach = _round_up(furthest)
        if len(self._offsets) <= min(MOST_BARS, size.height - SPARE_LINES):
            return self._bars()
        planes, text = np.array(self._monitors.planes), Text(no_wrap=True)
        groups = np.unique(planes)
        half = int(np.clip((size.height - SPARE_LINES) / (2 * len(groups)) - 1, 1, 4))
        for plane in groups:
            text.append(self._chart(plane, np.flatnonzero(planes == plane), half, max(size.width - 12, 10)))
        text.rstrip()
        return text

    def _bars(self) -> Text:
        monitors, reach = self._monitors, self._reach
        room, text = max(map(len, (*monitors.names, "Monitor"))), Text(no_wrap=True)
        text.append(f"  {'Monitor':<{room}} {monitors.unit:>10}  {-reach:<{HALF}.3g}0{reach:>+{HALF}.3g}", "dim")
        for name, offset in zip(monitors.names, self._offsets, strict=True):
            if np.isnan(offset):
                text.append(f"\n  {name:<{room}} {'masked':>10}", "yellow")
                continue
            bar = "█" * round(HALF * abs(offset) / reach)
            text.append(f"\n  {name:<{room}} {offset:>+10.4g}  ")
            bar = f"{bar:>{HALF}}│" if offset < 0 else f"{'':{HALF}}│{bar}"
            text.append(bar, "green" if abs(offset) < monitors.goal else "yellow")
        return text

    def _chart(self, plane: str, places: np.ndarray, half: int, width: int) -> Text:
        """Neighbours may share a column, which then reaches as far up and down as any of them."""
        monitors, offsets, text = self._monitors, np.nan_to_num(self._offsets[places]), Text()
        worst, masked = abs(offsets).argmax(), np.count_nonzero(np.isnan(self._offsets[places]))
        told = f"{len(places)} monitors{f' in {plane}' * bool(plane)}{f', {masked} masked' * bool(masked)}"
        text.append(
            f"  {told}; furthest is {monitors.names[places[worst]]}, {offsets[worst]:+.3g} {monitors.unit}\n", "dim"
        )
        columns = min(width, len(places) * max(1, width // len(places)))
        starts = np.arange(columns) * len(places) // columns
        up, down = (np.rint(2 * half * np.maximum.reduceat(side * offsets, starts) / self._reach) for side in (1, -1))
        colour = "green" if np.sqrt(np.mean(offsets**2)) < monitors.goal else "yellow"
        for line in range(half - 1, -half - 1, -1):
            heights, blocks = (up - 2 * line, " ▄█") if line >= 0 else (down + 2 * (line + 1), " ▀█")
            label = {half - 1: f"{self._reach:+.3g}", -half: f"{-self._reach:+.3g}"}.get(line, "")
            text.append(f"  {label:>7} │", "dim")
            cells = "".join(blocks[height] for height in np.clip(heights, 0, 2).astype(int))
            text.append(f"{cells.replace(' ', '_') if line == 0 else cells}\n", colour)
        return text


class ObjectiveView:
    def __init__(self, description: Description) -> None:
        assert description.aim
        self._aim, self._knobs = description.aim, description.knobs
        self._values = collections.deque[float](maxlen=2 * HALF + 1)

    def line(self, row: dict[str, Any]) -> Text:
        aim, value = self._aim, row["objective"]
        reached = "  meets the goal" if aim.meets_goal(value) and not row["broken"] else ""
        broken = f"  breaks {row['broken']}" if row["broken"] else ""
        return Text.assemble(f"{aim.name} {aim.told(value)}", (reached, "green"), (broken, "yellow"))

    def rows(self, result: Result) -> dict[str, str]:
        if (gain := result.gain) is None:
            return {}
        aim, digits = self._aim, max(0, 1 - math.floor(math.log10(gain.error)))
        change = f"{gain.before:.4g} → {aim.told(gain.after)}"
        rows = {"Objective": f"{aim.label}: {change}{'' if aim.goal is None else f'; {_goal(aim.goal, result)}'}"}
        told = f"{gain.after - gain.before:+.{digits}f} ± {gain.error:.{digits}f} {aim.unit}".strip()
        shots = f"{gain.shots} measurement{'s' * (gain.shots > 1)}"
        change = f"{told} (two standard errors), from {shots} at the end"
        return rows if result.state == "untouched" else rows | {"Change": change}

    def note(self, row: dict[str, Any]) -> None:
        self._values += [] if math.isnan(row["objective"]) else [row["objective"]]

    def picture(self, row: dict[str, Any], size: ConsoleDimensions) -> Text:
        aim, knobs, width = self._aim, self._knobs, 2 * HALF + 1
        most = int(np.clip(size.height - SPARE_LINES - 1 - len(aim.bounds), 0, MOST_BARS))
        values = np.array(self._values)
        heights = (values - values.min(initial=np.inf)) / (np.ptp(values) or 1 if len(values) else 1)
        history = "".join(LEVELS[round(height * (len(LEVELS) - 1))] for height in heights)
        lines = [(aim.name, row["objective"], history, "cyan")]
        for bound in aim.bounds:
            margin = float(bound.margin(value := row[f"reading:{bound.channel}"]))
            bar = "█" * round((width - 1) * float(np.clip(1 - margin, 0, 1)))
            colour = "red" if margin < 0 else "yellow" if margin < NEAR else "green"
            lines.append(
                (bound.channel, value, f"{bar:<{width - 1}}│ {str(bound).removeprefix(bound.channel + ' ')}", colour)
            )
        for name, low, high in list(zip(knobs.names, knobs.low, knobs.high, strict=True))[:most]:
            place = round((width - 1) * float(np.clip(((value := row[f"set:{name}"]) - low) / (high - low), 0, 1)))
            lines.append((name, value, f"{'─' * place}●{'─' * (width - 1 - place)}", ""))
        room, text = max(len(line[0]) for line in lines), Text(no_wrap=True)
        for name, value, bar, colour in lines:
            text.append(f"  {name:<{room}} {value:>10.4g}  ").append(f"{bar}\n", colour)
        if (hidden := len(knobs.names) - most) > 0:
            text.append(f"  and {hidden} more knobs", "dim")
        text.rstrip()
        return text


def _round_up(size: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(size))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= size)


def _goal(goal: float, result: Result) -> str:
    return f"the goal of {goal:g} is {'reached' if result.reached else 'NOT reached'}"
