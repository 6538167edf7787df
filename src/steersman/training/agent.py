"""The agent that users hold."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from gymnasium import Space
from pydantic import Field

from steersman.envs import spaces
from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.options import Count, Whole, checked, settings_of
from steersman.training import checkpoint, queries, settings
from steersman.training.checkpoint import Checkpoint
from steersman.training.collectors import Collectors, find_collectors
from steersman.training.collectors.recorder import Recorder
from steersman.training.informed import Simulating
from steersman.training.queries import Query
from steersman.training.recipe import Recipe
from steersman.training.reporting import draw_pictures, progress_shown, summarize, write_scores
from steersman.training.run_folder import RunFolder, find_checkpoint
from steersman.training.session import Session
from steersman.training.signals import deferred_signals
from steersman.training.trainer import Trainer

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Episodes = Annotated[Whole, Field(le=100_000)]


class Agent:
    """An algorithm, what it has learnt, and the environment that it learns in.

    `env` is a name, a `gymnasium.Env`, a function that makes one, or a `Task`. For a loop of your own, give the two
    spaces instead. `options` override the `preset`, which overrides the defaults; `steersman list NAME` shows them.
    """

    def __init__(
        self,
        name: str,
        env: Any = None,
        *,
        seed: int = 0,
        preset: str | None = None,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        **options: Any,
    ) -> None:
        settings.check_names(name, options)
        seed = checked("seed", seed, Seed)
        source = None if env is None else Source.of(env, host=settings.wants_host(options)).for_run(seed)
        if source and observation_space is None and action_space is None:
            observation_space, action_space = source.env.observation_space, source.env.action_space
        elif source or observation_space is None or action_space is None:
            raise UsageError("Give either an environment, or both observation_space and action_space.")
        preset = settings.choose_preset(name, preset, source.preset if source else None)
        resolved = settings.resolve(name, settings.starting_values(name, preset, observation_space, options), options)
        devices = source.devices if source else None
        self._set_up(Recipe(name, seed, preset, resolved, observation_space, action_space, source, devices))
        if source:
            self._trainer.checked_source()

    @property
    def observation_space(self) -> Space:
        return self._recipe.observation_space

    @property
    def action_space(self) -> Space:
        return self._recipe.action_space

    @property
    def steps(self) -> int:
        """The steps taken so far."""
        return self._session.log.steps

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option that has an effect."""
        return settings_of(self._recipe.settings)

    @property
    def episodes(self) -> dict[str, np.ndarray]:
        """The finished episodes: `step`, `length`, `return`, and `is_success`, `beam_lost` and `rms` if reported."""
        return self._session.log.table()

    def summary(self) -> dict[str, Any]:
        """The scores of training so far: shots to converge and beam losses, where the environment reports success."""
        return {**self._recipe.names(), **summarize(self.steps, self.episodes)}

    def learn(
        self,
        steps: int,
        *,
        out: Path | str | None = None,
        checkpoint_every: int | None = None,
        eval_episodes: int | None = None,
        collectors: Sequence[str] = (),
        progress_bar: bool = False,
    ) -> Self:
        """Takes exactly `steps` more steps.

        `out` keeps a run folder, with a checkpoint every 30 s or `checkpoint_every` steps, and on Ctrl-C or SIGTERM.
        Its summary includes `eval_episodes` on a second copy of the environment: by default 25, on a simulator only.
        `collectors` also record the run there as it goes: "console", "csv", "tensorboard", "pickle" or your own.
        """
        total = checked("the total of steps", self.steps + checked("steps", steps, Whole), Whole)
        eval_episodes = None if eval_episodes is None else checked("eval_episodes", eval_episodes, Episodes)
        every = None if checkpoint_every is None else checked("checkpoint_every", checkpoint_every, Count)
        collectors = list(find_collectors(collectors))
        if (every or eval_episodes or collectors) and out is None:
            raise UsageError("checkpoint_every, eval_episodes and collectors need a folder. Give out as well.")
        for name, count in (("steps", total), ("checkpoint_every", every or 0)):
            if count % (copies := self._session.copies):
                raise UsageError(f"{name} must be a multiple of num_envs={copies}, since the copies step together.")
        source, self._acted = self._trainer.checked_source(), False
        self._begin_learning()
        shown = progress_shown(self._session.log, total, self._recipe.title, progress_bar)
        if out is None:
            with shown as show:
                self._trainer.run(total, None, lambda: None, show)
            return self
        folder, config = RunFolder(out), self._recipe.config(total)
        eval_episodes = self._trainer.closing_episodes(eval_episodes)
        with folder.claimed(config):
            folder.check_continued_by(self.steps, self.episodes)
            folder.write_config(config)
            with Collectors(folder.path, collectors, resume_after=self.steps, in_steps=True) as opened:
                recorder = Recorder(self._session, opened) if collectors else None
                with shown as show:
                    self._trainer.run(total, every, lambda: folder.write_checkpoint(self._checkpoint()), show, recorder)
                evaluation = self._trainer.closing_evaluation(eval_episodes)
                write_scores(folder, self.summary(), evaluation, recorder)
            draw_pictures(folder, self._recipe.title, self.summary(), self.episodes, evaluation, source.task)
        return self

    def warm_start(self, source: "Agent | Path | str", steps: int | None = None) -> Self:
        """Starts from a shot log, from `steps` shots that another agent steers, or from a trained one of its kind.

        The other agent is an object, a path, or a name. Only the shots that it steers count as this agent's steps.
        Of a log, `steps` takes just the newest transitions.
        """
        from steersman.training.warm_start import warm_start  # which builds on this class

        warm_start(self, source, None if steps is None else checked("steps", steps, Count))
        return self

    def evaluate(self, episodes: int = 25, env: Any = None) -> dict[str, float]:
        """Means over episodes of the deterministic policy from fixed starts. Training is not disturbed.

        Gives `return` and `steps`, and `solved`, `lost` and `final_rms` where the environment reports them.
        """
        episodes = checked("episodes", episodes, Annotated[Episodes, Field(ge=1)])
        if other := None if env is None else Source.of(env):
            other.check_policy(self)
        return self._trainer.evaluate(episodes, other).summary()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The action for one observation or a batch, and the `state` to pass next time, which holds the frame stack.

        The signature is Stable-Baselines3's: unless `deterministic`, the action explores as it would in training.
        """
        session = self._session
        query = Query.of(session, observation, state, episode_start)
        arguments = (session.learner, session.progress.policy, query.stacks)
        if deterministic:
            actions = queries.exploit(*arguments)
        else:
            self._predictions += 1
            actions = queries.explore(*arguments, session.progress.clock, np.uint32(self._predictions))
        actions = query.answer(spaces.to_env_action(self.action_space, np.asarray(actions)))
        return actions, query.stacks if query.stacks.shape[1] > 1 else None

    def value(self, observation: Any, state: Any = None) -> np.ndarray:
        """V(s) in the units of the reward, for one observation or a batch. `state` is as for `predict`."""
        session = self._session
        query = Query.of(session, observation, state)
        return query.answer(queries.value(session.learner, session.progress.policy, query.stacks))

    def q_value(self, observation: Any, action: Any = None, state: Any = None) -> np.ndarray:
        """Q(s, a) in the units of the reward. Without an `action`, that of each discrete one, along a last axis."""
        session = self._session
        query = Query.of(session, observation, state)
        if action is None:
            self._require_discrete("q_value without an action")
            return query.answer(queries.all_q_values(session.learner, session.progress.policy, query.stacks))
        actions = spaces.from_env_action(self.action_space, action, query.batch)
        return query.answer(queries.q_value(session.learner, session.progress.policy, query.stacks, actions))

    def return_distribution(self, observation: Any, state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The returns that each action may bring, in the units of the reward, and their chances.

        Both are shaped (actions, outcomes), after any batch axis. For `c51`, `rainbow`, `qr-dqn` and `iqn`.
        """
        session = self._session
        query = Query.of(session, observation, state)
        returns, chances = queries.distribution(session.learner, session.progress.policy, query.stacks)
        return query.answer(returns), query.answer(chances)

    def action_probabilities(self, observation: Any, state: Any = None) -> np.ndarray:
        """The chance that `predict` takes each discrete action when it explores, along the last axis."""
        self._require_discrete("action_probabilities")
        session, progress = self._session, self._session.progress
        query = Query.of(session, observation, state)
        return query.answer(queries.probabilities(session.learner, progress.policy, query.stacks, progress.clock))

    def act(self, observation: Any) -> np.ndarray:
        """The next action in a loop of your own, exploration included. Tell `observe` what it led to."""
        session = self._session
        if session.copies > 1:
            raise UsageError(f"act and observe serve one environment, but this agent has num_envs={session.copies}.")
        frame = session.frame(observation)
        if self._trainer.busy:
            self.abandon_episode()
        # A reading taken afresh need not equal the last one; what is stored must be what the agent acted on.
        if session.fresh[0] or not np.array_equal(frame, session.frames[0]):
            if not session.fresh[0] and session.learner.algorithm.needs.spans_steps:
                warnings.warn(
                    "act got another observation than the last next_observation, which cuts the frame stack and "
                    "multi-step returns as a time limit would. Pass the same one, or call abandon_episode first.",
                    stacklevel=2,
                )
            self._begin_learning()
            with deferred_signals():
                session.begin({0: frame})
        action, self._acted = session.actions()[0], True
        return action

    def observe(
        self,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        *,
        action: Any = None,
        info: dict[str, Any] | None = None,
    ) -> None:
        """Learns from the outcome of the last `act`. If another action was applied, give it here or in `info`."""
        if not self._acted:
            raise UsageError("observe needs an action to follow. Call act(observation) first.")
        if action is not None and not self._session.off_policy:
            raise UsageError(
                f"{self._recipe.agent} can learn only from the action that it drew. Leave action out: "
                "to this agent, whatever changed it is part of the environment."
            )
        applied = None if action is None else spaces.from_env_action(self.action_space, action)
        with deferred_signals():
            self._session.observe([(next_observation, reward, terminated, truncated, info or {})], applied)
            self._acted = False

    def abandon_episode(self) -> None:
        """Gives up the episode under way, as after a fault. The steps already observed stay in replay."""
        self._trainer.abandon()
        self._acted = False

    def save(self, path: Path | str) -> None:
        """Writes one file that holds all that acting and further learning need."""
        checkpoint.write(Path(path), self._checkpoint())

    def _require_discrete(self, question: str) -> None:
        if not spaces.actions_of(self.action_space).discrete:
            raise UsageError(f"{question} needs discrete actions, but these are {self.action_space}.")

    def _set_up(self, recipe: Recipe, saved: Checkpoint | None = None) -> None:
        self._recipe = recipe
        self._session = Session(
            recipe.algorithm(),
            recipe.seed,
            recipe.settings.num_envs,
            recipe.observation_space,
            recipe.action_space,
            saved.groups if saved else None,
        )
        suspended = None
        if saved and saved.header["in_loop"]:
            suspended = saved.groups.get("loop", {}) if recipe.has_env(saved.header["env"]) else {}
        self._trainer = Trainer(self._session, recipe.settings, recipe.source, suspended)
        self._acted, self._predictions = False, 0

    def _begin_learning(self) -> None:
        if isinstance(algorithm := self._session.learner.algorithm, Simulating):
            algorithm.check_task(self._recipe.agent)
        if (source := self._recipe.source) and source.made:
            self._recipe = self._recipe._replace(devices=source.devices)

    def _checkpoint(self) -> Checkpoint:
        loop = self._trainer.snapshot()
        header = {**self._recipe.header(), "in_loop": loop is not None}
        return Checkpoint(header, {**self._session.snapshot(), "loop": loop or {}})


def agent_of(recipe: Recipe, saved: Checkpoint | None = None) -> Agent:
    agent = Agent.__new__(Agent)
    agent._set_up(recipe, saved)
    return agent


def load(path: Path | str, env: Any = None, **options: Any) -> Agent:
    """The agent in a saved file, or in a run folder's newest checkpoint. Nothing is unpickled.

    An environment that was given by name is made again when it is needed; give any other as `env` to go on learning.
    `options` change those that were saved, except for those that fix the shapes of the networks or the replay.
    """
    saved = checkpoint.read(find_checkpoint(Path(path)))
    agent = agent_of(Recipe.from_header(saved.header, env, options), saved)
    if env is not None:
        agent._trainer.checked_source().check_policy(agent)
    return agent


def resume(agent: Agent, out: Path) -> None:
    """Brings a new `agent` to the newest checkpoint in `out`, if that folder has one. Refuses another run's."""
    folder = RunFolder(out)
    folder.check_holds(agent._recipe.config(0))
    for newest in folder.checkpoints()[-1:]:
        recipe = agent._recipe
        del agent._session, agent._trainer  # a large replay must not be in memory twice
        saved = checkpoint.read(newest)
        agent._set_up(recipe._replace(warm_start=saved.header.get("warm_start")), saved)
