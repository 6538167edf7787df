"""Panels of numbers against time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from steersman.envs import spaces
from steersman.errors import UsageError
from steersman.plots import canvas
from steersman.video.film import Film, Moment
from steersman.video.panel import Panel, action_names, caption, limits, side_legend

WINDOW = 500  # steps on view
MOST_DOTTED = 80  # steps that still have room for a marker each


class Lines(Panel):
    """A line for each of the numbers that `measure(moment)` gives, over the last 500 steps. None leaves a gap.

    `title` heads the panel, and `labels` name the lines in a legend.
    """

    def __init__(self, title: str, measure: Callable[[Moment], Any], labels: Sequence[str] = ()) -> None:
        self._title, self._measure, self._labels = title, measure, labels

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        self._values = self._table(film)
        self._steps = np.array([moment.index - moment.episode for moment in film.moments])
        self._starts = np.array([moment.step == 0 for moment in film.moments])
        last = self._steps[-1]
        self._scrolls = last > WINDOW
        style: dict[str, Any] = {"lw": 1.4 if self._values.shape[1] == 1 else 0.9}
        style |= {"marker": "o", "ms": 3.5} if last <= MOST_DOTTED else {}
        self._lines = [axes.plot([], [], **style, **canvas.line_style(n))[0] for n in range(self._values.shape[1])]
        self._caption = caption(axes)
        canvas.heading(axes, self._title)
        axes.set(xlim=(-WINDOW, 0.01 * WINDOW) if self._scrolls else (-0.02 * last, 1.02 * last))
        axes.set(ylim=limits(self._values))
        axes.set_xlabel("Steps from now" if self._scrolls else "Steps", color=canvas.GREY, size=9)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        if self._labels:
            side_legend(axes, self._lines, self._labels)
        return [*self._lines, self._caption]

    def show(self, moment: Moment) -> None:
        now = self._steps[moment.index]
        shown = slice(np.searchsorted(self._steps, now - WINDOW), moment.index + 1)
        gaps = np.flatnonzero(self._starts[shown])  # no line joins one episode to the next
        steps = np.insert(self._steps[shown] - now * self._scrolls, gaps, 0)
        for line, values in zip(self._lines, np.insert(self._values[shown], gaps, np.nan, axis=0).T, strict=True):
            line.set_data(steps, values)
        if len(self._lines) == 1 and np.isfinite(value := self._values[moment.index, 0]):
            self._caption.set_text(f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}")

    def _table(self, film: Film) -> np.ndarray:
        measured = {moment.index: row for moment in film.moments if (row := self._measure(moment)) is not None}
        try:
            rows = np.array([np.ravel(row) for row in measured.values()], float).reshape(len(measured), -1)
        except (TypeError, ValueError):
            raise UsageError(f"The measure of {self._title!r} must give numbers, and as many each time.") from None
        if self._labels and len(self._labels) != rows.shape[1]:
            raise UsageError(f"{self._title!r} has {rows.shape[1]} lines, but {len(self._labels)} labels.")
        table = np.full((len(film.moments), rows.shape[1]), np.nan)
        table[list(measured)] = rows
        return table


class CumulativeReward(Lines):
    """The sum of the episode's rewards so far."""

    def __init__(self) -> None:
        super().__init__("Cumulative reward", lambda moment: moment.total)


class Observation(Lines):
    def __init__(self) -> None:
        super().__init__("Observation", lambda moment: spaces.to_frame(self._space, moment.observation))

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        self._space = film.agent.observation_space
        if spaces.is_image(self._space):
            raise UsageError("The observations are images, which are too many numbers for lines. Choose screen.")
        return super().begin(axes, film)


class QValues(Lines):
    """The Q-value of each discrete action, or of the continuous one that is taken. V(s) if the agent learns no Q."""

    def __init__(self) -> None:
        super().__init__("Q-values", lambda moment: None if moment.action is None else self._ask(moment))

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        self._title, self._ask, self._labels = value_question(film)
        return super().begin(axes, film)


def value_question(film: Film) -> tuple[str, Callable[[Moment], np.ndarray], Sequence[str]]:
    """The title, measure and labels of the values that the agent has. Raises `UsageError` if it has none."""
    agent, first = film.agent, film.moments[0]
    try:
        if isinstance(agent.action_space, Discrete):
            agent.q_value(first.observation)
            return "Q-values", lambda now: agent.q_value(now.observation, state=now.state), action_names(film)
        agent.q_value(first.observation, first.action)
        return "Q-value of the action", lambda now: agent.q_value(now.observation, now.action, now.state), ()
    except UsageError:
        agent.value(first.observation)
        return "State value", lambda now: agent.value(now.observation, now.state), ()
