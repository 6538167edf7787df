"""One step of learning as pure functions, which both loops and a user's own loop call in the same order:

`restart` where an episode begins, `choose` an action, let the environment answer, `observe` the answer.
"""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, PRNGKeyArray, Scalar, Shaped

from steersman.core.algorithm import Algorithm, Choice, uniform
from steersman.core.feed import Clock, Report, Step, when
from steersman.core.informed import Informed
from steersman.core.scaling import Scalers
from steersman.errors import UsageError
from steersman.storage.trees import name_of

INIT, ACT, TEACH, PREDICT, INSPECT = range(5)  # streams of random numbers
METRICS = 64  # places in `Progress.metrics`


class Learnt(NamedTuple):
    """All that acting needs."""

    state: Any
    scalers: Scalers


class Masks(NamedTuple):
    allowed: Bool[Array, "copies choices"]
    drawn: Array  # by the algorithm, which may have overlooked the mask


class Progress(NamedTuple):
    """All that changes as an agent learns."""

    policy: Learnt
    store: Any
    clock: Clock
    stack: Shaped[Array, "copies stack *frame"]
    carry: Any
    choice: Choice
    loss: Scalar
    metrics: Any  # the count of updates, and the latest one's metrics in the order of their names; never saved
    masks: Masks | None = None


