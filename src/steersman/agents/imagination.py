"""Imagination (Gu et al. 2016, Algorithm 2): a replay that adds steps from a fitted model to the real ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, Scalar

from steersman.agents.model_based.linear_world import LinearWorld
from steersman.agents.model_based.shots import Shots
from steersman.core.feed import Batch, Clock, Exploit, Prepare, Report, Step, Update
from steersman.errors import UsageError
from steersman.options import option
from steersman.replay.replay import Memory, Replay
from steersman.replay.ring import Ring

WINDOW, WINDOW_PER_KNOB = 200, 4  # the least numbers of latest shots that the model is fitted to
PROBE, LASTING = 0.6, 0.2  # the shares of the exploring noise that go along what is in doubt, and everywhere
EARLY, LATE = 5.0, 0.2  # factors on updates_per_step, while a trusted model is new and once it is old
SETTLED = 3  # the `age` from which the strides no longer narrow. Without trust, they have as long again to widen.
WIDENING = 1.1  # of the strides, in one shot
JITTER = 0.7  # of a typical observation: how far imagined starts lie from real ones
SCATTER = 0.15  # of imagined actions around the advice


class Imagination(Replay):
    imagination: bool = option(False, "also learn from steps in a fitted linear model, for as long as it predicts")

    @property
    def short_runs(self) -> bool:
        return self.imagination

    def can_wait(self, copies: int) -> bool:
        return not self.imagination and super().can_wait(copies)

    def empty(self, example: Step, prepare: Prepare) -> Memory:
        store = super().empty(example, prepare)
        if not self.imagination:
            return store
        if example.obs.ndim > 3 or self.layout.pictures:
            raise UsageError("imagination models a vector of readings, not an image. Set imagination=false.")
        return store._replace(model=LinearWorld.blank(example.obs.shape[-1], example.action.shape[1]))

    def add(self, store: Memory, step: Step, prepare: Prepare) -> Memory:
        store = super().add(store, step, prepare)
        if not store.model:
            return store
        failed = ~store.model.trusted & (store.ring.size >= WINDOW)
        return store._replace(model=LinearWorld.of(*latest(store.ring), failed))  # alg: refit

    def probing(self, store: Memory, action: Array, best: Callable[[], Array]) -> Array:
        if not self.imagination:
            return action
        model = store.model
        noise = action - (mean := best())
        aimed = jnp.clip(mean + PROBE * noise @ model.unknown + LASTING * noise, -1, 1)  # alg: probe
        return jnp.where(model.trusted, aimed, action)  # alg: probe

    def strides(self, store: Memory, clock: Clock, before: Any) -> Array | None:
        if not (model := store.model):
            return None
        wider = jnp.minimum(WIDENING * before, 1)  # at once, that would multiply every correction
        # Later shots may all lie near the goal, and then say nothing of the moves that a bad orbit takes.
        young, recovering = age(store, clock) < SETTLED, age(store, clock) < 2 * SETTLED
        fitting = jnp.minimum(jnp.clip(model.needed, before, wider), jnp.where(young, model.strides, 1))  # alg: settle
        strides = jnp.where(model.trusted, fitting, jnp.where(recovering, wider, before))  # alg: settle
        return jnp.where(model.blinded & young, before / 2, strides)  # alg: settle

    def updates(self, store: Memory, clock: Clock) -> Any:
        if not store.model:
            return self.updates_per_step
        factor = jnp.where(store.model.trusted, LATE + EARLY / (1 + age(store, clock) ** 2), 1)  # alg: early
        return jnp.maximum(jnp.round(factor * self.updates_per_step), 1).astype(int)  # alg: early

    def imagining(self, store: Memory, update: Update, exploit: Exploit, prepare: Prepare) -> Update:
        if not (model := store.model):
            return update

        def with_imagined(state: Any, key: PRNGKeyArray, real: Batch, clock: Clock) -> tuple[Any, Report]:
            imagined = prepare(self.imagine(store, jax.random.fold_in(key, 1), lambda obs: exploit(state, obs)))
            imagined = optax.tree.where(model.trusted, imagined, real)  # alg: join
            batch = jax.tree.map(lambda *parts: jnp.concatenate(parts), real, imagined)  # alg: join
            state, report = update(state, key, batch, clock)
            return state, report._replace(errors=jax.tree.map(lambda errors: errors[: self.batch_size], report.errors))

        return with_imagined

    def imagine(self, store: Memory, key: PRNGKeyArray, best: Callable[[Array], Array]) -> Batch:
        """Pairs of steps to either side of the `best` action. Their difference is a slope, whatever V gets wrong."""
        ring, model, pairs = store.ring, store.model, (self.batch_size + 1) // 2
        readings, knobs = ring.frames.shape[-1], ring.action.shape[1]
        normal = jax.random.normal(key, (pairs, 2 + knobs + readings))  # each further draw would lengthen the compile
        pick, size, noise, jitter = jnp.split(normal, [1, 2, 2 + knobs], axis=1)
        slots = ring.nth((jax.lax.erf(abs(pick[:, 0]) / 2**0.5) * (ring.size - 1)).round().astype(int))
        obs = self.stacks(ring, slots) + JITTER * model.obs_unit * jitter[:, None]  # alg: starts
        mean = best(obs)
        aside = model.advice(obs[:, -1], mean) - mean + SCATTER * model.strides * size * noise  # alg: aside
        action = jnp.clip(jnp.concatenate([mean + aside, mean - aside]), -1, 1)  # alg: aside
        obs = jnp.concatenate([obs, obs])
        seen, reward, terminated = model.step(obs[:, -1], action)  # alg: step
        next_obs = jnp.concatenate([obs[:, 1:], seen[:, None]], axis=1)
        steps = Batch(obs, action, reward, self.gamma * ~terminated, next_obs, jnp.ones(2 * pairs))  # alg: step
        return jax.tree.map(lambda column: column[: self.batch_size], steps)


def age(store: Memory, clock: Clock) -> Scalar:
    """In units of the shots that a model needs: about one for each knob."""
    return clock.steps / (10 + store.ring.action.shape[1])


def latest(ring: Ring) -> tuple[Shots, Array, Array]:
    """The newest first, and whether each began its episode, and ended it."""
    rows = max(WINDOW, WINDOW_PER_KNOB * ring.action.shape[1])
    slots = ring.taken(ring.nth(ring.size - 1 - jnp.arange(rows)))
    obs, next_obs = (ring.stacks(slots, 1, ahead)[:, 0] for ahead in (0, 1))
    shots = Shots(obs, ring.action[slots], ring.reward[slots], next_obs, ring.terminated[slots], ring.size)
    return shots, ring.age[slots] == 0, ring.ended[slots]
