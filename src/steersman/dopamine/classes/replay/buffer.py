"""A store of the items that an accumulator makes, from which a sampler draws."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from steersman.dopamine import states
from steersman.dopamine.checkpointer import SUFFIX
from steersman.dopamine.classes.logger import keep_last
from steersman.dopamine.classes.replay.elements import from_columns, to_columns
from steersman.dopamine.config import Arguments
from steersman.dopamine.overrides import refuse_overrides
from steersman.errors import UsageError
from steersman.options import Whole, checked
from steersman.storage.plain_pickle import numbered

PREFIX = "replay_buffer."


class ReplayBuffer:
    """Keeps the latest `max_capacity` items, each under the count of those before it.

    The `transition_accumulator` makes items of steps, and the `sampling_distribution` draws `batch_size` of them.
    `compress` keeps their states compressed. `save` keeps its last `checkpoint_duration` files.

    What is left at None comes from the gin files, or else is: batches of 32, a million items, the last 4 checkpoints,
    and compression. `steersman.replay.PrioritizedReplayBuffer` is faster, and keeps each frame once.
    """

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, ("_make_checkpoint_manager",), "Override save and load.")

    def __init__(
        self,
        transition_accumulator: Any,
        sampling_distribution: Any,
        *,
        batch_size: int | None = None,
        max_capacity: int | None = None,
        checkpoint_duration: int | None = None,
        compress: bool | None = None,
    ) -> None:
        sizes = {"batch_size": batch_size, "max_capacity": max_capacity, "checkpoint_duration": checkpoint_duration}
        given = Arguments.unless_none("ReplayBuffer", **sizes, compress=compress)
        self._batch_size, self._max_capacity, self._checkpoint_duration = (given[name] for name in sizes)
        self._transition_accumulator, self._sampling_distribution = transition_accumulator, sampling_distribution
        self._compress, self.add_count = given["compress"], 0
        self._memory: dict[int, Any] = {}

    def add(self, transition: Any, **kwargs: Any) -> None:
        """The `kwargs`, such as `priority`, go to the sampler with each item that the step completes."""
        for item in self._transition_accumulator.accumulate(transition):
            if (oldest := self.add_count - self._max_capacity) in self._memory:  # first, so that the sampler has room
                self._sampling_distribution.remove(oldest)
                del self._memory[oldest]
            item = item.pack() if self._compress else item
            self._sampling_distribution.add(self.add_count, **kwargs)
            self._memory[self.add_count] = item
            self.add_count += 1

    def sample(self, size: int | None = None, *, with_sample_metadata: bool = False) -> Any:
        """One item whose fields have a batch axis of `size`, by default `batch_size`.

        `with_sample_metadata` also returns the sampler's keys and probabilities.
        """
        drawn = self._sampling_distribution.sample(self._batch_size if size is None else size)
        items = [self._memory[key].unpack() if self._compress else self._memory[key] for key in drawn.keys]
        batch = jax.tree.map(lambda *rows: np.stack(rows), *items)
        return (batch, drawn) if with_sample_metadata else batch

    def update(self, keys: Any, **kwargs: Any) -> None:
        """The `kwargs`, such as `priorities`, go to the sampler."""
        self._sampling_distribution.update(keys, **kwargs)

    def clear(self) -> None:
        """Forgets every item, and clears the accumulator and the sampler."""
        self._memory, self.add_count = {}, 0
        for part in (self._transition_accumulator, self._sampling_distribution):
            part.clear()

    def to_state_dict(self) -> dict[str, Any]:
        """The items, with the states of the accumulator and the sampler."""
        return {
            "add_count": self.add_count,
            "compress": self._compress,
            "items": to_columns(list(self._memory.values())),
            "accumulator": self._transition_accumulator.to_state_dict(),
            "sampler": self._sampling_distribution.to_state_dict(),
        }

    def from_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes on a saved state, which needs the same `compress` and room for its items."""
        items, count, compress = (
            list(from_columns(state_dict["items"])),
            state_dict["add_count"],
            state_dict["compress"],
        )
        if len(items) > self._max_capacity or compress != self._compress:
            raise UsageError(f"The saved buffer needs compress={compress} and a max_capacity of {len(items)} or more.")
        self._sampling_distribution.from_state_dict(state_dict["sampler"])
        self._transition_accumulator.from_state_dict(state_dict["accumulator"])
        self._memory, self.add_count = dict(enumerate(items, count - len(items))), count

    def save(self, checkpoint_dir: Path | str, iteration_number: int) -> None:
        """Writes `replay_buffer.<iteration_number>.safetensors`. The last `checkpoint_duration` stay."""
        path = _path(checkpoint_dir, iteration_number)
        states.write(path, self.to_state_dict())
        keep_last(numbered(path.parent, PREFIX, SUFFIX), iteration_number, self._checkpoint_duration)

    def load(self, checkpoint_dir: Path | str, iteration_number: int) -> None:
        """Takes on the state that `save` wrote."""
        self.from_state_dict(states.read(_path(checkpoint_dir, iteration_number)))


def _path(folder: Path | str, number: int) -> Path:
    return Path(folder, f"{PREFIX}{checked('iteration_number', number, Whole)}{SUFFIX}")
