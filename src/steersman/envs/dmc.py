"""The tasks of the DeepMind Control Suite (Tassa et al. 2018). Needs the extra `dmc`; does not import JAX."""

import ctypes.util
import dataclasses
import os
import sys
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.utils import EzPickle
from pydantic import Field

from steersman.errors import UsageError, check_no_options, import_extra, unknown
from steersman.options import Count, Whole, checked, configure, option

PREFIX = "dmc/"
PIXELS = {"pixels": True}
FILM_SIDE = 480  # the most that every task's buffer holds


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    pixels: bool = option(False, "observe a camera's picture, in place of the state")
    screen_size: Annotated[Count, Field(ge=4, le=FILM_SIDE)] = option(84, "the side of that picture", only_if=PIXELS)
    camera: Whole = option(0, "the number of the camera, for pictures and videos")
    shadows: bool = option(True, "draw shadows and reflections, which are slow without a GPU", only_if=PIXELS)
    action_repeat: Annotated[Count, Field(le=1000)] = option(1, "the task's steps for which each action is held")
    max_episode_steps: Whole = option(0, "steps after which an episode is truncated, if before the task's own limit")


class ControlEnv(gymnasium.Env, EzPickle):
    """An episode's seed and actions decide all of it. A step's reward is the sum over its repeats."""

    metadata = {"replayable": True, "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, name: str, preprocessing: Preprocessing, render_mode: str | None = None) -> None:
        EzPickle.__init__(self, name, preprocessing, render_mode)
        suite = _suite()
        tasks = {f"{PREFIX}{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        if name not in tasks:
            raise unknown("DeepMind Control task", name, tasks)
        self.name, self.preprocessing = name, preprocessing
        self.render_mode = checked("render_mode", render_mode, Literal["rgb_array"] | None)
        self._env = suite.load(*tasks[name], task_kwargs={"random": 0}, environment_kwargs={"flat_observation": True})
        if preprocessing.camera >= (cameras := self._env.physics.model.ncam):
            raise UsageError(f"{name} has {cameras} cameras. Set camera below that.")
        seconds = self._env.control_timestep() * preprocessing.action_repeat
        self.metadata = {**self.metadata, "render_fps": max(round(1 / seconds), 1)}
        limits = self._env.action_spec()
        low, high = (np.full(limits.shape, bound, np.float32) for bound in (limits.minimum, limits.maximum))
        self.action_space = Box(low, high)
        if preprocessing.pixels:
            self.observation_space = Box(0, 255, self._picture(preprocessing.screen_size).shape, np.uint8)
        else:
            self.observation_space = Box(-np.inf, np.inf, self._env.observation_spec()["observations"].shape)
        self._steps: int | None = None  # of the episode under way

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        check_no_options(self.name, options)
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        self._steps = 0
        return self._observation(self._env.reset()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._steps is None:  # the suite would begin an episode by itself
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        reward = 0.0
        for _ in range(self.preprocessing.action_repeat):
            outcome = self._env.step(action)
            reward += outcome.reward
            if outcome.last():
                break
        self._steps += 1
        terminated = bool(outcome.last() and outcome.discount < 1)
        if ended := outcome.last() or self._steps == self.preprocessing.max_episode_steps:
            self._steps = None
        return self._observation(outcome), float(reward), terminated, ended and not terminated, {}

    def render(self) -> Any:
        return self._picture(FILM_SIDE)

    def close(self) -> None:
        self._env.physics.free()

    def _observation(self, outcome: Any) -> np.ndarray:
        if self.preprocessing.pixels:
            return self._picture(self.preprocessing.screen_size)
        return outcome.observation["observations"].astype(np.float32)

    def _picture(self, side: int) -> np.ndarray:
        flags = None if self.preprocessing.shadows else {"shadow": False, "reflection": False}
        try:
            return np.array(
                self._env.physics.render(side, side, self.preprocessing.camera, render_flag_overrides=flags)
            )
        except (RuntimeError, import_extra("mujoco", "dmc").FatalError) as error:
            raise _cannot_draw(error) from error


def make_control(name: str, /, render_mode: str | None = None, **options: Any) -> ControlEnv:
    """A task such as "dmc/cheetah-run"."""
    if options.get("max_episode_steps", 0) is None:
        del options["max_episode_steps"]
    return ControlEnv(name, configure(Preprocessing(), options, name), render_mode)


def is_control(name: str) -> bool:
    return name.startswith(PREFIX)


def _suite() -> Any:
    """dm_control settles how to draw as it is imported, and would choose a window even where there is no screen."""
    if sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ["MUJOCO_GL"] = "osmesa" if ctypes.util.find_library("OSMesa") else "off"
    os.environ.setdefault("DISABLE_RENDER_THREAD_OFFLOADING", "1")  # OSMesa's thread would end in a traceback at exit
    try:
        return import_extra("dm_control.suite", "dmc")
    except (AttributeError, ImportError, RuntimeError) as error:  # PyOpenGL raises the first for a missing library
        raise _cannot_draw(error) from error


def _cannot_draw(error: Exception) -> UsageError:
    return UsageError(
        f"MuJoCo cannot draw with MUJOCO_GL={os.environ.get('MUJOCO_GL', '')!r}: {str(error).rstrip('.')}. Without a "
        "screen, install Debian's libosmesa6 and set MUJOCO_GL=osmesa, or libegl1 and set MUJOCO_GL=egl."
    )
