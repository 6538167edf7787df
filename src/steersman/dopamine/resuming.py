"""A runner's checkpoints, from which it goes on."""

from pathlib import Path
from typing import Any

from steersman.dopamine import adapter
from steersman.dopamine.checkpointer import SENTINEL, Checkpointer
from steersman.dopamine.config import Arguments
from steersman.errors import UsageError


class RunnerCheckpoints(Checkpointer):
    """Each holds the agent's bundle beside the runner's own state. The agent may write more files next to it."""

    def __init__(self, base_dir: Path, runner: Arguments) -> None:
        super().__init__(base_dir / "checkpoints", runner["checkpoint_file_prefix"])
        if self._prefix == adapter.PREFIX:
            raise runner.error("checkpoint_file_prefix", "The prefix 'agent' is that of saved agents. Choose another.")
        self._override = Arguments("get_latest_checkpoint_number")["override_number"]

    def start(self) -> int:
        """The iteration after which to go on, or −1."""
        return max(self._numbers(), default=-1) if self._override is None else self._override

    def is_due(self, iteration: int) -> bool:
        return iteration % self._frequency == 0

    def drop_after(self, iteration: int) -> None:
        for later in reversed(self._numbers()):
            if later > iteration:
                (self._folder / f"{SENTINEL}{later}").unlink()

    def save(self, iteration: int, agent: Any, state: dict[str, Any]) -> None:
        adapter.tidy(self._folder)  # the blocks of a deleted checkpoint may be damaged, and must not be used again
        bundle = getattr(agent, "bundle_and_checkpoint", lambda *_: None)(str(self._folder), iteration)
        self._write(iteration, {"agent": bundle, **state})
        adapter.tidy(self._folder)

    def restore(self, iteration: int, agent: Any, *, to_learn: bool) -> dict[str, Any]:
        """Unbundles `agent`, and returns the runner's state. An agent that is not `to_learn` may lack the means."""
        folder = self._folder
        if iteration not in (held := self._numbers()):
            raise UsageError(f"{folder} has no checkpoint {iteration}, only {held}. Set override_number to one.")
        if not (state := self.load_checkpoint(iteration)):
            sentinel = folder / f"{SENTINEL}{iteration}"
            raise UsageError(f"Checkpoint {iteration} is incomplete. Delete {sentinel} to go back to the one before.")
        if state["agent"] is None or not hasattr(agent, "unbundle"):
            if to_learn:
                raise UsageError(
                    f"{folder.parent} holds {iteration + 1} iterations, but their agent cannot go on: that takes "
                    "bundle_and_checkpoint, which returns its state, and unbundle. Choose another base_dir."
                )
        elif agent.unbundle(str(folder), iteration, state["agent"]) is False:
            raise UsageError(f"The agent could not unbundle checkpoint {iteration} in {folder}. Nothing has changed.")
        return state
