"""What a panel is, and the look that the built-in ones share."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.text import Text
from matplotlib.transforms import offset_copy
from PIL import Image, ImageDraw, ImageFont

from steersman.plots import canvas
from steersman.video.film import Film, Moment


class Panel:
    """One part of a video. What stands still is drawn once, and only the artists that move are drawn on each frame."""

    width: float = 1.0  # against the other columns

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        """Draws on `axes` and sets their limits, which then stay. Returns the artists that `show` will change."""
        raise NotImplementedError

    def show(self, moment: Moment) -> None:
        """Changes those artists. It is called once for each of the film's moments, in order."""
        raise NotImplementedError


class Caption(Text):
    """One line of text that ends at its position. Pillow draws it, which saves a quarter of a frame's time."""

    def draw(self, renderer: Any) -> None:
        if not (text := self.get_text()):
            return
        font = _font(self.get_fontproperties(), round(renderer.points_to_pixels(self.get_fontsize())))
        ascent, descent = font.getmetrics()
        ink = Image.new("L", (math.ceil(font.getlength(text)) + 1, ascent + descent))
        ImageDraw.Draw(ink).text((0, 0), text, 255, font)
        image = Image.new("RGBA", ink.size, to_hex(self.get_color()))
        image.putalpha(ink)
        x, y = self.get_transform().transform(self.get_position())
        renderer.draw_image(renderer.new_gc(), round(x - ink.width), round(y - descent), np.array(image)[::-1])


@functools.lru_cache(16)
def _font(properties: FontProperties, pixels: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(findfont(properties)), pixels, layout_engine=ImageFont.Layout.BASIC)


def caption(axes: Axes) -> Caption:
    """An empty text at the right end of the heading's line."""
    figure: Any = axes.figure
    text = Caption(1, 1, size=10.5, color=canvas.INK)
    text.set_transform(offset_copy(axes.transAxes, figure, y=6, units="points"))
    axes.add_artist(text)
    return text


def side_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    legend = axes.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(labels) // 9),
        frameon=False,
        fontsize=8 if len(labels) <= 9 else 6,
        borderaxespad=0.1,
        columnspacing=0.8,
        handlelength=1.4,
        labelspacing=0.25,
    )
    canvas.as_text(legend)


def limits(values: np.ndarray) -> tuple[float, float]:
    """A range with some room around the finite `values`."""
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    room = 0.06 * (high - low) or 0.5 * abs(high) or 1
    return low - room, high + room


def action_names(film: Film) -> list[str]:
    space, core = film.agent.action_space, film.env.unwrapped
    assert isinstance(space, Discrete)
    if hasattr(core, "get_action_meanings") and len(meanings := core.get_action_meanings()) == space.n:
        return [meaning.lower() for meaning in meanings]
    return [f"action {space.start + number}" for number in range(space.n)]
