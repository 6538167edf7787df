"""Numbered checkpoints of any data, of which the newest few are kept."""

from pathlib import Path
from typing import Any

from steersman.dopamine import states
from steersman.dopamine.config import Arguments
from steersman.errors import UsageError
from steersman.files import write_text
from steersman.options import Whole, checked
from steersman.storage.plain_pickle import numbered

SENTINEL = "sentinel_checkpoint_complete."
SUFFIX = ".safetensors"


def get_latest_checkpoint_number(base_directory: Path | str, override_number: int | None = None) -> int:
    """The number of the newest complete checkpoint in `base_directory`, or −1 if there is none.

    An `override_number`, given here or in the gin files, is returned in its place.
    """
    number = Arguments.unless_none("get_latest_checkpoint_number", override_number=override_number)["override_number"]
    return max(numbered(Path(base_directory), SENTINEL), default=-1) if number is None else number


class Checkpointer:
    """Writes `<prefix>.<number>.safetensors` in `base_directory`, and then a sentinel file that declares it complete.

    The prefix is `checkpoint_file_prefix` ("ckpt"). `settings` are `checkpoint_frequency` (1), `checkpoint_duration`
    (4: so many stay) and `keep_every` (its multiples stay too). Those that are left out come from the gin files.
    """

    def __init__(self, base_directory: Path | str, checkpoint_file_prefix: str | None = None, **settings: Any) -> None:
        prefix = {} if checkpoint_file_prefix is None else {"checkpoint_file_prefix": checkpoint_file_prefix}
        given = Arguments("Checkpointer", {**prefix, **settings})
        self._folder, self._prefix = Path(base_directory), f"{given['checkpoint_file_prefix']}."
        self._frequency, self._duration = given["checkpoint_frequency"], given["checkpoint_duration"]
        self._keep_every = given["keep_every"]

    def save_checkpoint(self, iteration_number: int, data: Any) -> None:
        """Saves `data`, or its `to_state_dict()`, if the number is a multiple of `checkpoint_frequency`."""
        number = checked("iteration_number", iteration_number, Whole)
        if number % self._frequency:
            return
        if (latest := max(self._numbers(), default=number)) > number:
            raise UsageError(f"{self._folder} is at checkpoint {latest}. Go on from there, or choose another folder.")
        self._write(number, data.to_state_dict() if hasattr(data, "to_state_dict") else data)

    def load_checkpoint(self, iteration_number: int, into: Any = None) -> Any:
        """The saved data, or None if there is no such checkpoint. It also goes to the `from_state_dict` of `into`."""
        path = self._path(checked("iteration_number", iteration_number, Whole))
        if not path.exists():
            if path.with_suffix("").exists():
                raise UsageError(f"{path.with_suffix('')} is a pickle of Dopamine's own, which is not loaded here.")
            if into is not None:
                raise UsageError(f"There is no {path}. The checkpoints there are {self._numbers()}.")
            return None
        data = states.read(path)
        if into is not None:
            into.from_state_dict(data)
        return data

    def _numbers(self) -> list[int]:
        """Those of the complete checkpoints, from the oldest."""
        return list(numbered(self._folder, SENTINEL))

    def _write(self, number: int, data: Any) -> None:
        states.write(self._path(number), data)
        write_text(self._folder / f"{SENTINEL}{number}", "done")
        held = self._numbers()
        kept = {*held[-self._duration :], *(n for n in held if self._keep_every and n % self._keep_every == 0)}
        for files in (numbered(self._folder, SENTINEL), numbered(self._folder, self._prefix, SUFFIX)):
            for stale in files.keys() - kept:
                files[stale].unlink()

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._prefix}{number}{SUFFIX}"
