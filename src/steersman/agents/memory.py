"""Memory, for the agents that learn from rollouts in minibatches."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from steersman.core.algorithm import Algorithm, Choice
from steersman.core.feed import Trajectory
from steersman.errors import UsageError
from steersman.networks.experts import Experts
from steersman.networks.recurrent import GRU
from steersman.networks.torso import Torso
from steersman.options import Count, option
from steersman.replay import samplers
from steersman.replay.rollouts import Rollout

WITH_MEMORY = {"memory": "gru"}


class Past(NamedTuple):
    """What it takes to see a minibatch's observations as the agent did. Its rows are runs of `memory_steps`."""

    memory: Array
    ended: Array


class Remembering(Algorithm):
    """With memory, the carry is that memory, and the networks that decide are heads on what a GRU makes of it."""

    needs: Rollout = Rollout()
    batch_size: Count = option(64, "steps in each minibatch", changeable=True)
    memory: Literal["none", "gru"] = option("none", "a recurrent layer, for a task whose observation is not all of it")
    memory_size: Count = option(64, "numbers in its state", only_if=WITH_MEMORY)
    memory_steps: Count = option(64, "steps that a gradient reaches back through", only_if=WITH_MEMORY, changeable=True)

    @property
    def remembers(self) -> bool:
        return self.memory != "none"

    @property
    def gru(self) -> Any:
        return GRU(self.torso, self.memory_size, self.memory_steps)

    @property
    def heads(self) -> Torso:
        """For what `perceive` gives."""
        if not self.remembers:
            return self.torso
        return self.torso.heads.replace(hidden_sizes=(self.memory_size,), experts=Experts())

    def check(self, copies: int) -> None:
        steps = self.needs.rollout_steps
        if self.batch_size < 2 or (steps * copies) % self.batch_size:
            raise UsageError(
                f"batch_size={self.batch_size} must be at least 2 and divide the {steps * copies} "
                "steps of a rollout (rollout_steps × num_envs). Change one of them."
            )
        if self.remembers and (steps % self.memory_steps or self.batch_size % self.memory_steps):
            raise UsageError(
                f"memory_steps={self.memory_steps} must divide rollout_steps={steps} and batch_size={self.batch_size}, "
                "since minibatches are made of runs of that many steps. Change one of them."
            )
        if self.remembers and self.needs.frame_stack > 1:
            raise UsageError("Memory takes the place of a frame stack. Leave frame_stack out.")

    def first_params(self, network: Any, key: PRNGKeyArray, obs: Array) -> Any:
        """Of a `network` on the `heads`, and of the GRU."""
        if not self.remembers:
            return network.init(key, obs)
        inputs = obs[None], self.first_carry()[None], jnp.zeros(1, bool)
        seen, gru = self.gru.init_with_output(jax.random.fold_in(key, 1), *inputs)
        return network.init(key, seen[0]) | {"memory": gru}

    def first_carry(self) -> Any:
        if not self.remembers:
            return None
        counts = self.actions.counts
        return jnp.zeros(self.memory_size + self.actions.size + sum(counts) - len(counts))  # alg: blank

    def recall(self, params: Any, obs: Array, memory: Any) -> Array:
        """`perceive`, with any batch axes."""
        if not self.remembers:
            return obs
        return self.gru.apply(params["memory"], obs[None], memory[None], jnp.zeros((1, *memory.shape[:-1]), bool))[0]

    def memorize(self, seen: Array, action: Array) -> Any:
        if not self.remembers:
            return None
        discrete, size, counts = self.actions
        parts, counts = (action[..., None], (size,)) if discrete else (action, counts)
        choices = (jax.nn.one_hot(parts[..., at].astype(int), count) for at, count in enumerate(counts))
        numbers = jnp.clip(parts[..., len(counts) :], -1, 1)
        return jnp.concatenate([seen[..., : self.memory_size], *choices, numbers], axis=-1)  # alg: keep

    def chosen(self, action: Array, note: Array, seen: Array, memory: Any) -> Choice:
        """With a `note` for the update, which `as_seen` gives back."""
        return Choice(action, self.memorize(seen, action), (note, memory) if self.remembers else note)

    def as_seen(self, params: Any, steps: Trajectory) -> tuple[Trajectory, Past | None]:
        """A rollout with what was perceived in place of its observations, and only the notes as its extras."""
        if not self.remembers:
            return steps, None
        notes, memory = steps.extras
        seen = self.recall(params, steps.obs, memory)
        ahead = self.recall(params, steps.next_obs, self.memorize(seen, steps.action))
        return steps._replace(obs=seen, next_obs=ahead, extras=notes), Past(memory, steps.ended)

    def minibatches(self, key: PRNGKeyArray, steps: int, copies: int) -> Int[Array, "minibatches batch"]:
        """Each place in a flattened rollout once, in a random order that keeps runs of `memory_steps` together."""
        if not self.remembers:
            return samplers.shuffled(key, steps * copies).reshape(-1, self.batch_size)  # alg: shuffle
        runs = jnp.arange(steps * copies).reshape(steps, copies).T.reshape(-1, self.memory_steps)  # alg: runs
        return runs[samplers.shuffled(key, len(runs))].reshape(-1, self.batch_size)  # alg: runs

    def relive(self, params: Any, obs: Array, past: Past | None) -> Array:
        """What is seen in a minibatch, so that gradients flow back to the start of each run."""
        if past is None:
            return obs
        runs = (rows.reshape(-1, self.memory_steps, *rows.shape[1:]).swapaxes(0, 1) for rows in (obs, *past))
        return self.gru.apply(params["memory"], *runs).swapaxes(0, 1).reshape(len(obs), -1)  # alg: relive


def flattened(columns: Any) -> Any:
    """A rollout's steps and copies along one axis."""
    return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), columns)
