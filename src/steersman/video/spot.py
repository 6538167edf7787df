"""The panel for `ares`: the beam on its screen."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from steersman.beam.ares import HALF_SCREEN, Ares
from steersman.envs.task_env import TaskEnv
from steersman.errors import UsageError
from steersman.plots import canvas
from steersman.video.film import Film, Moment
from steersman.video.panel import Panel, caption


class Spot(Panel):
    """The beam as the screen reads it, and its target, each out to two standard deviations."""

    width = 1.9

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        if not has_spot(film):
            raise UsageError("The panel spot is for ares, with no wrapper and observe='all'. Choose another.")
        x, y = HALF_SCREEN / 1000
        canvas.heading(axes, "The screen (mm)")
        axes.set(xlim=(-x, x), ylim=(-y, y), aspect="equal")
        self._beam = Ellipse((0, 0), 0, 0, color=canvas.BLUE, alpha=0.55, label="beam")
        self._target = Ellipse((0, 0), 0, 0, fill=False, color=canvas.ORANGE, lw=1.8, label="target")
        axes.legend(handles=[self._beam, self._target], loc="lower left", ncols=2, frameon=False, fontsize=8)
        self._caption = caption(axes)
        return [axes.add_patch(self._beam), axes.add_patch(self._target), self._caption]

    def show(self, moment: Moment) -> None:
        beam, target = moment.observation[:4], moment.observation[-4:]
        for ellipse, (x, width, y, height) in (self._beam, beam / 1000), (self._target, target / 1000):
            ellipse.set(center=(x, y), width=4 * abs(width), height=4 * abs(height))
        verdict, colour = ("Solved: ", canvas.GREEN) if moment.info.get("is_success") else ("", canvas.BLUE)
        self._caption.set(text=f"{verdict}mean error {np.mean(abs(beam - target)):,.0f} µm", color=colour)


def is_ares(film: Film) -> bool:
    return isinstance(core := film.env.unwrapped, TaskEnv) and isinstance(core.task, Ares)


def has_spot(film: Film) -> bool:
    return isinstance(film.env, TaskEnv) and isinstance(task := film.env.task, Ares) and task.observe == "all"
