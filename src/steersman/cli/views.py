"""How a shot looks in the terminal: an orbit, or an objective with its knobs and margins."""

import collections
import math
from typing import Any

import numpy as np
from rich.text import Text

from steersman.machine.description import Description
from steersman.machine.shift import Result

HALF = 20  # characters in a bar of full length
MOST_BARS = 24  # of a ring's monitors, the worst are drawn
LEVELS = "▁▂▃▄▅▆▇█"
NEAR = 0.2  # a margin under this is shown as a warning


class OrbitView:
    def __init__(self, description: Description) -> None:
        self._monitors, self._reach = description.readings, 0.0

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

    def picture(self, row: dict[str, Any]) -> Text:
        """On a scale that never shrinks, so that the bars do. Rich's tables would take longer than the agent does."""
        monitors = self._monitors
        offsets = [row[f"observation:{name}"] for name in monitors.names] / monitors.weight
        self._reach = reach = max(self._reach, 2 * monitors.goal, np.nanmax(abs(offsets)))
        room, text = max(map(len, (*monitors.names, "Monitor"))), Text(no_wrap=True)
        text.append(f"  {'Monitor':<{room}} {monitors.unit:>10}  {-reach:<{HALF}.3g}0{reach:>+{HALF}.3g}", "dim")
        for place in sorted(np.argsort(-abs(offsets))[:MOST_BARS]):
            name, offset = monitors.names[place], offsets[place]
            if np.isnan(offset):
                text.append(f"\n  {name:<{room}} {'masked':>10}", "yellow")
                continue
            bar = "█" * round(HALF * abs(offset) / reach)
            text.append(f"\n  {name:<{room}} {offset:>+10.4g}  ")
            bar = f"{bar:>{HALF}}│" if offset < 0 else f"{'':{HALF}}│{bar}"
            text.append(bar, "green" if abs(offset) < monitors.goal else "yellow")
        if (hidden := len(offsets) - MOST_BARS) > 0:
            text.append(f"\n  and {hidden} more, none further off", "dim")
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
        return rows | (
            {"Change": f"{told} (two standard errors), from {shots} at the end"} if result.state == "best" else {}
        )

    def picture(self, row: dict[str, Any]) -> Text:
        aim, knobs, width = self._aim, self._knobs, 2 * HALF + 1
        self._values += [] if math.isnan(row["objective"]) else [row["objective"]]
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
        for name, low, high in list(zip(knobs.names, knobs.low, knobs.high, strict=True))[:MOST_BARS]:
            place = round((width - 1) * float(np.clip(((value := row[f"set:{name}"]) - low) / (high - low), 0, 1)))
            lines.append((name, value, f"{'─' * place}●{'─' * (width - 1 - place)}", ""))
        room, text = max(len(line[0]) for line in lines), Text(no_wrap=True)
        for name, value, bar, colour in lines:
            text.append(f"  {name:<{room}} {value:>10.4g}  ").append(f"{bar}\n", colour)
        if (hidden := len(knobs.names) - MOST_BARS) > 0:
            text.append(f"  and {hidden} more knobs", "dim")
        text.rstrip()
        return text


def _goal(goal: float, result: Result) -> str:
    return f"the goal of {goal:g} is {'reached' if result.reached else 'NOT reached'}"
