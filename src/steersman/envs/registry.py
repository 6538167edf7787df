"""The built-in tasks by name, and the tasks that users' files describe. Listing them does not import JAX."""

import functools
import os
import pkgutil
import re
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium

from steersman.envs import minatar
from steersman.errors import unknown

if TYPE_CHECKING:
    from steersman.envs.task import Task


class TaskEntry(NamedTuple):
    """Where a task is defined, as "module:attribute", and the preset and step budget that suit it."""

    source: str
    summary: str
    preset: str | None
    steps: int


TASKS: dict[str, TaskEntry] = {
    "awake": TaskEntry(
        "steersman.beam.tasks:AWAKE", "Steer CERN's AWAKE electron line with 10 correctors", "steering", 600
    ),
    "awake-noisy": TaskEntry("steersman.beam.tasks:AWAKE_NOISY", "AWAKE with noisy monitors", "steering", 600),
    "awake-nonlinear": TaskEntry(
        "steersman.beam.tasks:AWAKE_NONLINEAR", "AWAKE with nonlinear correctors", "steering", 600
    ),
    "linac4": TaskEntry(
        "steersman.beam.tasks:LINAC4", "Steer CERN's LINAC4, from its measured response", "steering", 1500
    ),
    "linac4-noisy": TaskEntry("steersman.beam.tasks:LINAC4_NOISY", "LINAC4 with noisy monitors", "steering", 1500),
    "random-line": TaskEntry(
        "steersman.beam.random_line:RANDOM_LINE", "Steer one of a seeded family of made-up lines", "steering", 1000
    ),
    "ares": TaskEntry(
        "steersman.beam.ares:ARES", "Place and focus the beam of DESY's ARES on a screen", "ares", 20_000
    ),
    "fel": TaskEntry("steersman.beam.fel:FEL", "Tune four mirrors for a free-electron laser's intensity", "fel", 2000),
    "fel-drifting": TaskEntry(
        "steersman.beam.fel:DRIFTING_FEL", "The FEL with noise, and an optimum that moves between runs", "fel", 2000
    ),
    "Pendulum-v1": TaskEntry(
        "steersman.envs.pendulum:PENDULUM", "Swing a pendulum up and hold it there", "pendulum", 20_000
    ),
    "CartPole-v1": TaskEntry("steersman.envs.classic:CART_POLE", "Balance a pole on a cart", "cartpole", 200_000),
    "Acrobot-v1": TaskEntry("steersman.envs.classic:ACROBOT", "Swing two links above a bar", "acrobot", 200_000),
    "MountainCar-v0": TaskEntry("steersman.envs.classic:MOUNTAIN_CAR", "Rock a car out of a valley", None, 200_000),
    "catch": TaskEntry("steersman.envs.catch:CATCH", "Catch a falling ball, from 10 × 10 pixels", None, 20_000),
}
FILE_PRESET = "beamline"


def steps_for_file(correctors: int) -> int:
    return max(600, 100 * correctors)


def names_file(name: str) -> bool:
    """Whether `name` stands for a Twiss table or a measured matrix: it ends in a suffix, or there is such a file."""
    if name in TASKS or name in gymnasium.registry:
        return False
    return bool(re.search(r"\.[A-Za-z]\w*$", name)) or os.path.isfile(name)  # noqa: PTH113 (never raises)


def is_task(name: str) -> bool:
    return name in TASKS or names_file(name) or minatar.has_port(name)


def default_task(name: str) -> "Task":
    """The task with its default options. It is not built, so no data has been loaded."""
    if names_file(name):
        return pkgutil.resolve_name("steersman.beam.file_task:FileSteering")(path=name)
    if minatar.has_port(name):
        return pkgutil.resolve_name("steersman.envs.minatar_port:PortedGame")(name=name)
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return pkgutil.resolve_name(TASKS[name].source)


def make(name: Any, /, **options: Any) -> gymnasium.Env:
    """A Gymnasium environment, such as `make("awake", plane="y")`.

    `name` is a built-in task, a beamline's file or lattice, a game of Atari or MinAtar, or a task of DeepMind Control.
    `options` are that environment's own.
    """
    from steersman.envs.atari import is_atari, make_game
    from steersman.envs.dmc import is_control, make_control

    if not isinstance(name, str | os.PathLike):
        return pkgutil.resolve_name("steersman.beam.file_task:make_on")(name, options)
    name = os.fspath(name)
    if is_atari(name):
        return make_game(name, **options)
    if is_control(name):
        return make_control(name, **options)
    if minatar.is_minatar(name) and not minatar.has_port(name):
        return minatar.make_original(name, **options)

    from steersman.envs.task_env import TaskEnv
    from steersman.options import configure

    if options.get("render_mode") is None:  # Gymnasium's way to ask for no rendering
        options.pop("render_mode", None)
    return TaskEnv(configure(default_task(name), options, name).build(), name)


def register_with_gymnasium() -> None:
    """Makes every task available as `gymnasium.make("steersman/NAME")`."""
    for name in TASKS:
        if f"steersman/{name}" not in gymnasium.registry:
            # TaskEnv has its own time limit and checks, and only a bare one can run in the compiled loop.
            gymnasium.register(
                f"steersman/{name}",
                entry_point=functools.partial(make, name),
                order_enforce=False,
                disable_env_checker=True,
            )
