"""Copies of a Gymnasium environment that step together, in this process or each in one of its own."""

import functools
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import methodcaller
from typing import Any, Protocol

import gymnasium
from gymnasium.envs.registration import EnvSpec

from steersman.envs.answers import Answer, Starts, Steps, checked_starts, checked_steps
from steersman.envs.masks import KEY
from steersman.envs.source import Source
from steersman.errors import UsageError

Job = Callable[[gymnasium.Env], Any]


class Envs(Protocol):
    def reset(self, which: Sequence[int], seeds: Sequence[int | None]) -> Starts: ...

    def step(self, actions: Any) -> Steps: ...


def step(action: Any, env: Any) -> Answer:
    """The only place where steersman's own loops step an environment."""
    return env.step(action)


def replay(seed: int, actions: Iterable[Any], env: gymnasium.Env) -> Any:
    """The observation after `actions` in the episode of `seed`, or None if it ends before then."""
    observation, _ = env.reset(seed=seed)
    for action in actions:
        observation, _, terminated, truncated, _ = step(action, env)
        if terminated or truncated:
            return None
    return observation


def _action_masks(env: gymnasium.Env) -> Any:
    return env.get_wrapper_attr("action_masks")()


class Copies:
    """No copy is ever reset unasked, so an episode's last observation is kept, and a machine stays as it was left."""

    def __init__(self, *envs: gymnasium.Env) -> None:
        self._envs, self._space = envs, envs[0].observation_space
        self.count = len(envs)
        self.taken = 0  # the steps so far, by which errors say when they happened
        self._has_masks = any(env.has_wrapper_attr("action_masks") for env in envs)

    def reset(self, which: Sequence[int], seeds: Sequence[int | None]) -> Starts:
        answers = self.run({copy: methodcaller("reset", seed=seed) for copy, seed in zip(which, seeds, strict=True)})
        starts = checked_starts(self._space, answers, self.taken + 1)
        return starts._replace(infos=self._with_masks(which, starts.infos, which)) if self._has_masks else starts

    def step(self, actions: Any) -> Steps:
        steps = checked_steps(self._space, self._answers(actions), self.taken + 1)
        self.taken += self.count
        if self._has_masks:
            going = [copy for copy in range(self.count) if not steps.terminated[copy]]
            return steps._replace(infos=self._with_masks(range(self.count), steps.infos, going))
        return steps

    def _answers(self, actions: Any) -> list[Answer]:
        return [step(actions[copy], env) for copy, env in enumerate(self._envs)]

    def _with_masks(self, which: Iterable[int], infos: Sequence[Mapping[str, Any]], asked: Iterable[int]) -> list[Any]:
        masks = self.run(dict.fromkeys(asked, _action_masks))
        return [{KEY: masks.get(copy), **info} for copy, info in zip(which, infos, strict=True)]

    def run(self, jobs: Mapping[int, Job]) -> dict[int, Any]:
        """The result of each job on the copy of its number."""
        return {copy: job(self._envs[copy]) for copy, job in jobs.items()}


class SpawnedCopies(Copies):
    """Gymnasium's pool of processes, without its resets."""

    def __init__(self, source: Source, count: int) -> None:
        super().__init__(source.env)
        assert source.factory
        self.count = count
        built_in = source.by_name and not source.prefers_gymnasium
        spec = None if built_in else gymnasium.registry.get(source.name)
        makers = [functools.partial(_Worker, source.factory, spec, copy) for copy in range(count)]
        # A fork of a process in which JAX has started can deadlock.
        try:
            self._pool = gymnasium.vector.AsyncVectorEnv(makers, shared_memory=False, context="spawn")
        except (EOFError, ConnectionError) as error:
            raise UsageError(
                f"A new process could not make {source.name}; its error is printed above. "
                'Put your script\'s work under `if __name__ == "__main__":`, or leave spawn out.'
            ) from error
        self._pool.call("leave_ctrl_c_to_the_parent")

    def _answers(self, actions: Any) -> list[Answer]:
        return list(self._call("take", actions))  # each process is sent all, and one array is far less than the jobs

    def run(self, jobs: Mapping[int, Job]) -> dict[int, Any]:
        results = self._call("work", jobs)
        return {copy: results[copy] for copy in jobs}

    def _call(self, method: str, argument: Any) -> tuple[Any, ...]:
        results = self._pool.call(method, argument)
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results


class _Worker(gymnasium.Wrapper):
    def __init__(self, factory: Callable[[], gymnasium.Env], spec: EnvSpec | None, copy: int) -> None:
        if spec:  # a new process knows nothing of what the script has registered
            gymnasium.registry.setdefault(spec.id, spec)
        super().__init__(factory())
        self._copy = copy

    def leave_ctrl_c_to_the_parent(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    def take(self, actions: Any) -> Any:
        return self.work({self._copy: functools.partial(step, actions[self._copy])})

    def work(self, jobs: Mapping[int, Job]) -> Any:
        try:
            return jobs[self._copy](self.env) if self._copy in jobs else None
        except Exception as error:  # raised here, it would end the worker and with it the whole pool
            return error
