"""The panel that shows the environment's own picture."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from PIL import Image

from steersman.envs import spaces
from steersman.envs.batch import step
from steersman.envs.registry import TASKS
from steersman.envs.task_env import TaskEnv
from steersman.errors import UsageError, import_extra
from steersman.video.film import Film, Moment
from steersman.video.panel import Panel


class Screen(Panel):
    """What the environment renders. A built-in task is drawn by its namesake in Gymnasium, or else by its pixels."""

    width = 0.8

    def begin(self, axes: Axes, film: Film) -> Sequence[Artist]:
        if not has_screen(film.env):
            raise UsageError(
                "This environment has no screen: it neither renders to rgb_array nor shows images. Choose other panels."
            )
        self._film, self._picture = film, Picture()
        self._render = _renderer(film.env)
        axes.set_axis_off()
        return [axes.add_artist(self._picture)]

    def show(self, moment: Moment) -> None:
        # Thousands of screens would fill the memory, so the episodes are played again as they are drawn.
        film = self._film
        if moment.step == 0:
            film.env.reset(seed=film.seed + moment.episode)
        else:
            step(np.array(film.moments[moment.index - 1].action)[()], film.env)
        self._picture.pixels = np.asarray(self._render(moment), np.uint8)


class Picture(Artist):
    """Pixels that fill their axes without distortion. `imshow` takes several times as long to draw them."""

    pixels: np.ndarray | None = None

    def draw(self, renderer: Any) -> None:
        if self.pixels is None or self.axes is None:
            return
        room, (height, width) = self.axes.bbox, self.pixels.shape[:2]
        scale = min(room.width / width, room.height / height)
        scale = int(scale) if int(scale) > 0.88 * scale else scale  # whole pixels are sharper, and quicker
        size = max(int(scale * width), 1), max(int(scale * height), 1)
        method = Image.Resampling.NEAREST if scale == 1 or scale >= 2 else Image.Resampling.BILINEAR
        image = np.array(Image.fromarray(self.pixels[::-1]).resize(size, method).convert("RGBA"))
        corner = round(room.x0 + (room.width - size[0]) / 2), round(room.y0 + (room.height - size[1]) / 2)
        renderer.draw_image(renderer.new_gc(), *corner, image)


def has_screen(env: gymnasium.Env) -> bool:
    shows = spaces.is_image(env.observation_space) or spaces.is_grid(env.observation_space)
    return shows or env.render_mode == "rgb_array" or _namesake(env) is not None


def natural_rate(env: gymnasium.Env) -> float | None:
    """The frames a second at which the environment runs in real time, if it says."""
    namesake = _namesake(env)
    return (namesake or env).metadata.get("render_fps")


def _namesake(env: gymnasium.Env) -> Any:
    core = env.unwrapped
    if isinstance(core, TaskEnv) and core.name in TASKS and core.name in gymnasium.registry:
        return gymnasium.make(core.name, render_mode="rgb_array").unwrapped
    return None


def _renderer(env: gymnasium.Env) -> Callable[[Moment], Any]:
    if env.render_mode == "rgb_array":
        return lambda _: _rendered(env)
    if namesake := _namesake(env):
        namesake.reset(seed=0)
        return functools.partial(_posed, namesake, env.unwrapped)
    return _board if spaces.is_grid(env.observation_space) else functools.partial(_pixels, env.observation_space)


def _posed(namesake: Any, core: Any, moment: Moment) -> Any:
    namesake.state = np.array(core.state, float)  # the tasks keep Gymnasium's state, in its order
    namesake.last_u = None if moment.action is None else float(moment.action.flat[0])  # Pendulum's arrow of torque
    return _rendered(namesake)


def _pixels(space: gymnasium.Space, moment: Moment) -> np.ndarray:
    frame = np.atleast_3d(spaces.to_frame(space, moment.observation))
    return frame if frame.shape[-1] == 3 else frame[..., -1]


def _board(moment: Moment) -> np.ndarray:
    """Each cell in the colour of the last channel that is on there."""
    cells = np.atleast_3d(moment.observation)
    cells = np.moveaxis(cells, 0, -1) if spaces.has_channels_first(np.shape(moment.observation)) else cells
    top = (cells * np.arange(1, cells.shape[-1] + 1)).max(axis=-1).astype(int)
    return colormaps["tab10"]((top - 1) % 10, bytes=True)[..., :3] * (top > 0)[..., None]


def _rendered(env: gymnasium.Env) -> Any:
    try:
        pixels: Any = env.render()
    except Exception as error:  # each renderer fails in a way of its own
        if isinstance(error, gymnasium.error.DependencyNotInstalled):
            import_extra("pygame", "video")
        raise UsageError(
            f"The environment cannot render ({error!r}). Choose panels other than screen. "
            "Without a display, MuJoCo needs MUJOCO_GL=egl or MUJOCO_GL=osmesa, and that library."
        ) from error
    if np.ndim(pixels) != 3:
        raise UsageError("The environment's render gives no RGB array. Make it with render_mode='rgb_array'.")
    return pixels