class Learner(struct.PyTreeNode):
    algorithm: Algorithm
    seed: Scalar

    def key(self, stream: int, count: Scalar | int) -> PRNGKeyArray:
        """Random numbers depend on the seed and the step alone, so no way of cutting a run into pieces changes them."""
        return jax.random.fold_in(jax.random.wrap_key_data(jnp.array([stream, self.seed], jnp.uint32)), count)

    def init(self, frames: Shaped[Array, "copies *frame"]) -> Progress:
        algorithm, copies = self.algorithm, len(frames)
        stack = self.first_stack(frames)
        scalers = algorithm.scaling.init(frames)
        policy = Learnt(algorithm.init(self.key(INIT, 0), self.view(scalers, stack)[0]), scalers)
        clock = Clock(jnp.int32(0), jnp.int32(0))
        carry = jax.vmap(algorithm.first_carry, axis_size=copies)()
        shapes = jax.eval_shape(self.explore, policy, self.key(ACT, 0), stack, carry, clock)
        choice = jax.tree.map(jnp.zeros_like, shapes)
        flags = jnp.zeros(copies, bool)
        example = Step(stack, choice.action, choice.extras, jnp.zeros(copies, jnp.float32), stack, flags, flags)
        store = algorithm.needs.empty(example, functools.partial(self.prepare, scalers))
        policy = policy._replace(scalers=scalers._replace(strides=algorithm.needs.strides(store, clock, 1.0)))
        return Progress(policy, store, clock, stack, carry, choice, jnp.float32(0), jnp.zeros(METRICS))

    def with_masks(self, progress: Progress) -> Progress:
        """Only a run that has met a mask pays for them."""
        choices, needs = self.algorithm.actions.choices, self.algorithm.needs
        masks = Masks(jnp.ones((len(progress.stack), choices), bool), jnp.copy(progress.choice.action))
        return progress._replace(masks=masks, store=needs.with_masks(progress.store, choices))

    def restart(self, progress: Progress, frames: Array, fresh: Array, allowed: Array | None = None) -> Progress:
        """Begins an episode at `frames` in the `fresh` copies."""
        store = self.algorithm.needs.restart(progress.store, frames, fresh)
        return self.face(progress, frames, fresh, allowed)._replace(store=store)

    def face(self, progress: Progress, frames: Array, fresh: Array, allowed: Array | None = None) -> Progress:
        """As much of `restart` as the next choice depends on."""
        algorithm, (state, scalers) = self.algorithm, progress.policy
        first_carry = jax.vmap(algorithm.first_carry, axis_size=len(fresh))()
        if isinstance(algorithm, Informed):
            state = when(
                fresh[0], lambda state: algorithm.begun(state, self.view(scalers, self.first_stack(frames))[0]), state
            )
        return progress._replace(
            policy=Learnt(state, algorithm.scaling.restart(scalers, frames, fresh)),
            stack=select(fresh, self.first_stack(frames), progress.stack),
            carry=select(fresh, first_carry, progress.carry),
            masks=(masks := progress.masks) and masks._replace(allowed=select(fresh, allowed, masks.allowed)),
        )

    def choose(self, progress: Progress) -> Progress:
        """Chooses the next actions. Choosing twice does no harm: only `observe` makes a choice count."""
        key, clock = self.key(ACT, progress.clock.steps), progress.clock
        allowed = progress.masks.allowed if progress.masks else None
        choice = self.explore(progress.policy, key, progress.stack, progress.carry, clock, allowed)  # alg: act
        check_form("The algorithm's carry", progress.carry, choice.carry)
        best = functools.partial(self.exploit, progress.policy, progress.stack)
        choice = choice._replace(action=self.algorithm.needs.probing(progress.store, choice.action, best))
        warming_up = self.algorithm.needs.warming_up(clock)
        if warming_up is not None:
            random = uniform(key, self.algorithm.actions, (len(progress.stack),))  # alg: warm-up
            choice = choice._replace(action=jnp.where(warming_up, random, choice.action))  # alg: warm-up
        masks = None if allowed is None else Masks(allowed, drawn=choice.action)
        return progress._replace(choice=choice._replace(action=permitted(choice.action, allowed, key)), masks=masks)

    def follow(
        self,
        progress: Progress,
        frames: Array,
        rewards: Array,
        terminated: Array,
        ended: Array,
        allowed: Array | None = None,
        idle: Array | None = None,
    ) -> tuple[Progress, Step]:
        """Takes in what the chosen actions led to, as far as the next choice depends on it if nothing is learnt."""
        algorithm, needs, choice = self.algorithm, self.algorithm.needs, progress.choice
        if algorithm.scaling.clip_rewards:
            rewards = jnp.clip(rewards, -1, 1)
        scalers = algorithm.scaling.add(progress.policy.scalers, frames, rewards, needs.gamma)
        finished = ended if idle is None else ended & ~idle
        clock = Clock(progress.clock.steps + len(frames), progress.clock.episodes + finished.sum())
        stack = push(progress.stack, frames)
        step = Step(progress.stack, choice.action, choice.extras, rewards, stack, terminated, ended, idle=idle)
        if masks := progress.masks:
            action = choice.action if algorithm.off_policy else masks.drawn
            step = step._replace(action=action, allowed=masks.allowed, next_allowed=allowed)
            masks = masks._replace(allowed=allowed)  # type: ignore[arg-type]
        policy = progress.policy._replace(scalers=scalers)
        return progress._replace(policy=policy, clock=clock, stack=stack, carry=choice.carry, masks=masks), step

    def observe(self, progress: Progress, *answer: Any) -> Progress:
        """Stores the `answer` that `follow` takes, and runs the updates that are due."""
        needs, old = self.algorithm.needs, progress.policy.scalers
        progress, step = self.follow(progress, *answer)
        scalers, clock = progress.policy.scalers, progress.clock
        # An on-policy feed must keep the very observation that was acted on: the old scaling, not the new.
        as_acted = functools.partial(self.prepare, scalers._replace(observations=old.observations, binary=old.binary))
        store = needs.add(progress.store, step, as_acted)  # alg: store
        scalers = scalers._replace(strides=needs.strides(store, clock, scalers.strides))
        key, prepare = self.key(TEACH, clock.steps), functools.partial(self.prepare, scalers)
        taught = progress.policy.state, progress.metrics

        def exploit(taught: tuple[Any, Array], stacks: Array) -> Array:
            return self.exploit(Learnt(taught[0], scalers), stacks)

        update = needs.imagining(store, self.update, exploit, prepare)
        store, (state, metrics), loss = needs.teach(store, taught, update, prepare, key, clock)
        return progress._replace(policy=Learnt(state, scalers), store=store, loss=loss, metrics=metrics)

    def update(self, taught: tuple[Any, Array], key: PRNGKeyArray, batch: Any, clock: Clock) -> tuple[Any, Report]:
        state, report = self.algorithm.update(taught[0], key, batch, clock)
        check_form("The algorithm's state", taught[0], state)
        if len(named := named_metrics(report)) >= METRICS:
            raise UsageError(f"An update reports {len(named)} metrics, but {METRICS - 1} is the most. Leave some out.")
        values = jnp.array([taught[1][0] + 1, *map(jnp.mean, named.values())], jnp.float32)
        return (state, jnp.pad(values, (0, METRICS - len(values)))), report

    def metric_names(self, progress: Progress) -> list[str]:
        """Found by tracing an update, which is not run."""
        names: list[str] = []

        def update(*arguments: Any) -> tuple[Any, Report]:
            state, report = self.algorithm.update(*arguments)
            names[:] = named_metrics(report)
            return state, report

        def teach(store: Any, policy: Learnt, clock: Clock) -> None:
            prepare = functools.partial(self.prepare, policy.scalers)
            self.algorithm.needs.teach(store, policy.state, update, prepare, self.key(TEACH, 0), clock)

        jax.eval_shape(teach, progress.store, progress.policy, progress.clock)
        return names

    def perceive(self, policy: Learnt, stacks: Array, memory: Any) -> Array:
        return jax.vmap(functools.partial(self.algorithm.perceive, policy.state))(
            self.view(policy.scalers, stacks), memory
        )

    def ask(self, method: str, policy: Learnt, seen: Array, allowed: Array | None, *rows: Any, **same: Any) -> Any:
        """The algorithm's `method` for each row that was perceived, under its mask and with its other arguments."""

        def one(obs: Array, allowed: Array | None, *row: Any) -> Any:
            return getattr(self.algorithm.replace(allowed=allowed), method)(policy.state, obs, *row, *same.values())

        return jax.vmap(one)(seen, allowed, *rows)

    def explore(
        self, policy: Learnt, key: PRNGKeyArray, stacks: Array, carry: Any, clock: Clock, allowed: Array | None = None
    ) -> Choice:
        def act(key: PRNGKeyArray, obs: Array, carry: Any, allowed: Array | None) -> Choice:
            return self.algorithm.replace(allowed=allowed).act(policy.state, key, obs, carry, clock)

        keys = jax.random.split(key, len(stacks)) if len(stacks) > 1 else key[None]
        choice = jax.vmap(act)(keys, self.perceive(policy, stacks, carry), carry, allowed)
        return choice._replace(action=policy.scalers.taken(choice.action))

    def exploit(self, policy: Learnt, stacks: Array, allowed: Array | None = None) -> Array:
        """The best actions, as if each episode had just begun."""
        return self.play(policy, stacks, self.first_memory(len(stacks)), allowed)[0]

    def play(self, policy: Learnt, stacks: Array, memory: Any, allowed: Array | None = None) -> tuple[Array, Any]:
        """The best actions, and the memory after them."""
        seen = self.perceive(policy, stacks, memory)
        actions = permitted(policy.scalers.taken(self.ask("exploit", policy, seen, allowed)), allowed)
        return actions, jax.vmap(self.algorithm.memorize)(seen, actions)

    def first_memory(self, copies: int) -> Any:
        return jax.vmap(self.algorithm.first_carry, axis_size=copies)() if self.algorithm.remembers else None

    def first_stack(self, frames: Array) -> Array:
        return push(jnp.zeros((len(frames), self.algorithm.needs.frame_stack, *frames.shape[1:]), frames.dtype), frames)

    def prepare(self, scalers: Scalers, record: Any) -> Any:
        obs, next_obs = self.view(scalers, record.obs), self.view(scalers, record.next_obs)
        reward = record.reward / self.algorithm.scaling.reward_unit(scalers)  # alg: reward
        if future := getattr(record, "future", None):
            seen = jax.vmap(functools.partial(self.view, scalers))(future.obs)
            record = record._replace(future=future._replace(obs=seen))
        return record._replace(obs=obs, action=scalers.meant(record.action), next_obs=next_obs, reward=reward)

    def view(self, scalers: Scalers, stacks: Shaped[Array, "batch stack *frame"]) -> Array:
        """What networks see: scaled vectors joined end to end, or images in [0, 1] joined as channels."""
        if stacks.dtype == jnp.uint8:
            return jnp.moveaxis(stacks, 1, 3).reshape(len(stacks), *stacks.shape[2:4], -1) / jnp.float32(255)
        return self.algorithm.scaling.observation(scalers, stacks).reshape(len(stacks), -1)


