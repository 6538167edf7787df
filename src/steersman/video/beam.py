"""Panels for steering: the orbit, what the correctors did, and how the RMS fell."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from steersman.beam.steering import LOSS_LIMIT, Steering
from steersman.envs.task_env import TaskEnv
from steersman.errors import UsageError
from steersman.plots import canvas
from steersman.plots.orbit import name_monitors
from steersman.video.film import Film, Moment
from steersman.video.panel import Panel, caption


class Orbit(Panel):
    """Each monitor's reading, over the orbits of the episode's earlier shots.

    A built-in task brings its own threshold, unit and names of the `monitors`. Give them for another environment whose
    observation is the orbit.
    """

    width = 1.9

    def __init__(self, threshold: float | None = None, unit: str | None = None, monitors: Sequence[str] = ()) -> None:
        self._threshold, self._unit, self._monitors = threshold, unit, monitors

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        self._orbits, task = orbits(film), steering_task(film)
        count = self._orbits.shape[1]
        threshold, self._in_unit = _scale(film, self._threshold, self._unit)
        monitors = list(self._monitors) or (task.monitors if task else [str(n + 1) for n in range(count)])
        if len(monitors) != count:
            raise UsageError(f"The orbit has {count} readings, but {len(monitors)} monitors are named.")
        reach = 1.2 * max(abs(self._orbits).max(), threshold or 0) or 1
        canvas.heading(axes, {"x": "Horizontal orbit", "y": "Vertical orbit"}.get(task.plane if task else "", "Orbit"))
        axes.set(xlim=(-0.5, count - 0.5), ylim=(-reach, reach))
        axes.set_ylabel(f"Offset from the reference{_bracketed(self._in_unit)}", color=canvas.INK, parse_math=False)
        axes.set_xlabel("Monitor", color=canvas.GREY, size=9)
        name_monitors(axes, monitors, room=45)
        axes.axhline(0, color=canvas.GREY, lw=0.8)

        (self._start,) = axes.plot([], [], "o--", color=canvas.ORANGE, lw=1.2, ms=4, label="start")
        self._earlier, self._stems = LineCollection([], linewidths=1.1), LineCollection([], linewidths=5, alpha=0.22)
        (self._now,) = axes.plot([], [], "o-", color=canvas.BLUE, lw=2.2, ms=8, mec="white", mew=1.2, label="now")
        handles: list[Artist] = [self._now, Line2D([], [], color=canvas.GREY, lw=1, label="earlier"), self._start]
        if threshold:
            label = f"± RMS threshold ({threshold:g})"
            handles.append(axes.axhspan(-threshold, threshold, color=canvas.GREEN, alpha=0.16, lw=0, label=label))
        if task and (aperture := LOSS_LIMIT * task.goal) < reach:
            axes.axhline(-aperture, color=canvas.RED, lw=1, ls=":")
            handles.append(axes.axhline(aperture, color=canvas.RED, lw=1, ls=":", label="beam loss"))
        legend = axes.legend(handles=handles, loc="lower left", ncols=5, frameon=False, fontsize=8, columnspacing=0.9)
        legend.set_in_layout(False)
        self._caption = caption(axes)
        self._caption.set(weight="bold")
        collections = [axes.add_collection(each) for each in (self._stems, self._earlier)]
        return [*collections, self._start, self._now, self._caption]

    def show(self, moment: Moment) -> None:
        episode = self._orbits[moment.index - moment.step : moment.index + 1]
        places, now, between = np.arange(episode.shape[1]), episode[-1], episode[1:-1]
        self._start.set_data(places, episode[0])
        self._earlier.set_segments([np.column_stack([places, orbit]) for orbit in between])
        self._earlier.set_color([to_rgba(canvas.GREY, 0.7 * 0.75**age) for age in reversed(range(len(between)))])
        verdict, colour = _verdict(moment)
        self._stems.set(segments=[[(place, 0), (place, now[place])] for place in places], color=colour)
        self._now.set(data=(places, now), color=colour)
        self._caption.set(text=f"{verdict}RMS {_rms(now):#.3g} {self._in_unit}".strip(), color=colour)


class Correctors(Panel):
    """How far each corrector has been trimmed since the episode began, in the units of the action or the setting."""

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        space, task = film.agent.action_space, steering_task(film)
        if not isinstance(space, Box):
            raise UsageError(f"The panel of correctors needs continuous actions, but these are {space}.")
        self._changes = np.zeros((len(film.moments), int(np.prod(space.shape))))
        for before, moment in zip(film.moments, film.moments[1:], strict=False):
            if before.action is not None:
                self._changes[moment.index] = self._changes[before.index] + before.action.ravel()
        self._changes *= float(task.trim) if task else 1
        count, reach = self._changes.shape[1], 1.1 * abs(self._changes).max() or 1
        self._bars = axes.bar(np.arange(1, count + 1), 0, width=0.65, color=canvas.BLUE)
        canvas.heading(axes, "Change of the settings")
        axes.axhline(0, color=canvas.GREY, lw=0.8)
        axes.set(xlim=(0.4, count + 0.6), ylim=(-reach, reach))
        axes.set_xlabel("Corrector", color=canvas.GREY, size=9)
        axes.xaxis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        return list(self._bars)

    def show(self, moment: Moment) -> None:
        for bar, change in zip(self._bars, self._changes[moment.index], strict=True):
            bar.set_height(change)


class OrbitRMS(Panel):
    """The orbit's RMS after each shot, over that of the episodes before. The arguments are as for `Orbit`."""

    def __init__(self, threshold: float | None = None, unit: str | None = None) -> None:
        self._threshold, self._unit = threshold, unit

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        self._rms, (threshold, unit) = _rms(orbits(film)), _scale(film, self._threshold, self._unit)
        self._finished: list[np.ndarray] = []
        self._earlier = LineCollection([], linewidths=1, color=canvas.GREY, alpha=0.4)
        (self._now,) = axes.plot([], [], "o-", lw=1.8, ms=6, mec="white", mew=1)
        canvas.heading(axes, f"RMS{_bracketed(unit)}")
        if threshold:
            axes.axhspan(0, threshold, color=canvas.GREEN, alpha=0.16, lw=0)
        longest = max(moment.step for moment in film.moments)
        axes.set(xlim=(-0.05 * longest, 1.05 * longest), ylim=(0, 1.1 * max(self._rms.max(), threshold or 0) or 1))
        axes.set_xlabel("Shot", color=canvas.GREY, size=9)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        return [axes.add_collection(self._earlier), self._now]

    def show(self, moment: Moment) -> None:
        course = np.column_stack([np.arange(moment.step + 1), self._rms[moment.index - moment.step : moment.index + 1]])
        self._earlier.set_segments(self._finished)
        self._now.set(data=course.T, color=_verdict(moment)[1])
        if moment.action is None:
            self._finished.append(course)


