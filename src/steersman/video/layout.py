"""Choosing panels, placing them, and drawing the frames."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from matplotlib.backends.backend_agg import FigureCanvasAgg

from steersman.errors import UsageError, import_named, unknown
from steersman.plots import canvas
from steersman.video.beam import Correctors, Orbit, OrbitRMS, has_orbit
from steersman.video.distribution import ReturnDistribution
from steersman.video.film import Film
from steersman.video.lines import CumulativeReward, Observation, QValues, value_question
from steersman.video.panel import Caption, Panel
from steersman.video.screen import Screen, has_screen
from steersman.video.spot import Spot, has_spot, is_ares

Layout = Sequence[Panel | str | Sequence[Panel | str]]  # columns from left to right, each a panel or a stack of them
AREA = 9.6 * 5.4  # square inches, so that a video looks the same at any number of pixels
LONGEST_TITLE = 60
NAMED: dict[str, Callable[[], Panel]] = {
    "screen": Screen,
    "orbit": Orbit,
    "spot": Spot,
    "correctors": Correctors,
    "rms": OrbitRMS,
    "reward": CumulativeReward,
    "values": QValues,
    "distribution": ReturnDistribution,
    "observation": Observation,
}


def columns_of(layout: Layout) -> list[list[Panel]]:
    stacks = layout if isinstance(layout, list | tuple) else []
    columns = [[_panel(each) for each in (stack if isinstance(stack, list | tuple) else [stack])] for stack in stacks]
    if not columns or not all(columns):
        raise UsageError(f'panels must be a list such as ["screen", ["reward", "values"]], but it is {layout!r}.')
    # A panel keeps its artists, and a screen steps the environment.
    panels = [id(Screen if isinstance(panel, Screen) else panel) for column in columns for panel in column]
    if len(set(panels)) < len(panels):
        raise UsageError("The same panel is there twice. Leave one out.")
    return columns


def default_layout(film: Film) -> Layout:
    if has_spot(film):
        return ["spot", ["reward", "correctors"]]
    if is_steering(film) and not is_ares(film):
        return ["orbit", ["rms", "correctors"]]
    charts = ["reward"]
    with contextlib.suppress(UsageError):  # which is how an agent says that it does not learn this
        value_question(film)
        charts.append("values")
        film.agent.return_distribution(film.moments[0].observation)
        charts.append("distribution")
    return ["screen" if has_screen(film.env) else "observation", charts]


def is_steering(film: Film) -> bool:
    return "rms" in film.moments[-1].info and has_orbit(film) and isinstance(film.agent.action_space, Box)


def frames(film: Film, columns: list[list[Panel]], title: str, size: tuple[int, int]) -> Iterator[np.ndarray]:
    """The RGBA pixels for each moment, in an array that the next one overwrites."""
    dpi = (size[0] * size[1] / AREA) ** 0.5
    inches = (size[0] + 0.01) / dpi, (size[1] + 0.01) / dpi  # the pixels are rounded down
    figure = canvas.titled(title, inches, dpi, padding=(0.12, 0.06), longest=LONGEST_TITLE)
    surface = FigureCanvasAgg(figure)
    clock = Caption(1 - 0.12 / inches[0], 1 - 0.2 / inches[1], color=canvas.GREY, size=12)
    figure.add_artist(clock)
    moving: list[Any] = [clock]
    grid = figure.add_gridspec(1, len(columns), width_ratios=[max(p.width for p in column) for column in columns])
    for place, column in enumerate(columns):
        cells = grid[place].subgridspec(len(column), 1)
        for row, panel in enumerate(column):
            if (artists := panel.begin(canvas.styled(figure.add_subplot(cells[row])), film)) is None:
                raise UsageError(f"{type(panel).__name__}.begin must return a list of the artists that move.")
            moving += artists
    for artist in moving:
        artist.set(animated=True, in_layout=False)
    surface.draw()
    background, unit = surface.copy_from_bbox(figure.bbox), "shot" if is_steering(film) else "step"
    for moment in film.moments:
        clock.set_text(f"Episode {moment.episode + 1}, {unit} {moment.step:,}")
        for column in columns:
            for panel in column:
                panel.show(moment)
        surface.restore_region(background)
        for artist in moving:
            figure.draw_artist(artist)
        yield np.asarray(surface.buffer_rgba())


def _panel(given: Any) -> Panel:
    if isinstance(given, str) and ":" in given:
        maker = import_named("panel", given)
        try:
            given = maker() if callable(maker) else maker
        except TypeError as error:
            raise UsageError(f"Cannot make the panel {given} without arguments ({error}). Name an instance.") from None
    elif isinstance(given, str):
        if given not in NAMED:
            raise unknown("panel", given, NAMED)
        given = NAMED[given]()
    if not isinstance(given, Panel):
        raise UsageError(f"{given!r} is not a panel. Give a panel's name, or an instance of steersman.video.Panel.")
    return given
