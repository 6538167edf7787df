"""The games of MinAtar (Young and Tian 2019), by their own package. Needs the extra `minatar`; does not import JAX."""

import dataclasses
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from steersman.errors import check_no_options, import_extra, unknown
from steersman.options import Count, Share, configure, option

PREFIX = "MinAtar/"
MODULES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
# Version 0 has all six actions, as in the paper, and version 1 only those that do something.
GAMES = {f"{PREFIX}{game.title().replace('_', '')}-v{version}": game for game in MODULES for version in (0, 1)}


@dataclasses.dataclass(frozen=True)
class Rules:
    sticky_actions: Share = option(0.1, "the chance that the last action is repeated in place of yours", traced=False)
    max_episode_steps: Count = option(10_000, "steps after which an episode is truncated")


class MinAtarEnv(gymnasium.Env):
    """Unlike in the package's own wrapper, an episode's seed and actions decide all of it."""

    metadata = {"replayable": True, "render_modes": []}  # noqa: RUF012

    def __init__(self, name: str, rules: Rules) -> None:
        if name not in GAMES:
            raise unknown("game of MinAtar", name, GAMES)
        self.name, self.preprocessing = name, rules
        self.game = import_extra("minatar", "minatar").Environment(GAMES[name], rules.sticky_actions)
        self._actions = self.game.minimal_action_set() if is_minimal(name) else list(range(self.game.num_actions()))
        self.observation_space = Box(0, 1, self.game.state_shape(), np.bool_)
        self.action_space = Discrete(len(self._actions))
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        check_no_options(self.name, options)
        super().reset(seed=seed)
        self.game.seed(self.np_random.integers(2**32))
        self.game.reset()
        self.game.last_action = self._steps = 0
        return self.game.state(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = self.game.act(self._actions[action])
        self._steps += 1
        return self.game.state(), float(reward), terminated, self._steps >= self.preprocessing.max_episode_steps, {}


def make_original(name: str, /, **options: Any) -> MinAtarEnv:
    return MinAtarEnv(name, configure(Rules(), options, name))


def is_minatar(name: str) -> bool:
    return name.startswith(PREFIX)


def is_minimal(name: str) -> bool:
    return name.endswith("-v1")


def has_port(name: str) -> bool:
    """Pgx's Seaquest is another game: its enemies' bullets outlive the screen, and it speeds up sooner."""
    return GAMES.get(name, "seaquest") != "seaquest"
