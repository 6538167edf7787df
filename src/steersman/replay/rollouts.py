"""What on-policy algorithms need: their latest steps in order, used once."""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.core.feed import Clock, Feed, Prepare, Step, Trajectory, Update, when
from steersman.options import Count, option

Rows = Annotated[Count, Field(le=10**7)]


class Tape(NamedTuple):
    steps: Trajectory  # of arrays shaped (rows, copies, ...)
    lengths: Int[Array, " copies"]


class Rollout(Feed):
    """A fixed number of steps from each copy, across the ends of episodes: arrays shaped (steps, copies, ...)."""

    rollout_steps: Rows = option(128, "steps that each copy of the environment takes between updates")

    def empty(self, example: Step, prepare: Prepare) -> Tape:
        row = self._row(prepare(example))
        steps = jax.tree.map(lambda like: jnp.zeros((self.rollout_steps, *like.shape), like.dtype), row)
        return Tape(steps, jnp.zeros(len(example.reward), jnp.int32))

    def add(self, store: Tape, step: Step, prepare: Prepare) -> Tape:
        place = (store.lengths, jnp.arange(len(store.lengths)))
        row = self._row(prepare(step))
        steps = jax.tree.map(lambda rows, row: rows.at[place].set(row, mode="drop"), store.steps, row)
        # A copy that was idle falls behind. Those that are full then wait for it, and their further steps are not kept.
        lengths = store.lengths + (1 if step.idle is None else ~step.idle)
        return Tape(steps, jnp.minimum(lengths, self.rollout_steps))

    def with_masks(self, store: Tape, choices: int) -> Tape:
        before, after = (jnp.ones((*store.steps.ended.shape, choices), bool) for _ in range(2))
        return store._replace(steps=store.steps._replace(allowed=before, next_allowed=after))

    def restart(self, store: Tape, frame: Array, fresh: Array) -> Tape:
        last = jnp.where(fresh & (store.lengths > 0), store.lengths - 1, self.rollout_steps)
        ended = store.steps.ended.at[last, jnp.arange(len(fresh))].set(True, mode="drop")
        return store._replace(steps=store.steps._replace(ended=ended))

    def teach(
        self, store: Tape, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Tape, Any, Scalar]:
        def learn(carry: tuple) -> tuple:
            state, report = update(carry[0], key, store.steps, clock)
            return state, report.loss

        full = store.lengths.min() == self.rollout_steps  # alg: rollout
        state, loss = when(full, learn, (state, jnp.float32(0)))  # alg: rollout
        return store._replace(lengths=jnp.where(full, 0, store.lengths)), state, loss

    def can_wait(self, copies: int) -> bool:
        return self.rollout_steps > 1

    def quiet_rows(self, store: Tape, clock: Clock) -> Scalar:
        return self.rollout_steps - store.lengths.max() - 1

    def _row(self, step: Step) -> Trajectory:
        discount = jnp.where(step.terminated, jnp.float32(0), self.gamma)  # alg: discount
        valid = jnp.ones_like(step.ended)
        before, masks = (step.obs, step.action, step.extras), (step.allowed, step.next_allowed)
        return Trajectory(*before, step.reward, discount, step.next_obs, step.ended, valid, *masks)


class LastStep(Rollout):
    """Each step as soon as it has been taken."""

    rollout_steps: int = struct.field(pytree_node=False, default=1)


class Episodes(Rollout):
    """One whole episode at a time, padded with rows that are not `valid`: arrays shaped (rows, ...)."""

    teaches_at_ends = True

    rollout_steps: Rows = option(1000, "a longer episode is learnt from in pieces of this many steps")

    def teach(
        self, store: Tape, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Tape, Any, Scalar]:
        def learn(carry: tuple) -> tuple:
            waiting, state, loss = carry
            copy = waiting.argmax()
            episode = jax.tree.map(lambda rows: rows[:, copy], store.steps)
            episode = episode._replace(valid=jnp.arange(self.rollout_steps) < store.lengths[copy])
            state, report = update(state, jax.random.fold_in(key, copy), episode, clock)
            return waiting.at[copy].set(False), state, loss + report.loss

        ended = store.steps.ended[store.lengths - 1, jnp.arange(len(store.lengths))]  # alg: episode
        done = (ended & (store.lengths > 0)) | (store.lengths == self.rollout_steps)  # alg: episode
        _, state, loss = jax.lax.while_loop(lambda carry: carry[0].any(), learn, (done, state, jnp.float32(0)))
        return store._replace(lengths=jnp.where(done, 0, store.lengths)), state, loss
