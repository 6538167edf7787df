"""A run's episodes in Gymnasium environments, and what it takes to resume them."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from steersman.envs.answers import Starts, Steps, checked_frame
from steersman.envs.batch import Copies, SpawnedCopies, replay
from steersman.envs.source import Source
from steersman.envs.vector import Vectorised, is_replayable
from steersman.envs.vector_copies import copies_of
from steersman.run.play import play
from steersman.run.run import Run


class HostLoop:
    """The `Envs` of a run. They remember each episode's actions, if those may be replayed."""

    def __init__(self, run: Run, source: Source) -> None:
        self._run, self._env, self._replayable = run, source.env, is_replayable(source.env)
        if run.recipe.settings.spawn:
            self._copies: Copies = SpawnedCopies(source, run.copies)
        elif source.vector:
            self._copies = copies_of(source.env)
        else:
            self._copies = Copies(source.env, *(source.another() for _ in range(run.copies - 1)))
        self._histories: list[list[Any]] = [[] for _ in range(run.copies)]
        self._left: str | None = None

    def run(self, rows: int, seconds: float, stop: Callable[[], bool]) -> None:
        run, deadline = self._run, time.perf_counter() + seconds
        if self._left not in (None, self._signs_of_use()) and not run.fresh.all():
            run.abandon()  # somebody has used the environment since, so it is no longer in our episode
        run.in_loop, self._copies.taken, end = True, run.log.steps, run.log.steps + rows * run.copies
        for seen in play(run, self, run.take_seeds):
            if isinstance(seen, Steps) and (run.log.steps >= end or stop() or time.perf_counter() > deadline):
                break
        self._left = self._signs_of_use()

    def reset(self, which: Sequence[int], seeds: Sequence[int | None]) -> Starts:
        for copy in which:
            self._histories[copy] = []
        return self._copies.reset(which, seeds)

    def step(self, actions: Any) -> Steps:
        if self._replayable:
            nested = isinstance(actions, list)
            kept = [spaces.flatten(self._env.action_space, action) for action in actions] if nested else actions.copy()
            for copy, history in enumerate(self._histories):
                history.append(kept[copy])  # to iterate over an array ends in an exception, which is slow
        return self._copies.step(actions)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {f"actions.{copy}": np.array(history) for copy, history in enumerate(self._histories)}

    def restore(self, snapshot: dict[str, np.ndarray]) -> bool:
        """Replays each episode under way from its seed, and tells whether all arrive where they were."""
        run, jobs, space = self._run, {}, self._run.recipe.observation_space
        if not self._replayable or snapshot.keys() != self.snapshot().keys():
            return False
        for copy in np.flatnonzero(~run.fresh).tolist():
            seed, actions = (int(run.seeds[copy]) - run.copies) % 2**32, snapshot[f"actions.{copy}"]
            self._histories[copy], played = list(actions), list(actions.copy())
            if isinstance(self._env.action_space, spaces.Dict | spaces.Tuple):
                played = [spaces.unflatten(self._env.action_space, action) for action in played]
            jobs[copy] = functools.partial(replay, seed, played)
        return all(
            last is not None and np.array_equal(checked_frame(space, last, run.log.steps), run.frames[copy])
            for copy, last in self._copies.run(jobs).items()
        )

    def _signs_of_use(self) -> str:
        """Its random state, and the steps that its time limit has counted."""
        env: Any = self._env
        if isinstance(env, Vectorised) and not env.members:
            generators: Any = env.vector.unwrapped.np_random  # a pool has one for each copy
            return repr([each.bit_generator.state for each in np.ravel(generators)])
        env = env.members[0] if isinstance(env, Vectorised) else env
        elapsed = env.get_wrapper_attr("_elapsed_steps") if env.has_wrapper_attr("_elapsed_steps") else None
        return repr((env.unwrapped.np_random.bit_generator.state, elapsed))
