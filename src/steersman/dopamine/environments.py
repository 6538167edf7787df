"""Dopamine's factories of environments."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium

from steersman.dopamine.catalog import WHY_UNUSED
from steersman.dopamine.config import Arguments
from steersman.dopamine.env_adapter import Environment
from steersman.dopamine.ppo_preprocessing import Parts
from steersman.envs.atari import LONGEST_GAME, is_atari
from steersman.envs.dmc import PREFIX, is_control
from steersman.envs.source import Source
from steersman.errors import UsageError

MAX_FRAMES = 100_000  # of a game, as Dopamine 4.1 asks of the emulator


def create_atari_environment(
    game_name: str | None = None,
    sticky_actions: bool | None = None,
    use_legacy_gym: bool | None = None,
    use_ppo_preprocessing: bool | None = None,
    continuous_action_threshold: float | None = None,
) -> Environment:
    """The game `game_name`, such as "Pong", as grey images of 84 × 84. What is None comes from the gin files.

    With `sticky_actions`, the default, the console now and then repeats the last action in place of the new one. A
    `continuous_action_threshold` makes actions continuous: it is the push, from 0 to below 1, that closes a contact.
    """
    given = Arguments.unless_none("create_atari_environment", **locals())
    if game_name is None and not given.binding("game_name"):
        raise UsageError(
            "No environment is chosen. Bind create_atari_environment.game_name, or bind the create_environment_fn of "
            "the runner in use: Runner if it evaluates, and TrainRunner with the schedule 'continuous_train'."
        )
    options = {"sticky_actions": given["sticky_actions"], "ppo": given["use_ppo_preprocessing"]}
    if not options["ppo"]:
        preprocessing = Arguments("AtariPreprocessing")
        options |= {name: preprocessing[name] for name in ("frame_skip", "terminal_on_life_loss", "screen_size")}
    if (threshold := given["continuous_action_threshold"]) is not None:
        options |= {"continuous": True, "threshold": threshold}
    name = given["game_name"] if is_atari(given["game_name"]) else f"ALE/{given['game_name']}-v5"
    made = _make(given, "game_name", name, options, LONGEST_GAME)
    made.max_frames = MAX_FRAMES
    return made


def create_gym_environment(
    environment_name: str | None = None,
    version: str | None = None,
    use_legacy_gym: bool | None = None,
    use_ppo_preprocessing: bool | None = None,
) -> Environment:
    """Gymnasium's `environment_name` in a `version` such as "v1", without its time limit.

    A retired version becomes the newest, with a warning. What is None comes from the gin files.
    """
    given = Arguments.unless_none("create_gym_environment", **locals())
    if given["environment_name"] == "DM-HalfCheetah":
        return _in_place_of_gyms(given)
    name = _current(given)
    limit = spec.max_episode_steps if (spec := gymnasium.registry.get(name)) else None
    return _make(given, "environment_name", name, {}, limit)


def create_deepmind_control_environment(
    domain_name: str | None = None, task_name: str | None = None, use_image_observations: bool | None = None
) -> Environment:
    """The task `task_name` of the suite's `domain_name`, such as "run" of "cheetah".

    It gives its flat state, or with `use_image_observations` images of 84 × 84. What is None comes from the gin files.
    """
    given = Arguments.unless_none("create_deepmind_control_environment", **locals())
    options = {"pixels": given["use_image_observations"]}
    options |= {"action_repeat": Arguments("DeepmindControlPreprocessing")["action_repeat"]}
    return _make(given, "task_name", f"{PREFIX}{given['domain_name']}-{given['task_name']}", options)


FACTORIES = {
    factory.__name__: factory
    for factory in (create_atari_environment, create_gym_environment, create_deepmind_control_environment)
}


@contextlib.contextmanager
def older_versions_allowed() -> Iterator[None]:
    """Gymnasium's advice to upgrade is of no use to one who repeats an experiment."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")
        yield


def _make(given: Arguments, key: str, name: str, options: dict[str, Any], time_limit: int | None = None) -> Environment:
    """Without its own limit, for the runner applies `time_limit`. `key` is the parameter that chose the `name`."""
    if given.in_python("use_legacy_gym"):
        warnings.warn(f"use_legacy_gym has no effect: {WHY_UNUSED['use_legacy_gym']}.", stacklevel=3)
    endless = {"max_episode_steps": None if is_atari(name) or is_control(name) else -1}  # as each spells it
    try:
        with older_versions_allowed():
            made = Environment(Source.named(name, options | endless, host=True).env, time_limit)
    except UsageError as error:
        raise given.error(key, error) from None
    made.description = {"name": name, "options": options}
    if given.get("use_ppo_preprocessing"):
        made.preprocess(Parts())
    return made


def _in_place_of_gyms(gym: Arguments) -> Environment:
    """sac_pixels.gin asks Gym for a task that it never had, and names none of the suite."""
    suite = Arguments("create_deepmind_control_environment")
    gym.settle("version", "v2")
    if suite.is_set("domain_name") or suite.is_set("task_name"):
        return create_deepmind_control_environment()
    notice = (
        f"DM-HalfCheetah is no task, so cheetah run stands in. Bind {suite.name}.domain_name and task_name for another."
    )
    warnings.warn(str(gym.error("environment_name", notice)), stacklevel=3)
    return create_deepmind_control_environment("cheetah", "run")


def _current(given: Arguments) -> str:
    """The name that was asked for, or its newest version if Gymnasium has retired that one."""
    stem, version = given["environment_name"], given["version"]
    # A retired version is gone, or has a function that raises in its place.
    working = {
        spec.version
        for spec in gymnasium.registry.values()
        if spec.id == f"{stem}-v{spec.version}" and getattr(spec.entry_point, "__module__", "") != "gymnasium.envs"
    }
    number = int(version[1:]) if version[:1] == "v" and version[1:].isdecimal() else None
    if number is None or not working or number in working or number > (newest := max(working)):  # type: ignore[type-var,operator]
        return f"{stem}-{version}"
    notice = f"Gymnasium has retired {stem}-{version}, so {stem}-v{newest} stands in. Its scores may differ."
    warnings.warn(str(given.error("version", notice)), stacklevel=3)
    return f"{stem}-v{newest}"
