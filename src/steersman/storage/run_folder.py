"""The folder in which a run keeps its settings, log, checkpoints and pictures."""

import contextlib
import csv
import itertools
import json
import os
import tomllib
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from steersman.errors import UsageError, differences
from steersman.files import LOCK, PARTIAL, check_format, csv_cell, lock_folder, read_toml, replacing, write_text
from steersman.storage import checkpoint
from steersman.storage.plain_pickle import numbered

KEPT_CHECKPOINTS = 2
# Of version 0.1.
FORMER_DEFAULTS = {"kappa": 1.0, "network": "mlp", "use_action_masks": False, "cutoff": 0.05, "_noisy_epsilon": 0.0}
FORMER_STEERING = {"imagination": False, "activation": "tanh"}  # NAF's, in its presets steering and beamline
FORMER_CORRECTORS = {
    "svd": {"distrust": 0.0},
    "response": {"distrust": 0.0, "_descend": True},
}  # options that it lacked


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._config, self._evaluations = self.path / "config.toml", self.path / "evaluations.csv"
        self.best = self.path / "best"

    def checkpoints(self) -> list[Path]:
        """From the oldest to the newest."""
        return sorted(self.path.glob("checkpoints/step-" + "[0-9]" * 10 + ".safetensors"))

    def saved_steps(self) -> int:
        return max((int(path.stem.removeprefix("step-")) for path in self.checkpoints()), default=0)

    def settings(self) -> dict[str, Any]:
        """Those of the run that has left a checkpoint here, if any."""
        return read_toml(self._config) if os.path.exists(self._config) and self.checkpoints() else {}  # noqa: PTH110 (never raises)

    def check_holds(self, config: Mapping[str, Any]) -> None:
        """Refuses a folder that is neither new, nor empty, nor that of the run with this `config`."""
        try:
            is_run = self._config.exists()
        except OSError as error:
            raise UsageError(f"Cannot use {self.path}: {error.strerror}. Choose another folder.") from None
        if not is_run:
            if self.path.exists() and (not self.path.is_dir() or any(map(_matters, self.path.iterdir()))):
                raise UsageError(f"{self.path} exists and is not a run folder. Choose a new or empty folder.")
            return
        held = read_toml(self._config)
        if not isinstance(held.get("run"), dict) or "format" not in held["run"]:
            raise UsageError(f"{self._config} was not written by a run. Choose a new or empty folder.")
        check_format(self._config, held["run"]["format"], checkpoint.FORMAT)
        if changes := config_differences(held, tomllib.loads(tomli_w.dumps(config))):
            raise UsageError(
                f"{self.path} holds a different run: {'; '.join(changes[:4])}. "
                "Choose another folder, or repeat that run's settings to resume it."
            )

    def check_continued_by(self, steps: int, episodes: Mapping[str, np.ndarray]) -> None:
        """Refuses an agent that is behind the folder's newest checkpoint, or has had other episodes."""
        for newest in self.checkpoints()[-1:]:
            log = checkpoint.read(newest, only="log/").groups["log"]
            same_past = all(np.array_equal(log[name], episodes[name][: len(log[name])]) for name in ("step", "return"))
            if log["steps"] > steps or not same_past:
                raise UsageError(
                    f"{self.path} holds {log['steps']} steps that this agent has not taken. "
                    f"Go on from them with steersman.load({str(self.path)!r}), or choose another folder."
                )

    @contextlib.contextmanager
    def claimed(self, config: Mapping[str, Any]) -> Iterator[None]:
        """Keeps other processes out of the folder."""
        self.check_holds(config)
        with lock_folder(self.path, "Another process is training"):
            self.check_holds(config)  # another process may have come and gone meanwhile
            yield

    def write_config(self, config: Mapping[str, Any]) -> None:
        if (
            self.checkpoints()
            and (before := read_toml(self._config)["run"].get("versions")) != config["run"]["versions"]
        ):
            warnings.warn(f"This run began with {before}, so it may now differ from an unbroken one.", stacklevel=4)
        write_text(self._config, tomli_w.dumps(config))

    def write_checkpoint(self, saved: checkpoint.Checkpoint) -> None:
        """Also writes the checkpoint's episodes as the whole log, so that none is missing or there twice."""
        folder, log = self.path / "checkpoints", saved.groups["log"]
        columns = {name: column for name, column in log.items() if name not in ("steps", "running")}
        episodes = {name: column.astype(int) if column.dtype == bool else column for name, column in columns.items()}
        # The blocks of a checkpoint that was deleted may be damaged, and must not be used again.
        checkpoint.prune(folder / "blocks", folder.glob("*.safetensors"))
        checkpoint.write(folder / f"step-{int(log['steps']):010}.safetensors", saved, blocks=folder / "blocks")
        for stale in [*self.checkpoints()[:-KEPT_CHECKPOINTS], *folder.glob(f".*{PARTIAL}")]:
            stale.unlink()
        checkpoint.prune(folder / "blocks", folder.glob("*.safetensors"))  # a copy that the user keeps counts too
        with replacing(self.path / "episodes.csv") as scratch, scratch.open("w", newline="") as file:
            rows = zip(itertools.count(1), *(column.tolist() for column in episodes.values()))
            csv.writer(file, lineterminator="\n").writerows([("episode", *map(csv_cell, episodes)), *rows])

    def evaluations(self) -> list[dict[str, float]]:
        if not self._evaluations.exists():
            return []
        with self._evaluations.open(encoding="utf-8-sig", newline="") as file:
            try:
                rows = [
                    {name: int(cell) if cell.isdecimal() else float(cell) for name, cell in row.items() if cell}
                    for row in csv.DictReader(file)
                ]
                return [row | {"step": int(row["step"]), "return": row["return"]} for row in rows]
            except (KeyError, TypeError, ValueError) as error:
                raise UsageError(f"{self._evaluations} is damaged ({error!r}). Mend it, or move it away.") from None

    def write_evaluations(self, rows: Sequence[Mapping[str, float]]) -> None:
        with replacing(self._evaluations) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(
                file, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n"
            )
            writer.writeheader()
            writer.writerows(rows)

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.path / "summary.json", json.dumps(summary, indent=2) + "\n")