def steering_task(film: Film) -> Steering | None:
    """Not that of a wrapped environment, whose readings may be in other units."""
    return film.env.task if isinstance(film.env, TaskEnv) and isinstance(film.env.task, Steering) else None


def has_orbit(film: Film) -> bool:
    return isinstance(space := film.agent.observation_space, Box) and len(space.shape) == 1


def orbits(film: Film) -> np.ndarray:
    if not has_orbit(film):
        raise UsageError(
            f"An orbit is one vector of readings, but the observations are {film.agent.observation_space}."
        )
    return np.array([moment.observation for moment in film.moments], float)


def _scale(film: Film, threshold: float | None, unit: str | None) -> tuple[float | None, str]:
    if task := steering_task(film):
        return float(task.goal) if threshold is None else threshold, task.unit if unit is None else unit
    return threshold, unit or ""


def _verdict(moment: Moment) -> tuple[str, str]:
    if moment.info.get("beam_lost"):
        return "Beam lost: ", canvas.RED
    if moment.info.get("is_success"):
        return "Solved: ", canvas.GREEN
    return "Out of shots: " if moment.action is None else "", canvas.BLUE


def _rms(orbit: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(orbit**2, axis=-1))


def _bracketed(unit: str) -> str:
    return f" ({unit})" if unit else ""
