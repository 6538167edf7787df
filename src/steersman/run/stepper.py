"""A learner's progress, and the compiled calls that move it on by one step from the host."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from steersman.core.learner import Learner, Progress, check_form
from steersman.run.compiling import CACHE, compiled
from steersman.run.memory import LARGE_STORE, release_freed_memory, size_of
from steersman.run.packing import Packed, Packing, packing_of

Numbers = Float[Array, "copies 4"]  # the reward, and whether the episode terminated, it ended, and the copy was idle
Move = Callable[..., Progress]


def _begin(learner: Learner, progress: Progress, frames: Array, numbers: Numbers, allowed: Array | None) -> Progress:
    return learner.choose(learner.restart(progress, frames, numbers[:, 2] > 0, allowed))


def answer_of(frames: Array, numbers: Numbers, allowed: Array | None) -> tuple[Any, ...]:
    """As `Learner.observe` takes it."""
    terminated, ended, idle = numbers.T[1:] > 0
    return frames, numbers[:, 0], terminated, ended, allowed, idle if len(idle) > 1 else None


def _observe(learner: Learner, progress: Progress, *inputs: Any) -> Progress:
    return learner.observe(progress, *answer_of(*inputs))


def _choose(learner: Learner, progress: Progress, *_: Any) -> Progress:
    return learner.choose(progress)


def _step(learner: Learner, progress: Progress, *inputs: Any) -> Progress:
    return learner.choose(_observe(learner, progress, *inputs))


@functools.partial(compiled, static=("move", "packings"), donate=("of_progress",))
def packed_call(
    move: Move, packings: tuple[Packing, ...], words: Array, of_learner: list, of_progress: list, of_inputs: list
) -> Packed:
    """`move` on the learner, the progress and the inputs, whose small leaves are all in `words`."""
    parts = jnp.split(words, np.cumsum([packing.size for packing in packings[:-1]]))
    packed = map(Packed, parts, (of_learner, of_progress, of_inputs))
    learner, progress, inputs = map(Packing.unpack, packings, packed)
    moved = move(learner, progress, *inputs)
    check_form("The agent's", progress, moved)  # or each later leaf would be read from the wrong words
    return packings[1].pack(jax.tree.leaves(moved), jnp)


class Stepper:
    """The small leaves of the progress rest on the host between calls, and the large ones on the device."""

    def __init__(self, learner: Learner, progress: Progress, frames: np.ndarray) -> None:
        self._no_numbers = np.zeros((len(frames), 4), np.float32)
        self._all = np.ones(progress.masks.allowed.shape, bool) if progress.masks else None
        self._packings = tuple(map(packing_of, (learner, progress, (frames, self._no_numbers, self._all))))
        self._learner, self._own = self._packings[0].pack(jax.tree.leaves(learner)), self._packings[1]
        self._call = packed_call.for_short_runs if learner.algorithm.needs.short_runs else packed_call
        self._unpacked: Progress | None = None
        self.progress = progress
        # In one call, choosing would page in the large scratch memory of an update on images every time.
        self._in_two = frames.dtype == np.uint8 and jax.default_backend() == "cpu"
        self._compile_ahead = self._in_two and size_of(progress.store) >= LARGE_STORE

    @property
    def progress(self) -> Progress:
        """Its large arrays are used up by the next step."""
        if self._unpacked is None:
            self._unpacked = self._own.unpack(self._packed)
        return self._unpacked

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self._packed = self._own.pack(jax.tree.leaves(progress))
        self._unpacked = None

    @property
    def actions(self) -> np.ndarray:
        return np.asarray(self._own.leaf(self._packed, self._own.numbers.choice.action))

    @property
    def allowed(self) -> np.ndarray:
        return self._own.leaf(self._packed, self._own.numbers.masks.allowed)

    def apply(self, actions: np.ndarray) -> None:
        """These were taken in place of the chosen ones."""
        self.progress = self.progress._replace(choice=self.progress.choice._replace(action=actions))  # type: ignore[arg-type]

    def begin(self, frames: np.ndarray, fresh: np.ndarray, allowed: np.ndarray | None = None) -> None:
        """Starts the `fresh` copies from their frames, and chooses."""
        numbers = self._no_numbers.copy()
        numbers[:, 2] = fresh
        self._run(_begin, frames, numbers, allowed)

    def choose_again(self, frames: np.ndarray) -> None:
        self._run(_choose, frames, self._no_numbers, None)

    def step(self, frames: np.ndarray, columns: Sequence[Any], allowed: np.ndarray | None = None) -> float:
        """Stores, learns and chooses, given the `columns` of the `Numbers`. Returns the loss."""
        numbers = np.array(columns, np.float32).T
        if self._compile_ahead:  # so that the compiler's memory is gone before an update needs its own
            for move in (_begin, _observe):
                release_freed_memory()
                with CACHE:
                    self._call.lower(move, *self._arguments(frames, numbers, allowed)).compile()
            release_freed_memory()
            self._compile_ahead = False
        if self._in_two:
            self._run(_observe, frames, numbers, allowed)
            self._run(_begin, frames, self._no_numbers, allowed)
        else:
            self._run(_step, frames, numbers, allowed)
        return self._own.leaf(self._packed, self._own.numbers.loss)

    def _arguments(self, frames: np.ndarray, numbers: np.ndarray, allowed: np.ndarray | None) -> tuple[Any, ...]:
        masks = () if self._all is None else (self._all if allowed is None else allowed,)
        words, large = self._packings[2].pack((frames, numbers, *masks), np, (self._learner.words, self._packed.words))
        return self._packings, words, self._learner.large, self._packed.large, large

    def _run(self, move: Move, *inputs: Any) -> None:
        words, large = self._call(move, *self._arguments(*inputs))
        self._packed, self._unpacked = Packed(np.asarray(words), large), None
