"""The agent that users hold."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from gymnasium import Space
from pydantic import Field

from steersman.agents.registry import name_of_agent
from steersman.beam.optics import Response
from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.hooks.callback import Callback
from steersman.hooks.checkpoints import Checkpoints
from steersman.hooks.collectors import Collector
from steersman.hooks.collectors.dispatch import split_collectors
from steersman.hooks.evaluations import Evaluations
from steersman.hooks.keeping import kept
from steersman.hooks.progress_bars import StepsShown, episodes_shown
from steersman.hooks.watching import Watching
from steersman.options import Count, EpisodeCount, Whole, checked, options_of, settings_of
from steersman.run import findings, warm_start
from steersman.run.advancing import Hook, advance
from steersman.run.evaluation import EPISODES, evaluate
from steersman.run.ignored import FixedOptions, refuse_change
from steersman.run.loading import load_run
from steersman.run.own_loop import OwnLoop
from steersman.run.policy import Policy
from steersman.run.recipe import Recipe
from steersman.run.run import Run
from steersman.run.weights import set_weights, weights_of
from steersman.storage import checkpoint
from steersman.storage.run_folder import RunFolder


class Agent:
    """An algorithm, what it has learnt, and the environment that it learns in.

    `name` is an agent's name, its class, or "module:Class". `env` is a name, a `gymnasium.Env`, a `VectorEnv`, a
    function that makes one, or a `Task`. For a loop of your own, give `observation_space` and `action_space` instead.
    `seed` decides the random numbers of training. `options` override the `preset`, which overrides the defaults;
    `steersman list NAME` shows them.
    """

    _predictions = 0  # those that explored, whose count decides their random numbers

    def __init__(
        self,
        name: str | type,
        env: Any = None,
        *,
        seed: int = 0,
        preset: str | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        **options: Any,
    ) -> None:
        self._hold(Run(Recipe.new(name_of_agent(name), env, seed, preset, options, observation_space, action_space)))

    def __setattr__(self, name: str, value: Any) -> None:
        made = not name.startswith("_") and "run" in vars(self)
        if made and name in ("seed", "preset", "options", *options_of(self.run.recipe.settings)):
            refuse_change(name)
        super().__setattr__(name, value)

    @property
    def observation_space(self) -> Space:
        """That of one copy of the environment."""
        return self.run.recipe.observation_space

    @property
    def action_space(self) -> Space:
        """That of one copy of the environment. The agent's actions are in its units."""
        return self.run.recipe.action_space

    @property
    def steps(self) -> int:
        """The steps taken so far."""
        return self.run.log.steps

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option that has an effect. Read-only: `load` takes new values."""
        return FixedOptions(settings_of(self.run.recipe.settings))

    @property
    def episodes(self) -> dict[str, np.ndarray]:
        """The finished episodes: `step`, `length`, `return`, and `is_success`, `beam_lost` and `rms` if reported."""
        return self.run.log.table()

    @property
    def policy(self) -> Policy:
        """What it has learnt so far, frozen: `action, memory = policy(observation, memory)`."""
        return self.run.policy

    @property
    def evaluations(self) -> dict[str, np.ndarray]:
        """Those that `eval_every` has made: the `step` of each, and the means that `evaluate` gives."""
        rows = self.run.evaluations
        names = dict.fromkeys(["step", "return", *(name for row in rows for name in row)])
        return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}

    @property
    def best_policy(self) -> Policy | None:
        """The `policy` at the best of them. None if that was before this agent was loaded: see `best` in its folder."""
        return self.run.best

    def summary(self) -> dict[str, Any]:
        """The scores of training so far: shots to converge and beam losses, where the environment reports success."""
        return self.run.summary()

    def findings(self) -> list[str]:
        """What `svd`, `micado` or `response` has to say: directions dropped, monitors masked, correctors reversed."""
        return findings.findings(self.run)

    def distrusted(self) -> np.ndarray:
        """For each reading, whether the agent leaves it out because it disagrees with the others."""
        return findings.distrusted(self.run)

    def response_matrix(self) -> Response:
        """The matrix that `svd`, `micado` or `response` now steers by, in the devices' units."""
        return findings.response_matrix(self.run)

    def learn(
        self,
        steps: int,
        *,
        out: Path | str | None = None,
        checkpoint_every: int | None = None,
        eval_episodes: int | None = None,
        collectors: Sequence[str | Collector] = (),
        progress_bar: bool = False,
        callback: Callable[["Agent", dict[str, float]], Any] | str | None = None,
        callback_every: int | None = None,
        eval_every: int | None = None,
        eval_env: Any = None,
        patience: int | None = None,
        target_return: float | None = None,
    ) -> Self:
        """Takes exactly `steps` more steps, unless it is stopped early. Nothing that watches changes what is learnt.

        - `out` keeps a run folder, with a checkpoint every 30 s or `checkpoint_every` steps, and on Ctrl-C or SIGTERM.
        - `eval_episodes` on a second copy of the environment go into its summary: by default 25, on a simulator only.
        - `collectors` also record the run: "console", "csv", "tensorboard" and "pickle" in that folder, or your own.
        - `progress_bar` shows in the terminal how far the run has come.
        - `callback(agent, metrics)` is called every `callback_every` steps, by default 1000. False stops the run.
        - `eval_every` evaluates after each so many steps, in `eval_env` if given, and keeps the best agent.
        - `target_return` stops the run at an evaluation that reaches it, and `patience` after so many without a better
          one.
        """
        run, steps = self.run, checked("steps", steps, Whole)
        total = checked("the total of steps", run.log.steps + steps, Whole)
        episodes = checked("eval_episodes", eval_episodes, EpisodeCount | None)
        every, (names, objects) = (
            checked("checkpoint_every", checkpoint_every, Count | None),
            split_collectors(collectors),
        )
        watching = Watching(callback, callback_every, eval_every, patience, target_return).checked(run.recipe.settings)
        if out is None and (every or names or (not eval_every and (episodes or eval_env is not None))):
            raise UsageError(
                "checkpoint_every, eval_episodes, eval_env and collectors need a folder. Give out as well."
            )
        run.recipe.settings.check_multiple("steps", total)
        run.recipe.settings.check_multiple("checkpoint_every", every or 0)
        run.recipe.checked_source()
        with contextlib.ExitStack() as stack:
            other = None if eval_env is None else stack.enter_context(self._elsewhere(eval_env))
            evaluations = Evaluations(run, watching, episodes or EPISODES, other) if eval_every else None
            run.begin_learning(steps)
            hooks, folder = list[Hook](), None if out is None else RunFolder(out)
            if folder or objects or evaluations:
                hooks += stack.enter_context(
                    kept(run, folder, total, every, episodes, [*names, *objects], evaluations, other)
                )
            if callable(watching.callback):
                hooks.append(
                    Callback(functools.partial(watching.callback, self), watching.callback_every, bool(eval_every))
                )
            if progress_bar:
                hooks.append(shown := StepsShown(run, total))
                stack.enter_context(shown.bar)
            # A checkpoint comes last, so that it holds what a callback has changed.
            advance(run, total, sorted(hooks, key=lambda hook: isinstance(hook, Checkpoints)))
        logged = run.log.table(len(run.log))
        if len(run.log) and (absent := [key for key in run.recipe.settings.info_keys if key not in logged]):
            warnings.warn(f"info_keys names {absent}, but the environment's info has had no such number.", stacklevel=2)
        return self

    def warm_start(self, source: "Agent | Path | str", steps: int | None = None) -> Self:
        """Starts from a `source`: a shot log, another agent that steers `steps` shots, or a trained one of its kind.

        The other agent is an object, a path, or a name. Only the shots that it steers count as this agent's steps. Of a
        log, `steps` takes just the newest transitions.
        """
        steps = checked("steps", steps, Count | None)
        start = warm_start.find(self.run, source.run if isinstance(source, Agent) else source, steps)
        if isinstance(start, Run) and (own := self.run.recipe.present_source):
            own.check_policy(agent_of(start))
        warm_start.begin(self.run, start, steps, None if isinstance(source, Agent) else str(source))
        return self

    def evaluate(self, episodes: int = EPISODES, env: Any = None, *, seed: int = 0) -> dict[str, Any]:
        """Means over `episodes` of the deterministic policy, which start from `seed`, `seed` + 1 and so on.

        Gives `return` and `steps`, and `solved`, `lost` and `final_rms` where the environment reports them, and the
        list of `returns`. Without a time limit an episode is cut at `cut_at` steps, and `cut` counts those that were.
        `env` is another environment to play in, with the same spaces. Training is not disturbed.
        """
        episodes, seed = (
            checked("episodes", episodes, Annotated[EpisodeCount, Field(ge=1)]),
            checked("seed", seed, Whole),
        )
        with (
            episodes_shown(episodes) as show,
            contextlib.nullcontext() if env is None else self._elsewhere(env) as other,
        ):
            evaluation = evaluate(self.run, episodes, other, show, seed)
        return {**evaluation.summary(), "returns": evaluation.scores["return"].tolist()}

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, np.ndarray | None]:
        """The action for one observation or a batch, and the `state` to pass next time: its frame stack or memory.

        The signature is Stable-Baselines3's: unless `deterministic`, the action explores as it would in training.
        `episode_start` is true for each observation that begins an episode, whose `state` is then forgotten.
        """
        if deterministic:
            return self.policy(observation, state, episode_start, action_masks)
        self._predictions += 1
        return self.policy.explore(observation, state, episode_start, self._predictions, action_masks)

    def value(self, observation: Any, state: Any = None, action_masks: Any = None) -> np.ndarray:
        """V(s) in the units of the reward, for one observation or a batch. `state` is as for `predict`."""
        return self.policy.value(observation, state, action_masks)

    def q_value(self, observation: Any, action: Any = None, state: Any = None) -> np.ndarray:
        """Q(s, a) in the units of the reward. Without an `action`, that of each discrete one, along a last axis."""
        return self.policy.q_value(observation, action, state)

    def return_distribution(self, observation: Any, state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The returns that each action may bring, in the units of the reward, and their chances.

        Both are shaped (actions, outcomes), after any batch axis. For `c51`, `rainbow`, `qr-dqn` and `iqn`.
        """
        return self.policy.return_distribution(observation, state)

    def action_probabilities(self, observation: Any, state: Any = None, action_masks: Any = None) -> np.ndarray:
        """The chance that `predict` takes each discrete action when it explores, along the last axis."""
        return self.policy.action_probabilities(observation, state, action_masks)

    def get_weights(self) -> dict[str, np.ndarray]:
        """A copy of each array that has been learnt, by name: the networks, their targets, and the `scalers`."""
        return weights_of(self.run)

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replaces some or all `weights`, named as by `get_weights`. The optimiser keeps its memory."""
        set_weights(self.run, weights)

    def act(self, observation: Any, action_masks: Any = None) -> Any:
        """The next action in a loop of your own, exploration included. Tell `observe` what it led to.

        With `num_envs` above 1, both take the batches of a vector environment.
        """
        return self._own_loop.act(observation, action_masks)

    def observe(
        self,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        *,
        action: Any = None,
        info: dict[str, Any] | None = None,
        action_masks: Any = None,
    ) -> None:
        """Learns from the outcome of the last `act`.

        `reward`, `next_observation`, `terminated`, `truncated` and `info` are what the environment's `step` returned.
        If another `action` was applied, give it here or in `info`. So too the `action_masks` of `next_observation`.
        """
        self._own_loop.observe((next_observation, reward, terminated, truncated, info or {}), action, action_masks)

    def abandon_episode(self) -> None:
        """Gives up the episode under way, as after a fault. The steps already observed stay in replay."""
        self.run.abandon()

    def save(self, path: Path | str) -> None:
        """Writes one file at `path` that holds all that acting and further learning need."""
        checkpoint.write(Path(path), self.run.checkpoint())

    def close(self) -> None:
        """Closes the environments that the agent made, and ends their processes. An object of yours stays open.

        The agent still works: it makes them again when it needs them, as after `load`.
        """
        self.run.close()

    @contextlib.contextmanager
    def _elsewhere(self, env: Any) -> Iterator[Source]:
        with contextlib.closing(Source.of(env).for_run(self.run.recipe.seed)) as other:
            other.check_policy(self)
            self.run.recipe.check_spaces(other)
            yield other

    def _hold(self, run: Run) -> Self:
        self.run, self._own_loop = run, OwnLoop(run)
        return self


def agent_of(run: Run) -> Agent:
    return Agent.__new__(Agent)._hold(run)


def load(path: Path | str, env: Any = None, **options: Any) -> Agent:
    """The agent at `path`: a saved file, or a run folder's newest checkpoint. Nothing is unpickled.

    An environment that was given by name is made again when it is needed; give any other as `env` to go on learning.
    `options` change those that were saved, except for those that fix the shapes of the networks or the replay.
    """
    agent = agent_of(load_run(Path(path), env, options))
    if env is not None:
        agent.run.recipe.checked_source().check_policy(agent)
    return agent
