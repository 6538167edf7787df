"""Gymnasium's environments behind Dopamine's interface, and the factories that make them."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence

from steersman.dopamine.config import Arguments
from steersman.envs.atari import AtariEnv, is_atari
from steersman.envs.copies import replay
from steersman.envs.dmc import PREFIX
from steersman.envs.source import Source, is_replayable
from steersman.errors import UsageError

LIMIT = 10.0  # on what PPO's preprocessing has scaled
PPO_FRAMES = 4
RAW_REWARD = "steersman.raw_reward"  # in `info`, for the log
ATARI_STEPS = 27_000


class Environment:
    """`reset()` gives an observation, and `step` gives (observation, reward, terminal, info).

    A lost life may be `terminal` before the game is over. A time limit sets `game_over` alone.
    """

    def __init__(self, environment: gymnasium.Env, time_limit: int | None = None) -> None:
        self.environment = self.raw = environment  # with and without wrappers
        self.time_limit = time_limit  # which the runner applies: its own cap, or else the one that was taken off
        self.description: dict[str, Any] = {}  # its name and options, if a factory of ours made it
        self.by_name = False  # whether those say all that there is to say
        self.game_over = False
        self.preprocessed: gymnasium.Env | None = None  # `raw` under PPO's preprocessing, if that was asked for
        self._seed, self._actions = 0, list[Any]()  # of the episode under way
        self._next_seed, self._observation = 0, None

    @property
    def observation_space(self) -> gymnasium.Space:
        return self.environment.observation_space

    @property
    def action_space(self) -> gymnasium.Space:
        return self.raw.action_space

    @property
    def remade(self) -> dict[str, Any]:
        """The name and the options with which `steersman.Agent` would meet the same episodes, if there are any."""
        if not self.by_name or self.environment is not self.raw:
            return {}
        limit = {"max_episode_steps": self.time_limit} if self.time_limit else {}
        return {"name": self.description["name"], "options": {**self.description["options"], **limit}}

    def seed(self, seed: int) -> None:
        """Decides the episodes from the next one on."""
        self._next_seed = seed

    def reset(self) -> Any:
        self._seed, self._next_seed, self._actions = self._next_seed, (self._next_seed + 1) % 2**32, []
        self._observation, self.game_over = self.environment.reset(seed=self._seed)[0], False
        return self._observation

    def step(self, action: Any) -> tuple[Any, float, bool, dict[str, Any]]:
        action = np.array(action)[()] if isinstance(action, jax.Array) else action  # which some environments refuse
        self._actions.append(copy.deepcopy(action))
        self._observation, reward, terminated, truncated, info = self.environment.step(action)
        self.game_over = bool(terminated or truncated)
        return self._observation, float(reward), bool(terminated or info.get("life_lost")), info

    def close(self) -> None:
        self.environment.close()

    def to_state_dict(self) -> dict[str, Any]:
        """What outlasts an episode: the running statistics of PPO's preprocessing."""
        moments = [dict(vars(part)) for part in self._moments()]
        return {"moments": moments, "return": moments and self.environment.get_wrapper_attr("discounted_reward")}

    def from_state_dict(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self._moments(), state["moments"], strict=True):
            vars(part).update(saved)
        if state["moments"]:
            self.environment.set_wrapper_attr("discounted_reward", state["return"])

    def history(self) -> dict[str, Any]:
        """The episode under way, as `replay` takes it."""
        return {"seed": self._seed, "actions": self._actions, "observation": self._observation}

    def replay(self, seed: int, actions: list[Any], observation: Any) -> bool:
        """Plays an episode again, if this is a simulator, and tells whether it arrives at `observation`."""
        if not is_replayable(self.raw):
            return False
        self._seed, self._actions, self._observation = seed, actions, observation
        reached = replay(seed, copy.deepcopy(actions), self.environment)
        # Scaled observations cannot agree, since their statistics are those of another time.
        return reached is not None and bool(self._moments() or data_equivalence(reached, observation, exact=True))

    def _moments(self) -> list[Any]:
        scaled = self.preprocessed is not None and not isinstance(self.raw, AtariEnv)
        return [self.environment.get_wrapper_attr(name) for name in ("obs_rms", "return_rms")] if scaled else []


