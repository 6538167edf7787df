"""Acting by a small call at each step, and handing the steps over in a batch when an update is due.

A call pays for each array that it may change, and a store has many. What acting changes fits in one row of words.
The rows are also the record from which the steps are stored later, so a hand-over may come at any time without
changing a bit of the result.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Scalar

from steersman.core.feed import when
from steersman.core.informed import Informed
from steersman.core.learner import Learner, Progress, check_form
from steersman.run.compiling import compiled
from steersman.run.one_kernel import in_one_kernel
from steersman.run.packing import Packed, Packing, packing_of
from steersman.run.signals import deferred_signals
from steersman.run.stepper import Stepper, answer_of
from steersman.storage.trees import is_used_up

STEP, BEGIN, CHOOSE = range(3)
BATCH_WORDS, FEWEST_ROWS = 2**13, 16


class Kept(NamedTuple):
    """The part of a `Progress` that only a hand-over changes."""

    state: Any
    store: Any
    loss: Any
    metrics: Any
    quiet_rows: Any


class Row(NamedTuple):
    """The rest of the progress as a move finds it, and what that move brings."""

    progress: Progress
    learner: Learner
    move: Any
    frames: Any
    columns: Any  # of the `Numbers`
    allowed: Any

    def whole(self, kept: Kept) -> Progress:
        policy = self.progress.policy._replace(state=kept.state)
        return self.progress._replace(policy=policy, store=kept.store, loss=kept.loss, metrics=kept.metrics)

    @property
    def answer(self) -> tuple[Any, ...]:
        return answer_of(self.frames, self.columns.T, self.allowed)

    @property
    def start(self) -> tuple[Any, ...]:
        return self.frames, self.columns[2] > 0, self.allowed


def _apart(progress: Progress) -> tuple[Progress, Kept]:
    kept = Kept(progress.policy.state, progress.store, progress.loss, progress.metrics, np.int32(0))
    rest: Any = {"store": None, "loss": None, "metrics": None}
    return progress._replace(policy=progress.policy._replace(state=None), **rest), kept


@functools.partial(compiled, static=("packings",))
def act(packings: tuple[Packing, Packing], words: Array, of_state: list, row_words: Array) -> Array:
    """The words with which the next row begins."""
    return in_one_kernel(functools.partial(_act, packings), words, of_state, row_words)


def _act(packings: tuple[Packing, Packing], words: Array, of_state: list, row_words: Array) -> Array:
    row, of_kept = packings[0].unpack(Packed(row_words, [])), packings[1]
    state = jax.tree.map(functools.partial(of_kept.leaf, Packed(words, of_state)), of_kept.numbers.state)
    only_state = Kept(state, None, None, None, None)
    learner, progress = row.learner, row.whole(only_state)
    moves = [
        lambda: _apart(learner.follow(progress, *row.answer)[0])[0],
        lambda: _apart(learner.face(progress, *row.start))[0],
        lambda: row.progress,
    ]
    moved = row._replace(progress=jax.lax.switch(row.move, moves)).whole(only_state)
    check_form("The agent's", row.progress, chosen := _apart(learner.choose(moved))[0])
    return packing_of(row.progress).pack(jax.tree.leaves(chosen), jnp).words


@functools.partial(compiled, static=("packings", "has_steps"), donate=("large",))
def hand_over(
    packings: tuple[Packing, Packing], words: Array, large: list, rows: Array, count: Scalar, has_steps: bool = True
) -> Packed:
    """Stores the first `count` of the `rows`, and runs their updates. Without steps, no update is even traced."""

    def take(index: Scalar, kept: Kept) -> Kept:
        row = packings[0].unpack(Packed(rows[index], []))
        learner, needs = row.learner, row.learner.algorithm.needs

        def restart(store: Any) -> Any:
            return learner.restart(row.whole(kept._replace(store=store)), *row.start).store

        def observe(kept: Kept) -> Kept:
            progress = learner.observe(row.whole(kept), *row.answer)
            return _apart(progress)[1]._replace(quiet_rows=needs.quiet_rows(progress.store, progress.clock))

        kept = kept._replace(store=when(row.move == BEGIN, restart, kept.store))
        return when(row.move == STEP, observe, kept) if has_steps else kept

    kept = jax.lax.fori_loop(0, count, take, packings[1].unpack(Packed(words, large)))
    return packings[1].pack(jax.tree.leaves(kept), jnp)


class BatchingStepper:
    """Does what a `Stepper` does. `_count` rows wait for a hand-over, and the next has the latest progress."""

    _count: int
    _acting: tuple[Any, ...]  # the arguments of `act`, but for the row

    def __init__(self, row: Row, progress: Progress) -> None:
        self._of_row, self._of_kept, self._of_start = map(packing_of, (row, _apart(progress)[1], row.progress))
        words, places = self._of_row.pack(jax.tree.leaves(row)).words, self._of_row.numbers
        self._rows = np.tile(words, (max(FEWEST_ROWS, BATCH_WORDS // len(words)), 1))
        self._starts, column = self._rows[:, : self._of_start.size], functools.partial(self._of_row.column, self._rows)
        self._actions, self._moves = column(places.progress.choice.action), column(places.move)
        self._frames, self._columns = column(places.frames), column(places.columns)
        self._allowed = None if row.allowed is None else column(places.allowed)
        self._teaches_at_ends = row.learner.algorithm.needs.teaches_at_ends
        self._large_in_state = packing_of(progress.policy.state).large
        self._unpacked: Progress | None = None
        self.progress = progress

    @property
    def progress(self) -> Progress:
        """Its large arrays are used up by the next step."""
        if self._unpacked is None:
            if self._count and not is_used_up(self._kept):
                with deferred_signals():  # since whoever only reads expects no harm from Ctrl-C
                    self._hand_over(self._count, STEP in self._moves[: self._count])
            row = self._of_row.unpack(Packed(self._rows[0].copy(), []))
            self._unpacked = row.whole(self._of_kept.unpack(self._kept))
        return self._unpacked

    @progress.setter
    def progress(self, progress: Progress) -> None:
        start, kept = _apart(progress)
        self._starts[0], self._unpacked = self._of_start.pack(jax.tree.leaves(start)).words, None
        self._keep(*self._of_kept.pack(jax.tree.leaves(kept)))

    @property
    def actions(self) -> np.ndarray:
        return self._actions[self._count].copy()

    @property
    def allowed(self) -> np.ndarray:
        return self._of_row.leaf(Packed(self._rows[self._count], []), self._of_row.numbers.progress.masks.allowed)

    def apply(self, actions: np.ndarray) -> None:
        self._actions[self._count], self._unpacked = actions, None

    def begin(self, frames: np.ndarray, fresh: np.ndarray, allowed: np.ndarray | None = None) -> None:
        self._columns[self._count, 2] = fresh
        self._move(BEGIN, frames, allowed)

    def choose_again(self, frames: np.ndarray) -> None:
        self._move(CHOOSE, frames, None)

    def step(self, frames: np.ndarray, columns: Sequence[Any], allowed: np.ndarray | None = None) -> float:
        self._columns[self._count] = columns
        self._quiet_rows -= 1
        due = self._quiet_rows < 0 or (self._teaches_at_ends and any(columns[2]))
        self._move(STEP, frames, allowed, due)
        return self._of_kept.leaf(self._kept, self._of_kept.numbers.loss) if due else 0.0

    def _move(self, move: int, frames: np.ndarray, allowed: np.ndarray | None, due: bool = False) -> None:
        at, following, self._unpacked = self._count, self._count + 1, None
        self._moves[at], self._frames[at] = move, frames
        if self._allowed is not None:
            self._allowed[at] = True if allowed is None else allowed
        if due or following == len(self._rows):
            self._hand_over(following)
            following = 0
        self._starts[following] = act(*self._acting, self._rows[at])
        self._count = following

    def _hand_over(self, count: int, has_steps: bool = True) -> None:
        latest = self._count
        self._keep(*hand_over((self._of_row, self._of_kept), *self._kept, self._rows, np.int32(count), has_steps))
        self._starts[0] = self._starts[latest]

    def _keep(self, words: Any, large: list[Any]) -> None:
        self._kept, self._count = Packed(np.asarray(words), large), 0
        self._acting = (self._of_row, self._of_kept), words, large[: self._large_in_state]
        self._quiet_rows = int(self._of_kept.leaf(self._kept, self._of_kept.numbers.quiet_rows))


def stepper_for(learner: Learner, progress: Progress, frames: np.ndarray) -> Stepper | BatchingStepper:
    """Batches pay on a CPU, where most steps bring no update and each step is small."""
    algorithm, allowed = learner.algorithm, progress.masks and progress.masks.allowed
    ours = type(algorithm.needs).__module__.startswith("steersman.")  # a user's subclass may teach at other times
    waits = ours and algorithm.needs.can_wait(len(frames)) and not isinstance(algorithm, Informed)
    if waits and jax.default_backend() == "cpu":
        row = Row(_apart(progress)[0], learner, np.int32(0), frames, np.zeros((4, len(frames)), np.float32), allowed)
        if not packing_of(row).large:
            return BatchingStepper(row, progress)
    return Stepper(learner, progress, frames)
