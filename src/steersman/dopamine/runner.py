"""Dopamine's runners: iterations of training and evaluation, with logs, checkpoints and automatic resume."""

import contextvars
import inspect
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from steersman.dopamine.adapter import AgentAdapter
from steersman.dopamine.base_dir import began_without_frame_limit, check_holds, claimed
from steersman.dopamine.classes.front import OBSERVATIONS, Front
from steersman.dopamine.config import Arguments, Config
from steersman.dopamine.env_adapter import Environment, innermost, name_of
from steersman.dopamine.environments import FACTORIES
from steersman.dopamine.overrides import refuse_overrides
from steersman.dopamine.phases import Player
from steersman.dopamine.records import Records, Statistics
from steersman.dopamine.resuming import RunnerCheckpoints
from steersman.errors import UsageError
from steersman.run.signals import deferred_signals

HOOKS = ("_run_one_", "_run_train_", "_run_eval_", "_initialize_", "_end_episode", "_log_exp", "_checkpoint_exp")
DECISIVE = ("num_iterations", "training_steps", "max_steps_per_episode", "clip_rewards", "checkpoint_file_prefix")


class Runner:
    """Trains and evaluates, in phases of whole episodes that take at least so many steps.

    `create_agent_fn(sess, environment)` makes the agent, with None for `sess`; it may also take the environment alone.
    `create_environment_fn()` makes an environment with Dopamine's interface or Gymnasium's. It and the `settings` come
    from the gin files unless they are given. Nothing is written before `run_experiment`. The settings are:

    - `num_iterations` (200), each of `training_steps` (250,000) and then `evaluation_steps` (125,000).
    - `max_steps_per_episode` (27,000), and `clip_rewards` (on), which keeps the agent's rewards within ±1.
    - `checkpoint_file_prefix` ("ckpt") and `logging_file_prefix` ("log"), with which those files' names begin.
    - `use_legacy_logger` (on), which writes a log file every `log_every_n` (1) iterations.
    - `fine_grained_print_to_console` (on), which shows each episode in a terminal.
    """

    _configurable, _evaluates = "Runner", True

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, HOOKS, "Wrap the agent or the environment, or add a collector.")

    def __init__(
        self,
        base_dir: Path | str,
        create_agent_fn: Callable[..., Any],
        create_environment_fn: Callable[[], Any] | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(base_dir, Path | str) or not base_dir:
            raise UsageError(f"base_dir must name a folder, but it is {base_dir!r}.")
        if "evaluation_steps" in settings and not self._evaluates:
            raise UsageError(
                f"{self._configurable} does not evaluate for a number of steps. Leave evaluation_steps out, or use "
                "its parent."
            )
        factory = {"create_environment_fn": create_environment_fn} if create_environment_fn else {}
        given = Arguments(self._configurable, {**factory, **settings})
        self.base_dir = Path(base_dir).expanduser()
        self._plan = {name: given[name] for name in (*DECISIVE, *["evaluation_steps"] * self._evaluates)}
        self._plan["keep_every"] = Arguments("Checkpointer")["keep_every"]
        self._shows_episodes = given["fine_grained_print_to_console"] and sys.stdout.isatty()
        self._records = Records(self.base_dir, given)
        self._checkpoints = RunnerCheckpoints(self.base_dir, given)
        self._own_bindings = Config.current.own
        self.environment = self._new_environment(given)
        self.agent = make_agent(create_agent_fn, self.environment, str(self.base_dir))
        self._player = self._new_player(given)
        check_holds(self.base_dir, self.settings)
        Config.current.report_unused()

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """What decides the experiment. A `base_dir` is resumed only with the same, but for `num_iterations`."""
        inner, ours = innermost(self.environment), isinstance(self.agent, AgentAdapter | Front)
        environment = inner.settings if isinstance(inner, Environment) else {"name": name_of(inner)}
        if inner is not self.environment:
            environment["wrapper"] = type(self.environment).__name__
        agent = self.agent.settings if ours else {"name": type(self.agent).__name__}
        return {"runner": dict(self._plan), "environment": environment, "agent": agent, "own": self._own_bindings}

    def run_experiment(self) -> None:
        """Runs the iterations that `base_dir` does not hold yet. A stop loses only those since the last checkpoint."""
        playable = not isinstance(self.agent, Front) or self.agent.acts_as_saved()
        remade = self.environment.remade if playable and isinstance(self.environment, Environment) else {}
        total = self._plan["num_iterations"]
        with claimed(self.base_dir, self.settings, remade):
            latest = self._checkpoints.start()
            finished = latest + 1 >= total
            if latest >= 0:
                state = self._checkpoints.restore(latest, self.agent, to_learn=not finished)
                self._player.from_state_dict(state["player"])
                self._records.log = state["logs"]
                news = "is finished, with" if finished else "goes on after"
                print(f"{self.base_dir} {news} {latest + 1} iterations.", file=sys.stderr)
            if finished:
                return
            self._checkpoints.drop_after(latest)
            with self._records.opened(resume_after=latest):
                if hasattr(self.agent, "set_collector_dispatcher"):
                    self.agent.set_collector_dispatcher(self._records)
                for iteration in range(latest + 1, total):
                    self._record(iteration, self._iterate(iteration), last=iteration + 1 == total)

    def _record(self, iteration: int, statistics: Statistics, *, last: bool) -> None:
        with deferred_signals():
            self._records.add(iteration, statistics, last=last)
            if last or self._checkpoints.is_due(iteration):
                state = {"player": self._player.to_state_dict(), "logs": self._records.log}
                self._checkpoints.save(iteration, self.agent, state)

    def _new_environment(self, given: Arguments) -> Any:
        factory = given["create_environment_fn"]
        if not callable(factory):
            factory = given.pick("create_environment_fn", FACTORIES, "Or give a function of your own that makes one.")
        made = factory()
        made = Environment(made) if isinstance(made, gymnasium.Env) else made
        if isinstance(made, Environment):
            made.by_name = factory in FACTORIES.values()  # a user's function may have changed what it got from ours
            made.time_limit = given["max_steps_per_episode"] or made.time_limit
        if isinstance(inner := innermost(made), Environment) and began_without_frame_limit(self.base_dir):
            inner.max_frames = None
        return made

    def _new_player(self, given: Arguments) -> Player:
        cap = given["max_steps_per_episode"]
        return Player(self.agent, self.environment, cap, given["clip_rewards"], whole_episodes=cap is not None)

    def _iterate(self, iteration: int) -> Statistics:
        statistics: Statistics = {}
        for phase, steps in {"train": "training_steps", "eval": "evaluation_steps"}.items():
            if steps in self._plan:
                seed, spans = self._seed(phase, iteration), not self._plan.get("evaluation_steps")
                episodes = self._player.play(self._plan[steps], seed, may_span=spans)
                statistics |= self._run_phase(phase, episodes)
        return statistics

    def _seed(self, phase: str, iteration: int) -> int:
        own_seed = getattr(self.agent, "seed", 0)
        entropy = [own_seed if isinstance(own_seed, int | np.integer) else 0, iteration, phase == "eval"]
        return int(np.random.SeedSequence([abs(int(part)) for part in entropy]).generate_state(1)[0])

    def _run_phase(self, phase: str, episodes: Iterator[tuple[int, float]]) -> Statistics:
        self.agent.eval_mode = evaluating = phase == "eval"
        lengths, returns, began = [], [], time.perf_counter()
        for length, total in episodes:
            lengths.append(length)
            returns.append(total)
            if self._shows_episodes:
                print(
                    f"{phase}: {len(lengths):,} episodes, {sum(lengths):,} steps, last return {total:g}", end="\033[K\r"
                )
        if self._shows_episodes:
            print(end="\033[K", flush=True)
        statistics: Statistics = {"episode_lengths": lengths, "episode_returns": returns}
        statistics["average_return"] = [sum(returns) / len(returns) if returns else 0.0]
        if not evaluating:
            statistics["average_steps_per_second"] = [self._player.steps / (time.perf_counter() - began + 1e-9)]
        return {f"{phase}_{name}": values for name, values in statistics.items()}


class TrainRunner(Runner):
    """A `Runner` that does not evaluate."""

    _configurable, _evaluates = "TrainRunner", False


class ContinuousRunner(Runner):
    """A `Runner` with the defaults for continuous control: Gymnasium, episodes of 1,000 steps, unclipped rewards."""

    _configurable = "ContinuousRunner"


class ContinuousTrainRunner(ContinuousRunner):
    """A `ContinuousRunner` that does not evaluate."""

    _configurable, _evaluates = "ContinuousTrainRunner", False


def make_agent(factory: Callable[..., Any], environment: Any, summary_writer: Any) -> Any:
    """Calls `factory` with those of Dopamine's arguments that it takes."""
    if not callable(factory):
        raise UsageError(f"create_agent_fn must be a function that makes the agent, but it is {factory!r}.")
    parameters = inspect.signature(factory).parameters
    needed = [
        found for found in parameters.values() if found.default is found.empty and found.kind < found.VAR_POSITIONAL
    ]
    first = next(iter(parameters), "")
    session = [None] if "sess" in first or (len(needed) > 1 and not first.startswith("env")) else []
    keywords = {"summary_writer": summary_writer} if "summary_writer" in parameters else {}
    context = contextvars.copy_context()
    context.run(OBSERVATIONS.set, getattr(environment, "observation_space", None))
    return context.run(factory, *session, environment, **keywords)