def named_metrics(report: Report) -> dict[str, Array]:
    return {name: jnp.asarray(value) for name, value in sorted({**report.metrics, "loss": report.loss}.items())}


def permitted(actions: Array, allowed: Array | None, key: PRNGKeyArray | None = None) -> Array:
    """A forbidden discrete action becomes one that is allowed: any with equal chance, or without a `key` the first."""
    if allowed is None or actions.ndim > 1:
        return actions
    lots = 0 if key is None else jax.random.uniform(jax.random.fold_in(key, 2**31 - 1), allowed.shape)
    wanted = actions[:, None] == jnp.arange(allowed.shape[1])
    return jnp.where(allowed, 1.0 + lots + 2.0 * wanted, 0).argmax(axis=1).astype(actions.dtype)


def push(stacks: Any, frames: Any, xp: ModuleType = jnp) -> Any:
    return xp.concatenate([stacks[:, 1:], frames[:, None]], axis=1)


def select(rows: Bool[Array, " batch"], chosen: Any, other: Any) -> Any:
    """The `rows` of each array in `chosen`, and the remaining rows from `other`."""
    return jax.tree.map(lambda a, b: jnp.where(jnp.expand_dims(rows, range(1, a.ndim)), a, b), chosen, other)


def check_form(what: str, before: Any, after: Any) -> None:
    """Refuses, as it is traced, an algorithm that changes the shape or the type of what it keeps."""

    def forms(tree: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(tree)
        return {name_of(path): f"{jax.typeof(leaf).dtype}{list(jnp.shape(leaf))}" for path, leaf in leaves}

    old, new = forms(before), forms(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            raise UsageError(
                f"{f'{what} {name}'.strip()} begins as {old.get(name, 'nothing')} but becomes "
                f"{new.get(name, 'nothing')}. Give it its final shape and type from the start, such as 0.0 for 0."
            )
