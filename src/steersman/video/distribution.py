"""The panel of what an agent expects its return to be."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from steersman.plots import canvas
from steersman.video.film import Film, Moment
from steersman.video.panel import Panel, action_names, caption, limits, side_legend

FEWEST_BINS, MOST_BINS = 16, 50
NEGLIGIBLE = 1e-3


class ReturnDistribution(Panel):
    """Bars for the return of the action taken, and outlines for the others. For C51, Rainbow, QR-DQN and IQN."""

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        acted = [moment for moment in film.moments if moment.action is not None]
        answers = [film.agent.return_distribution(moment.observation, moment.state) for moment in acted]
        self._edges, heights = binned(*map(np.array, zip(*answers, strict=True)))
        self._heights = {moment.index: rows for moment, rows in zip(acted, heights, strict=True)}
        assert isinstance(film.agent.action_space, Discrete)
        self._names, self._first_action = action_names(film), int(film.agent.action_space.start)
        alpha = 1 if len(self._names) <= 4 else 0.35  # or the outlines would bury the bars
        styles = map(canvas.line_style, range(len(self._names)))
        self._outlines = [axes.plot([], [], lw=1, alpha=alpha, **style)[0] for style in styles]
        self._bars, self._caption = Polygon([(0, 0)], lw=0, alpha=0.85), caption(axes)
        axes.add_patch(self._bars)
        canvas.heading(axes, "Return distribution")
        # A few certain moments would flatten all the others, so the very tallest bars are cut off.
        axes.set(xlim=self._edges[[0, -1]], ylim=(0, 1.1 * np.quantile(heights.max(axis=(1, 2)), 0.95)))
        axes.set_xlabel("Discounted return", color=canvas.GREY, size=9)
        axes.yaxis.set_major_formatter(lambda chance, _: f"{100 * chance:g}%")
        side_legend(axes, self._outlines, self._names)
        return [*self._outlines, self._bars, self._caption]

    def show(self, moment: Moment) -> None:
        if moment.action is None:  # the episode's last decision stays on view
            return
        heights, taken = self._heights[moment.index], int(moment.action) - self._first_action
        for action, outline in enumerate(self._outlines):
            outline.set(data=(self._edges.repeat(2)[1:-1], heights[action].repeat(2)), visible=action != taken)
        gap = 0.08 if len(self._edges) < 70 else 0  # between narrow bars, gaps would flicker
        x = self._edges[:-1, None] + np.diff(self._edges)[:, None] * [gap, gap, 1 - gap, 1 - gap]
        self._bars.set_xy(np.stack([x, heights[taken][:, None] * [0, 1, 1, 0]], axis=-1).reshape(-1, 2))
        self._bars.set_facecolor(self._outlines[taken].get_color())
        self._caption.set_text(self._names[taken])


def binned(returns: np.ndarray, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of bins, and the chance of each, for distributions along the last axis."""
    grid = returns.reshape(-1, returns.shape[-1])[0]
    spacing = np.diff(grid).mean()
    if (returns == grid).all() and spacing > 0 and np.allclose(np.diff(grid), spacing, rtol=1e-2):
        peaks = chances.reshape(-1, len(grid)).max(axis=0)  # on a fixed grid, each atom that matters gets a bin
        first, last = np.flatnonzero(peaks >= NEGLIGIBLE * peaks.max())[[0, -1]]
        return grid[0] + spacing * (np.arange(first, last + 2) - 0.5), chances[..., first : last + 1]
    count = int(np.clip(len(grid) // 2, FEWEST_BINS, MOST_BINS))
    edges = np.linspace(*limits(np.quantile(returns, [NEGLIGIBLE, 1 - NEGLIGIBLE])), count + 1)
    bins = np.searchsorted(edges[1:-1], returns).reshape(-1, len(grid))  # the outer bins take what lies beyond
    heights = np.zeros((len(bins), count))
    np.add.at(heights, (np.arange(len(bins))[:, None], bins), chances.reshape(bins.shape))
    return edges, heights.reshape(*returns.shape[:-1], count)