def find_checkpoint(path: Path) -> Path:
    """The file at `path`, or the newest checkpoint of the run folder or Dopamine `base_dir` there."""
    if path.is_file():
        return path
    folder = path / "checkpoints"
    if checkpoints := RunFolder(path).checkpoints() or list(numbered(folder, "agent.", ".safetensors").values()):
        return checkpoints[-1]
    if numbered(folder, "sentinel_checkpoint_complete."):
        raise UsageError(
            f"{path} holds the checkpoints of Dopamine itself or of an agent of your own, which only their own code "
            "can load. Train a built-in agent with steersman dopamine."
        )
    problem = "holds no checkpoint" if path.exists() else "does not exist"
    raise UsageError(f"{path} {problem}. Give a saved agent or a run folder.")


def _matters(entry: Path) -> bool:
    return entry.name != LOCK and not entry.name.endswith(PARTIAL)


def former_defaults(held: Mapping[str, Any], given: Container[str]) -> dict[str, Any]:
    """Those that a run with the settings `held` began with, and that the user has not `given` anew."""
    held = {"use_action_masks": False, "imagination": False, "_noisy_epsilon": 0.0, **held} if held else {}
    former = {name: value for name, value in (FORMER_DEFAULTS | FORMER_STEERING).items() if held.get(name) == value}
    if isinstance(run := held.get("run"), dict):
        lacked = FORMER_CORRECTORS.get(str(run.get("agent")), {})
        former |= {name: value for name, value in lacked.items() if "distrust" not in held or held.get(name) == value}
    return {name: value for name, value in former.items() if name not in given}


def config_differences(held: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    held = {"memory": "none", **held}  # which version 0.1 did not say

    def identity(config: Mapping[str, Any]) -> dict[str, Any]:
        # An option that only one side has is newer than the folder, or depends on another that differs.
        options = {name: config[name] for name in config if name in held and name in wanted}
        run, env = options.pop("run"), options.pop("env", {})
        named = {name: run.get(name) for name in ("agent", "env", "seed")}
        return {**named, **{f"env.{name}": value for name, value in env.items()}, **options}

    return differences(identity(held), identity(wanted))
