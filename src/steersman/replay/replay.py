"""Experience replay: what off-policy algorithms need."""

from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray, Scalar
from pydantic import Field

from steersman.core.feed import Batch, Clock, Feed, Prepare, Step, Update, anneal_steps
from steersman.envs.pictures import Layout
from steersman.errors import UsageError
from steersman.options import Count, Share, Whole, option
from steersman.replay import samplers
from steersman.replay.augmentation import Augmentation
from steersman.replay.priorities import Priorities
from steersman.replay.ring import Ring
from steersman.replay.windows import MAX_N_STEP, n_step_window

PRIORITIZED = {"prioritized": True}


class Memory(NamedTuple):
    ring: Ring
    priorities: Priorities | None
    model: Any = None  # of the environment, if steps are imagined


class Replay(Feed):
    """Keeps the newest steps and draws n-step transitions from them, uniformly or by priority.

    `augmentation` perturbs the observations that are drawn. `layout` tells where a frame has pictures.
    """

    off_policy = True

    replay_capacity: Annotated[Count, Field(le=10**9)] = option(100_000, "steps kept for replay")
    batch_size: Annotated[Count, Field(le=2**16)] = option(64, "transitions per update", changeable=True)
    n_step: Annotated[Count, Field(le=MAX_N_STEP)] = option(1, "steps of reward in each target", changeable=True)
    warmup_steps: Whole = option(0, "steps with uniformly random actions and no update", traced=True)
    min_replay_size: Whole = option(0, "steps to store before the first update, whoever acts", traced=True)
    update_every: Count = option(1, "steps between rounds of updates", traced=True)
    updates_per_step: Count = option(1, "updates in each round", traced=True)
    prioritized: bool = option(False, "draw transitions in proportion to a power of their last error")
    priority_alpha: Share = option(0.6, "that power, α; 0 is uniform", only_if=PRIORITIZED)
    priority_beta: Share = option(0.5, "power β of the importance weights, at first", only_if=PRIORITIZED)
    final_priority_beta: Share = option(1.0, "what β has moved to after anneal_steps", only_if=PRIORITIZED)
    anneal_steps: Count = anneal_steps(only_if=PRIORITIZED)
    augmentation: Augmentation = Augmentation()
    layout: Layout = struct.field(pytree_node=False, default=Layout())

    @property
    def spans_steps(self) -> bool:
        return self.n_step > 1 or self.frame_stack > 1

    def check(self, copies: int) -> None:
        if self.replay_capacity < (needed := copies * max(self.n_step, 2)):
            raise UsageError(
                f"replay_capacity={self.replay_capacity} is too small for n_step={self.n_step} and "
                f"num_envs={copies}. Raise it to {needed} or more."
            )

    def empty(self, example: Step, prepare: Prepare) -> Memory:
        self.augmentation.check(example.obs.shape[2:])
        example = example._replace(obs=self.layout.packed(example.obs))
        ring = Ring.empty(example, self.replay_capacity)  # alg: empty
        return Memory(ring, Priorities.empty(len(ring.reward)) if self.prioritized else None)  # alg: empty

    def warming_up(self, clock: Clock) -> Scalar:
        return clock.steps < self.warmup_steps

    def with_masks(self, store: Memory, choices: int) -> Memory:
        forbidden = jnp.zeros((len(store.ring.reward), 2, choices), bool)
        return store._replace(ring=store.ring._replace(forbidden=forbidden))

    def restart(self, store: Memory, frame: Array, fresh: Array) -> Memory:
        return store._replace(ring=store.ring.restart(self.layout.packed(frame), fresh))

    def add(self, store: Memory, step: Step, prepare: Prepare) -> Memory:
        (ring, priorities, _), step = store, step._replace(next_obs=self.layout.packed(step.next_obs))
        slots = ring.head + jnp.arange(ring.copies)
        new: Array | bool = True
        if ring.short_of_frames:
            oldest, expires = ring.expiring(stack=step.obs.shape[1])
            # XLA would copy the whole tree for a second write, and a whole column unless its write depends on its read.
            slots = jnp.concatenate([slots, jnp.where(expires, oldest, ring.head)])
            new, size = slots // ring.copies == ring.head // ring.copies, ring.size - expires.sum()
            ring = ring._replace(size=size, head=jnp.where(size >= 0, ring.head, 0))
        if priorities:
            new &= True if step.idle is None else ~step.idle[slots % ring.copies]
            priorities = priorities.add(slots, self.priority_alpha, new)  # alg: new
        return store._replace(ring=ring.add(step), priorities=priorities)  # alg: add

    def sample(self, store: Memory, key: PRNGKeyArray, clock: Clock) -> tuple[Array, Batch]:
        """A batch of raw transitions, and the slots where they start."""
        ring, priorities, _ = store
        if priorities is None:
            slots = ring.taken(ring.nth(samplers.uniform(key, ring.size, self.batch_size)))  # alg: uniform
            weight = jnp.ones(self.batch_size)  # alg: uniform
        else:
            beta = clock.line(self.priority_beta, self.final_priority_beta, self.anneal_steps)  # alg: anneal
            slots, weight = samplers.prioritized(key, priorities.tree, self.batch_size, beta)  # alg: prioritized
        newest = ring.newest(slots % ring.copies)
        reward, discount, last = n_step_window(  # alg: window
            ring.reward, ring.terminated, ring.ended, slots, newest, self.n_step, self.gamma, ring.copies
        )
        obs, next_obs = self.stacks(ring, slots), self.stacks(ring, last, ahead=1)
        batch = Batch(obs, ring.action[slots], reward, discount, next_obs, weight)  # alg: batch
        if ring.forbidden is not None:
            batch = batch._replace(allowed=~ring.forbidden[slots, 0], next_allowed=~ring.forbidden[last, 1])
        return slots, batch

    def stacks(self, ring: Ring, slots: Array, ahead: int = 0) -> Array:
        return self.layout.unpacked(ring.stacks(slots, self.frame_stack, ahead))

    def serve(self, store: Memory, prepare: Prepare, key: PRNGKeyArray, clock: Clock) -> tuple[Array, Batch]:
        """`sample`, as an update gets it: scaled by `prepare`, and augmented."""
        slots, batch = self.sample(store, key, clock)
        return slots, self.augmentation(jax.random.fold_in(key, 2), prepare(batch))

    def updates(self, store: Memory, clock: Clock) -> Any:
        """How many there are in a round."""
        return self.updates_per_step

    def teach(
        self, store: Memory, state: Any, update: Update, prepare: Prepare, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Memory, Any, Scalar]:
        def learn(index: Scalar, carry: tuple) -> tuple:
            priorities, state, loss = carry
            sample_key, update_key = jax.random.split(jax.random.fold_in(key, index))
            slots, batch = self.serve(Memory(store.ring, priorities), prepare, sample_key, clock)
            state, report = update(state, update_key, batch, clock)
            if priorities:
                if report.errors is None:
                    raise UsageError("Priorities need an error for each transition. Return them in the Report.")
                priorities = priorities.update(slots, report.errors, self.priority_alpha)  # alg: reprioritize
            return priorities, state, loss + report.loss

        since = jnp.maximum(clock.steps - store.ring.copies, self._idle_until)
        rounds = clock.steps // self.update_every - since // self.update_every  # alg: due
        start = store.priorities, state, jnp.float32(0)
        priorities, state, loss = jax.lax.fori_loop(0, rounds * self.updates(store, clock), learn, start)  # alg: due
        return store._replace(priorities=priorities), state, loss

    def can_wait(self, copies: int) -> bool:
        return self.update_every > copies

    def quiet_rows(self, store: Memory, clock: Clock) -> Scalar:
        due = (jnp.maximum(clock.steps, self._idle_until) // self.update_every + 1) * self.update_every
        return (due - clock.steps - 1) // store.ring.copies

    @property
    def _idle_until(self) -> Scalar:
        return jnp.maximum(self.warmup_steps, self.min_replay_size - 1)
