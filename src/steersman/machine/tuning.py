"""An agent at work on a machine, as `steersman tune` runs it."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from steersman.beam.matrices import write_matrix
from steersman.envs.answers import Starts, Steps
from steersman.envs.batch import Copies
from steersman.errors import UsageError
from steersman.machine.environment import MachineEnv
from steersman.machine.folder import MATRIX
from steersman.run.findings import correction, is_rough, response_matrix
from steersman.run.play import Actor, play
from steersman.run.policy import Playing
from steersman.run.run import Run
from steersman.run.signals import deferred_signals
from steersman.storage.run_folder import RunFolder

EPISODES_KEPT = 1000  # of a feedback, which may have millions


class Tuner:
    """An `Actor` that no signal leaves torn. Unless it `learns`, and so explores, it is frozen and deterministic."""

    def __init__(self, run: Run, learns: bool) -> None:
        self._run, self._learns = run, learns
        self._actor: Actor = run if learns else Playing(run.policy)

    def rehearse(self, feedback: bool = False) -> None:
        """Plays on made-up readings with a stand-in, so that all is compiled before the first write."""
        tuner = Tuner(Run(self._run.recipe) if self._learns else self._run, self._learns)
        list(itertools.islice(tuner._played(_MadeUp(self._run.recipe.observation_space), 0), 3))
        if feedback:
            correction(self._run, np.ones_like(self._run.frames[0]), {})

    def look(self, env: MachineEnv) -> Any:
        """Measures, and gives the first action, or None at the goal."""
        played = self._played(env, None)
        seen = next(played)
        if env.description.aim and not seen.infos[0]["is_success"] and not self.actions()[0].any():
            seen = next(played)  # a search begins with a shot where the knobs are
        return None if seen.infos[0]["is_success"] else self.actions()[0]

    def steer(self, env: MachineEnv, to_the_last_shot: bool, seed: int) -> None:
        """Until the goal is reached, unless it is to go on. Raises `Stopped` when it may not."""
        for seen in self._played(env, seed):
            if env.description.feedback:
                self._run.log.keep_latest(EPISODES_KEPT)
            if seen.infos[0]["is_success"]:
                if not to_the_last_shot:
                    return
                self.fresh[:] = True

    def save(self, out: Path, masked: Collection[str]) -> None:
        """Makes `out` a run folder, if the agent has learnt something and is whole. Its matrix goes there too."""
        if self._learns and self._run.log.steps and self._run.sound():
            RunFolder(out).write_checkpoint(self._run.checkpoint())
            with contextlib.suppress(UsageError):  # it holds none
                held = response_matrix(self._run)
                unseen = np.isin(held.monitors, list(masked))[:, None]
                write_matrix(out / MATRIX, held._replace(values=np.where(unseen, np.nan, held.values)))

    @property
    def has_rough_matrix(self) -> bool:
        return is_rough(self._run)

    @property
    def imagines(self) -> bool:
        return self._learns and "imagination" in self._run.summary()

    @property
    def fresh(self) -> np.ndarray:
        return self._actor.fresh

    def begin(self, starts: Starts) -> None:
        with deferred_signals():
            self._actor.begin(starts)

    def actions(self) -> Any:
        return self._actor.actions()

    def observe(self, steps: Steps) -> None:
        with deferred_signals():
            self._actor.observe(steps)

    def _played(self, env: gymnasium.Env, seed: int | None) -> Iterator[Starts | Steps]:
        self._run.abandon()
        self.fresh[:], seeds = True, iter([seed])
        if self._learns:
            self._run.begin_learning()
            self._run.recipe = self._run.recipe._replace(origin={"unrepeatable": "it has steered a machine"})
        return play(self, Copies(env), lambda _: [next(seeds, None)])


class _MadeUp(gymnasium.Env):
    def __init__(self, space: gymnasium.Space) -> None:
        self.observation_space, self._rng, self._steps = space, np.random.default_rng(0), 0

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self._rng.normal(size=self.observation_space.shape), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self.reset()[0], -1.0, False, self._steps == 2, {"applied_action": action}
