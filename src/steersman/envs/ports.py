"""Environments of other JAX libraries as tasks, which run in the compiled loop."""

import dataclasses
import importlib
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, PRNGKeyArray

from steersman.envs.task import Outcome, Task
from steersman.errors import UsageError


class Pgx(Task):
    """A game of Pgx for one player."""

    game: Any = struct.field(pytree_node=False, default=None)
    horizon = 100_000  # Pgx has no time limits

    @property
    def _first(self) -> Any:
        return jax.eval_shape(self.game.init, jax.random.key(0))

    @property
    def observation_space(self) -> gymnasium.Space:
        like = self._first.observation
        return Box(0, 1, like.shape, np.bool_) if like.dtype == bool else Box(-np.inf, np.inf, like.shape)

    @property
    def action_space(self) -> gymnasium.Space:
        return Discrete(len(self._first.legal_action_mask))

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Array]:
        state = self.game.init(key)
        return state, state.observation

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, Outcome]:
        state = self.game.step(state, jnp.int32(action), key)
        return state, Outcome(state.observation, state.rewards[0], state.terminated, state.truncated)

    def action_masks(self, state: Any) -> Array | None:
        return state.legal_action_mask


@dataclasses.dataclass(eq=False)  # so that it can be hashed, as a space cannot
class Spaces:
    observation: gymnasium.Space
    action: gymnasium.Space


class Gymnax(Task):
    """An environment of gymnax, without its resets, so that an episode's last observation is kept."""

    env: Any = struct.field(pytree_node=False, default=None)
    params: Any = None
    spaces: Spaces = struct.field(pytree_node=False, default=None)  # which traced parameters could not give

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return self.params.max_steps_in_episode

    @property
    def observation_space(self) -> gymnasium.Space:
        return self.spaces.observation

    @property
    def action_space(self) -> gymnasium.Space:
        return self.spaces.action

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        observation, state = self.env.reset_env(key, self.params)
        return state, observation

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> tuple[Any, Outcome]:
        observation, state, reward, terminated, _ = self.env.step_env(key, state, action, self.params)
        return state, Outcome(observation, reward, terminated, self.env.is_truncated(state, self.params))


def ported(env: Any) -> tuple[Task, str] | None:
    """The task and a name for a game of Pgx, or for an environment of gymnax, alone or with its parameters."""
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    libraries = {kind.__module__.partition(".")[0] for kind in type(env).__mro__}
    if "pgx" in libraries:
        if env.num_players != 1:
            raise UsageError(f"Pgx's {env.id} has {env.num_players} players, but an agent plays alone. Choose another.")
        return Pgx(env), f"pgx/{env.id}"
    if "gymnax" in libraries:
        if not hasattr(env, "is_truncated"):
            raise UsageError("This gymnax does not tell a time limit from a termination. Install version 1.1 or later.")
        params = env.default_params if params is None else params
        convert = importlib.import_module("gymnax.environments.spaces").gymnax_space_to_gym_space
        spaces = convert(env.observation_space(params)), convert(env.action_space(params))
        return Gymnax(env, params, Spaces(*spaces)), f"gymnax/{env.name}"
    return None
