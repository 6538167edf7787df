"""The orbit before and after correction."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steersman.plots import canvas

MOST_ORBITS = 100
MOST_NAMES, LONGEST_NAME = 32, 20


def plot_orbit(
    path: Path | str,
    before: np.ndarray,
    after: np.ndarray,
    threshold: float,
    unit: str,
    monitors: Sequence[str],
    title: str,
) -> None:
    """Writes the picture of `orbit_figure` to `path`."""
    canvas.save(orbit_figure(before, after, threshold, unit, monitors, title), path)


def orbit_figure(
    before: np.ndarray, after: np.ndarray, threshold: float, unit: str, monitors: Sequence[str], title: str
) -> Figure:
    """The first and last readings of some episodes (episodes down, monitors across), both on one scale."""
    figure, (upper, lower) = canvas.panels(title, 2)
    lower.sharey(upper)
    for axes, name, readings, colour in (upper, "Before", before, canvas.ORANGE), (lower, "After", after, canvas.BLUE):
        orbits = np.asarray(readings, float)
        rms = np.sqrt(np.mean(orbits**2, axis=1))
        canvas.heading(
            axes,
            f"{name} correction: mean RMS {rms.mean():.3g}, "
            f"{np.sum(rms < threshold):,} of {len(rms):,} orbits under the threshold",
        )
        label = f"± threshold on the RMS ({threshold:g})"
        band = axes.axhspan(-threshold, threshold, color=canvas.GREEN, alpha=0.16, lw=0, label=label)
        alpha = float(np.clip(2.5 / np.sqrt(len(orbits)), 0.25, 1))
        axes.plot(orbits[:MOST_ORBITS].T, "o-", color=colour, lw=1, ms=3.5, mew=0, alpha=alpha)
        axes.set_ylabel(f"Offset ({unit})" if unit else "Offset", color=canvas.INK, parse_math=False)
    reach = max(map(abs, upper.get_ylim()))
    upper.set_ylim(-reach, reach)
    name_monitors(lower, monitors, room=70)
    lower.set_xlabel("Monitor", color=canvas.INK)
    canvas.legend(figure, [band])
    return figure


def name_monitors(axes: Axes, monitors: Sequence[str], room: int, most: int = MOST_NAMES) -> None:
    """Labels the x axis, at a slant if the names have more letters than there is `room` for."""
    named, names = ticks(monitors, most)
    slanted = sum(map(len, names)) > room
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(named, names, parse_math=False, **slant)


def ticks(devices: Sequence[str], most: int = MOST_NAMES) -> tuple[range, list[str]]:
    """The places to label, and the names there without the words that all of them begin or end with."""
    words = [re.split(r"(?<=[._:])|(?=[-/])", name) for name in devices]
    spare = min(map(len, words)) - 1 if len(devices) > 1 else 0
    head = next((at for at in range(spare) if len({each[at] for each in words}) > 1), spare)
    tail = next((at for at in range(spare - head) if len({each[~at] for each in words}) > 1), spare - head)
    named = range(0, len(devices), -(-len(devices) // most))
    names = ("".join(words[at][head : len(words[at]) - tail]).rstrip("._:") for at in named)
    return named, [canvas.cut(name, LONGEST_NAME) for name in names]
