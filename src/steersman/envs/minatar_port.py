"""The games of MinAtar as pure-JAX tasks, by their port in Pgx (Koyamada et al. 2023)."""

import functools
from typing import Any, Self

from flax import struct

from steersman.envs.minatar import GAMES, Rules, is_minimal
from steersman.envs.ports import Pgx
from steersman.envs.task import Task
from steersman.errors import import_extra


class PortedGame(Pgx):
    name: str = struct.field(pytree_node=False, default="")
    rules: Rules = struct.field(pytree_node=False, default=Rules())

    action_masks = Task.action_masks  # every action is always allowed

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return self.rules.max_episode_steps

    def build(self) -> Self:
        return self.replace(game=_game(self.name, self.rules.sticky_actions))


@functools.cache  # so that equal tasks share their compiled code
def _game(name: str, sticky_actions: float) -> Any:
    module = import_extra(f"pgx.minatar.{GAMES[name]}", "minatar")
    game = getattr(module, f"MinAtar{GAMES[name].title().replace('_', '')}")
    return game(use_minimal_action_set=is_minimal(name), sticky_action_prob=sticky_actions)
