"""Replay in NumPy, for use on its own with any framework. Does not import JAX."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic

from steersman.errors import NonFiniteError, UsageError, unknown
from steersman.options import Count, Share, checked
from steersman.replay.room import check_room, room_on_host
from steersman.replay.standalone import host_ring, host_saving, host_trees
from steersman.replay.standalone.host_batches import Envs, Rows, equally_long, same_rows
from steersman.replay.standalone.host_fields import Field, conform_extras, named, numbers
from steersman.replay.standalone.host_frames import Frames, non_finite
from steersman.replay.standalone.host_samplers import Sampler, choose
from steersman.replay.windows import MAX_N_STEP

_BROKEN_OFF = (
    "observation is not the last next_observation, so multi-step returns close there as at a time limit. "
    "Add one environment's steps in order, and call abandon_episode where an episode breaks off."
)
_REALS, _BOOLS = (float, int, np.floating), (bool, np.bool_)
_REWARD = Field("reward", (), np.dtype(np.float32))
_FLAG = Field("flag", (), np.dtype(bool), " Give True or False for each reward.")
_INDEX = Field("index", (), np.dtype(np.int64))
_SAMPLERS = ("prioritized", "uniform", "sequential")
_PRIORITY_DEFAULTS = {"alpha": 0.6, "beta": 0.4, "anneal_steps": 100_000, "normalize": "batch"}


class Sample(NamedTuple):
    """A batch of n-step transitions. The target for each is `reward + discount * V(next_observation)`."""

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray  # the discounted return of the k ≤ n steps of the window
    next_observation: np.ndarray  # what was seen after those k steps
    discount: np.ndarray  # γᵏ, or 0 if the episode terminated
    weight: np.ndarray  # the importance weight, at most 1
    index: np.ndarray  # type: ignore[assignment]  # how many steps were added before this one
    extras: dict[str, np.ndarray]  # what was added with the window's first step


class PrioritizedReplayBuffer:
    """A ring of the latest `capacity` steps, drawn in proportion to priority^`alpha` (Schaul et al. 2016).

    The exponent of the importance weights rises from `beta` to 1 over the first `anneal_steps` adds. Weights are
    divided by the largest in the batch, or with `normalize="buffer"` by the largest that any stored step could get.
    `observation_space` and `action_space` are anything with a `shape` and a `dtype`, such as Gymnasium spaces or
    example arrays; without them, the first step added decides.

    With `frame_stack` > 1, add single frames: each is stored once, and samples have stacks along their second axis.
    With that or `n_step` > 1, add one environment's steps in order. Another `sampler` draws without priorities:
    "uniform", "sequential", or a function `(stored: range, batch_size, rng)` that returns indices from `stored`.

    With `num_envs`, each `add` takes one step of a vector environment. The row that follows the end of an episode is
    left out, since Gymnasium by default spends it on the reset; `skip_resets=False` keeps it. `gamma` is the discount
    per step, and `seed` decides the draws.
    """

    _last_drawn: int
    _top: float

    def __init__(
        self,
        capacity: int,
        *,
        alpha: float = 0.6,
        beta: float = 0.4,
        anneal_steps: int = 100_000,
        n_step: int = 1,
        gamma: float = 0.99,
        frame_stack: int = 1,
        num_envs: int | None = None,
        skip_resets: bool = True,
        sampler: Literal["prioritized", "uniform", "sequential"] | Sampler = "prioritized",
        normalize: Literal["batch", "buffer"] = "batch",
        observation_space: Any = None,
        action_space: Any = None,
        seed: int | None = None,
    ) -> None:
        self._capacity: int = checked("capacity", capacity, Count)
        self._alpha: float = checked("alpha", alpha, Share)
        self._first_beta: float = checked("beta", beta, Share)
        self._anneal_steps: int = checked("anneal_steps", anneal_steps, Count)
        self._n_step: int = checked("n_step", n_step, Annotated[Count, pydantic.Field(le=MAX_N_STEP)])
        self._gamma: float = checked("gamma", gamma, Share)
        if not callable(sampler) and checked("sampler", sampler, str) not in _SAMPLERS:
            raise unknown("sampler", sampler, _SAMPLERS)
        self._options: dict[str, Any] = {
            "capacity": self._capacity,
            "alpha": self._alpha,
            "beta": self._first_beta,
            "anneal_steps": self._anneal_steps,
            "n_step": self._n_step,
            "gamma": self._gamma,
            "frame_stack": checked("frame_stack", frame_stack, Annotated[Count, pydantic.Field(le=64)]),
            "sampler": sampler,
            "normalize": checked("normalize", normalize, Literal["batch", "buffer"]),
        }
        self._num_envs: int | None = None if num_envs is None else checked("num_envs", num_envs, Count)
        skip_resets = checked("skip_resets", skip_resets, bool)
        if self._num_envs:
            self._options |= {"num_envs": self._num_envs, "skip_resets": skip_resets}
            if self._num_envs > self._capacity:
                raise UsageError(f"A capacity of {capacity} cannot hold one step of {num_envs} environments. Raise it.")
            if self._options["frame_stack"] > 1:
                raise UsageError(
                    "frame_stack needs the steps of one environment, so it cannot go with num_envs. Leave it out and "
                    "wrap each environment in gymnasium.wrappers.FrameStackObservation, or give each its own buffer."
                )
        elif not skip_resets:
            raise UsageError("skip_resets has no effect without num_envs. Leave it out, or give num_envs.")
        self._prioritized = sampler == "prioritized"
        for name, default in _PRIORITY_DEFAULTS.items():
            if not self._prioritized and self._options[name] != default:
                raise _needs_priorities(name)
        self._rng = np.random.default_rng(None if seed is None else checked("seed", seed, pydantic.NonNegativeInt))
        self._declared = {
            name: Field.of_space(name, space)
            for name, space in [("observation", observation_space), ("action", action_space)]
            if space is not None
        }
        self.clear()

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    @property
    def capacity(self) -> int:
        """The most steps that it holds."""
        return self._capacity

    @property
    def add_count(self) -> int:
        """The steps added since the buffer was made or cleared, those overwritten included."""
        return self._added

    @property
    def beta(self) -> float:
        """The exponent of the importance weights, as annealed so far."""
        return self._first_beta + (1 - self._first_beta) * min(1, self._added / self._anneal_steps)

    def add(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        extras: Mapping[str, Any] | None = None,
        *,
        consecutive: bool = False,
    ) -> None:
        """Copies one step or a batch in, with the top priority. Whatever is refused leaves the buffer as it was.

        `reward`, `next_observation`, `terminated` and `truncated` are what the environment's `step` returned. `extras`
        are further numbers or arrays, by name. Every step must have the same ones.

        If `reward` has an axis, everything has a row for each step. With `n_step` or `frame_stack` > 1, say that the
        rows are the `consecutive` steps of one environment, unless the buffer was made with `num_envs`.
        """
        # Plain scalars skip `numbers` and `conform`, which would double the time of an add.
        if self._num_envs or (not isinstance(reward, _REALS) and (reward := numbers("reward", reward)).ndim):
            rows = Rows(observation, action, numbers("reward", reward), next_observation, terminated, truncated)
            self._add_batch(rows, named(extras), consecutive)
            return
        if not self._added:
            self._begin(observation, action, extras)
        observation = self._observation.conform(observation)
        action = self._action.conform(action)
        next_observation = self._observation.conform(next_observation, "next_observation")
        if not (isinstance(terminated, _BOOLS) and isinstance(truncated, _BOOLS)):
            terminated, truncated = _FLAG.conform(terminated, "terminated"), _FLAG.conform(truncated, "truncated")
        if extras is not None or self._extras:
            extras = conform_extras({name: field for name, (field, _) in self._extras.items()}, extras)
        if self._frames:
            self._frames.check(*(frames := (self._added, self._under_way(), observation, next_observation)))
            observation = next_observation = np.array(self._added, np.int64)  # by which the frames are found again
        elif self._n_step > 1 and self._breaks_off(observation):
            warnings.warn(_BROKEN_OFF, stacklevel=2)
            self.abandon_episode()
        step = (observation, action, float(reward), next_observation, bool(terminated), bool(truncated))
        fault = host_ring.add(*self._ring, self._added, *step, (self._top or 1.0) ** self._alpha)
        if fault != host_ring.NO_FAULT:
            raise non_finite(host_ring.CHECKED[fault], self._added)
        if self._frames:
            self._frames.add(*frames)
        if extras:
            for name, (_, column) in self._extras.items():
                column[self._added % self._capacity] = extras[name]
        self._added += 1

    def abandon_episode(self) -> None:
        """Marks the newest step as truncated, so that no window joins it to the next one added.

        With `num_envs`, does so for every environment, and takes the next row of each for a real step.
        """
        if self._envs:
            self._envs.newest[:] = -1
        elif self._added:
            self._flags[(self._added - 1) % self._capacity, host_ring.ENDED] = True

    def sample(self, batch_size: int, *, beta: float | None = None) -> Sample:
        """Draws `batch_size` steps: by priority, one from each equal part of the total.

        `beta` overrides the schedule.
        """
        if not self._prioritized and beta is not None:
            raise _needs_priorities("beta")
        # Plainly valid values skip `checked`, for speed.
        if not (type(batch_size) is int and 0 < batch_size < 2**31):
            batch_size = checked("batch_size", batch_size, Count)
        if not (type(beta) is float and 0 <= beta <= 1):
            beta = self.beta if beta is None else checked("beta", beta, Share)
        if not self._added:
            raise UsageError("Cannot sample from an empty buffer. Add a step first.")
        successors = self._envs.successors if self._envs else None
        if self._prioritized:
            uniforms = self._rng.random(batch_size)
            arrays = host_ring.sample(*self._ring, successors, self._added, uniforms, beta, self._n_step, self._gamma)
        else:
            stored = range(self._added - len(self), self._added)
            index = choose(self._options["sampler"], stored, batch_size, self._rng, self._last_drawn)
            drawn, self._last_drawn = (index % self._capacity, np.ones(batch_size, np.float32)), int(index[-1])
            arrays = host_ring.gather(*self._ring[:-1], successors, self._added, *drawn, self._n_step, self._gamma)
        batch = Sample._make((*arrays, {}))
        for name, (_, column) in self._extras.items():
            batch.extras[name] = column[batch.index % self._capacity]
        if self._frames:
            before, after = self._frames.stacks(batch.observation), self._frames.stacks(batch.next_observation, ahead=1)
            return batch._replace(observation=before, next_observation=after)
        return batch

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets the priorities at a sample's `index` to |`errors`| + 1e-6, skipping steps that have been overwritten.

        The first update also gives its largest priority to every other step, in place of the placeholder.
        """
        if not self._prioritized:
            raise _needs_priorities("update_priorities")
        index, errors = numbers("index", index), numbers("errors", errors)
        if index.ndim != 1 or errors.shape != index.shape:
            raise UsageError(
                f"index has shape {index.shape} and errors {errors.shape}, but both must be flat and equally long. "
                "Give one error for each index."
            )
        if not len(index):
            return
        if index.dtype.kind not in "iu":
            raise UsageError(f"index must hold integers, not {index.dtype}. Pass the index of a sample.")
        index, errors = index.astype(np.int64, copy=False), errors.astype(np.float64, copy=False)
        fault, self._top = host_ring.update(
            self._trees, self._capacity, self._added, index, errors, self._alpha, self._top
        )
        if fault == host_ring.NO_FAULT:
            return
        if not 0 <= index[fault] < self._added:
            raise UsageError(f"No step has the index {index[fault]}. Pass the index of a sample of this buffer.")
        raise NonFiniteError(
            f"The error for index {index[fault]} is {errors[fault]}, so no priority was changed. "
            "Check whether the learner has diverged."
        )

    def clear(self) -> None:
        """Forgets every step and priority. Indices and the schedule of `beta` start again from 0."""
        self._trees = host_trees.empty(self._capacity, with_min=self._options["normalize"] == "buffer")
        self._added: int = 0
        self._last_drawn = -1
        self._top = 0.0  # the priority of new steps, unknown until the first update; any constant will do
        self._ring: tuple[np.ndarray, ...] = ()
        self._frames: Frames | None = None
        self._envs: Envs | None = None
        self._extras: dict[str, tuple[Field, np.ndarray]] = {}

    def save(self, path: Path | str) -> None:
        """Writes one compressed file at `path`, with the priorities and the state of the draws.

        A kill spares the old file.
        """
        host_saving.save(self, Path(path))

    @classmethod
    def load(cls, path: Path | str, *, sampler: Sampler | None = None) -> Self:
        """The buffer saved at `path`. Nothing is unpickled, so a `sampler` of your own must be given again."""
        return host_saving.load(cls, Path(path), sampler)

    def _add_batch(self, rows: Rows, extras: Mapping[str, Any], consecutive: bool) -> None:
        self._check_batch(rows.reward.shape, consecutive)
        rows = Rows(**equally_long(rows._asdict(), count := len(rows.reward)))
        extras = equally_long(extras, count)
        if not count:
            return
        if not self._added:
            self._begin(rows.observation[0], rows.action[0], {name: array[0] for name, array in extras.items()})
        rows = rows.conform((self._observation, self._action, _REWARD, self._observation, _FLAG, _FLAG))
        extras = conform_extras({name: field for name, (field, _) in self._extras.items()}, extras, Field.conform_rows)
        if self._envs:
            kept, goes_on, broken = self._envs.sort(rows, self._ring[3], self._flags[:, host_ring.ENDED])
            if self._n_step > 1 and broken.any():
                warnings.warn(_BROKEN_OFF, stacklevel=3)
            rows, extras = Rows._make(array[kept] for array in rows), {name: extras[name][kept] for name in extras}
            self._envs.link(kept, goes_on, self._store(rows, extras))
        elif self._frames or self._n_step > 1:
            self._add_consecutive(rows, extras)
        else:
            self._store(rows, extras)

    def _check_batch(self, shape: tuple[int, ...], consecutive: bool) -> None:
        """`shape` is that of the rewards."""
        if self._num_envs:
            if consecutive or shape != (self._num_envs,):
                given = "consecutive=True" if consecutive else f"a reward of shape {shape}"
                raise UsageError(
                    f"With num_envs={self._num_envs}, add takes one row for each environment, but it got {given}. "
                    "Add each step of the vector environment whole, or make the buffer without num_envs."
                )
        elif len(shape) > 1:
            raise UsageError(f"reward has shape {shape}. Give a number for one step, or a flat array for a batch.")
        elif not consecutive and (self._n_step > 1 or self._options["frame_stack"] > 1):
            # The values cannot tell: one environment may well start where its neighbour has just arrived.
            raise UsageError(
                "With n_step or frame_stack above 1, rows of different environments must not be joined, so say what "
                "this batch holds. Pass consecutive=True for steps of one environment in order, or make the buffer "
                "with num_envs for one step of each of several."
            )

    def _add_consecutive(self, rows: Rows, extras: Mapping[str, np.ndarray]) -> None:
        newest = (self._added - 1) % self._capacity
        last = self._frames.start_of(self._added) if self._frames else self._ring[3][[newest]]
        follows = [same_rows(rows.observation[:1], last), same_rows(rows.observation[1:], rows.next_observation[:-1])]
        goes_on = np.append(self._under_way(), ~rows.ended[:-1])
        if (broken := goes_on & ~np.concatenate(follows)).any():
            if self._frames:
                raise UsageError(
                    f"The observation in row {broken.argmax()} is not the last next_observation, but frame_stack keeps "
                    "them as one. Where an episode breaks off, set truncated, or call abandon_episode between batches."
                )
            warnings.warn(_BROKEN_OFF, stacklevel=4)
            if broken[0]:
                self.abandon_episode()
            rows = rows._replace(truncated=rows.truncated | np.append(broken[1:], False))
        if self._frames:
            steps = np.arange(self._added, self._added + len(goes_on), dtype=np.int64)
            for frames in zip(steps.tolist(), goes_on.tolist(), rows.observation, rows.next_observation, strict=True):
                self._frames.add(*frames)
            rows = rows._replace(observation=steps, next_observation=steps)
        self._store(rows, extras)

    def _store(self, rows: Rows, extras: Mapping[str, np.ndarray]) -> np.ndarray:
        """Writes what has been conformed to the columns, and returns the slots of the rows that the ring keeps."""
        self._added += len(rows.reward)
        slots = np.arange(self._added - min(len(rows.reward), self._capacity), self._added) % self._capacity
        flags = (self._flags[:, host_ring.TERMINATED], self._flags[:, host_ring.ENDED])
        columns = (*self._ring[:4], *flags, *(column for _, column in self._extras.values()))
        for column, array in zip(columns, (*rows[:5], rows.ended, *extras.values()), strict=True):
            column[slots] = array[-self._capacity :]
        host_ring.put_all(self._trees, slots, (self._top or 1.0) ** self._alpha)
        return slots

    def _under_way(self) -> bool:
        """Whether the newest step's episode goes on."""
        return self._added > 0 and not self._flags[(self._added - 1) % self._capacity, host_ring.ENDED]

    def _breaks_off(self, observation: np.ndarray) -> bool:
        """Whether a step from this `observation`, if it can be stored, does not follow on the episode under way."""
        last = self._ring[3][(self._added - 1) % self._capacity]
        # Both have the field's shape, so this skips the checks of `array_equal`.
        return bool(self._under_way() and (observation != last).any() and np.isfinite(observation).all())

    def _begin(self, observation: Any, action: Any, extras: Mapping[str, Any] | None) -> None:
        """Makes the columns for steps like this first one."""
        first = {"observation": observation, "action": action}
        fields = [self._declared.get(name) or Field.of_value(name, value) for name, value in first.items()]
        self._check_room(*(fields := fields + Field.of_extras(extras)))
        self._allocate(*fields)

    def _check_room(self, observation: Field, *others: Field) -> None:
        """Memory is taken only as it is written, so a buffer that is too large would be killed when it had filled."""
        kept = (observation,) * (1 if self._options["frame_stack"] > 1 else 2) + others
        needed = self._capacity * sum(math.prod(field.shape) * field.dtype.itemsize for field in kept)
        check_room("This buffer", needed, room_on_host(), "Lower its capacity.")

    def _allocate(self, observation: Field, action: Field, *extras: Field) -> None:
        self._observation, self._action, stack = observation, action, self._options["frame_stack"]
        self._extras = {field.name: (field, field.column(self._capacity)) for field in extras}
        self._frames = Frames(observation, self._capacity, stack) if stack > 1 else None
        self._envs = Envs(self._num_envs, self._capacity, self._options["skip_resets"]) if self._num_envs else None
        observations, next_observations = (
            (_INDEX if self._frames else observation).column(self._capacity) for _ in range(2)
        )
        actions, rewards = self._action.column(self._capacity), np.zeros(self._capacity, np.float32)
        self._flags = np.zeros((self._capacity, 2), bool)
        self._ring = (observations, actions, rewards, next_observations, self._flags, self._trees)


def _needs_priorities(name: str) -> UsageError:
    return UsageError(f'{name} has no effect unless sampler="prioritized". Leave it out, or change the sampler.')