def create_atari_environment(
    game_name: str | None = None,
    sticky_actions: bool | None = None,
    use_legacy_gym: bool | None = None,
    use_ppo_preprocessing: bool | None = None,
    continuous_action_threshold: float | None = None,
) -> Environment:
    """A game such as "Pong", as grey images of 84 × 84. What is left at None comes from the gin files."""
    given, preprocessing = (
        Arguments.unless_none("create_atari_environment", **locals()),
        Arguments("AtariPreprocessing"),
    )
    if game_name is None and not given.binding("game_name"):
        raise UsageError(
            "No environment is chosen. Bind create_atari_environment.game_name, or bind the create_environment_fn of "
            "the runner in use: Runner if it evaluates, and TrainRunner with the schedule 'continuous_train'."
        )
    options = {"sticky_actions": given["sticky_actions"], "ppo": given["use_ppo_preprocessing"]}
    if not options["ppo"]:
        options |= {name: preprocessing[name] for name in ("frame_skip", "terminal_on_life_loss", "screen_size")}
    if (threshold := given["continuous_action_threshold"]) is not None:
        options |= {"continuous": True, "threshold": threshold}
    name = given["game_name"]
    made = _make(given, "game_name", name if is_atari(name) else f"ALE/{name}-v5", options, None, ATARI_STEPS)
    if options["ppo"]:
        stacked = wrappers.FrameStackObservation(_clipped(_RawReward(made.raw), 1), PPO_FRAMES, padding_type="zero")
        space = Box(0, 255, (84, 84, PPO_FRAMES), np.uint8)
        made.environment = made.preprocessed = wrappers.TransformObservation(
            stacked, lambda frames: np.concatenate(frames, -1), space
        )
    return made


def create_gym_environment(
    environment_name: str | None = None,
    version: str | None = None,
    use_legacy_gym: bool | None = None,
    use_ppo_preprocessing: bool | None = None,
) -> Environment:
    """Gymnasium's `<environment_name>-<version>`, without its time limit. What is None comes from the gin files."""
    given = Arguments.unless_none("create_gym_environment", **locals())
    if given["environment_name"] == "DM-HalfCheetah":
        return _in_place_of_gyms(given)
    name = _current(given)
    limit = spec.max_episode_steps if (spec := gymnasium.registry.get(name)) else None
    made = _make(given, "environment_name", name, {}, None if is_atari(name) else -1, limit)
    if given["use_ppo_preprocessing"]:
        env: Any = _RawReward(made.raw)
        env = wrappers.NormalizeObservation(wrappers.ClipAction(env) if isinstance(env.action_space, Box) else env)
        env = wrappers.TransformObservation(env, lambda obs: np.clip(obs, -LIMIT, LIMIT), env.observation_space)
        made.environment = made.preprocessed = _clipped(wrappers.NormalizeReward(env), LIMIT)
    return made


def create_deepmind_control_environment(
    domain_name: str | None = None, task_name: str | None = None, use_image_observations: bool | None = None
) -> Environment:
    """A task of the suite, as its flat state or as images of 84 × 84. What is None comes from the gin files."""
    given = Arguments.unless_none("create_deepmind_control_environment", **locals())
    options = {"pixels": given["use_image_observations"]}
    options |= {"action_repeat": Arguments("DeepmindControlPreprocessing")["action_repeat"]}
    return _make(given, "task_name", f"{PREFIX}{given['domain_name']}-{given['task_name']}", options, None, None)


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


def _make(given: Arguments, key: str, name: str, options: dict[str, Any], endless: Any, limit: Any) -> Environment:
    try:
        with older_versions_allowed():
            made = Environment(Source.named(name, {**options, "max_episode_steps": endless}, host=True).env, limit)
    except UsageError as error:
        raise given.error(key, error) from None
    made.description = {"name": name, "options": options}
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


def _clipped(env: gymnasium.Env, limit: float) -> gymnasium.Env:
    return wrappers.ClipReward(env, -limit, limit)


class _RawReward(gymnasium.Wrapper):
    """Notes the reward before it is scaled, for the logs."""

    def step(self, action: Any) -> Any:
        *answer, info = self.env.step(action)
        return *answer, {**info, RAW_REWARD: answer[1]}
