"""A steersman agent behind the interface of Dopamine's."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from steersman.agent import Agent, load
from steersman.agents import dqn, joint, sac
from steersman.dopamine.checkpointer import SENTINEL, SUFFIX
from steersman.envs.joystick import EVENTS, event_of
from steersman.files import replacing
from steersman.hooks.collectors import StatisticsInstance
from steersman.hooks.readings import inner_readings
from steersman.options import Count, Share, checked
from steersman.storage import checkpoint
from steersman.storage.plain_pickle import numbered

PREFIX, BLOCKS = "agent.", "blocks"


class AgentAdapter:
    """Lets a `Runner` drive `agent`.

    In `eval_mode` it learns nothing and takes its best action, or a random one with the chance `epsilon_eval`; if that
    is None, it draws from its policy. Its losses go to the collectors every `summary_writing_frequency` steps.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        epsilon_eval: float | None = 0.0,
        summary_writing_frequency: int | None = None,
        collector_allowlist: Collection[str] = ("tensorboard",),
    ) -> None:
        self.agent, self.eval_mode = agent, False
        self.epsilon_eval = epsilon_eval
        self.taken: Any = None  # the action that was applied in training, if that may not be the agent's own
        self._frequency = checked("summary_writing_frequency", summary_writing_frequency, Count | None)
        self._allowlist = collector_allowlist
        self._collectors: Any = None
        self._observation: Any = None  # the one last acted on, while a training episode is under way
        self._chosen: Any = None  # for that observation
        self._stack: np.ndarray | None = None  # of the evaluation episode
        self._evaluated = 0  # steps, which decide the random numbers of evaluation

    @property
    def seed(self) -> int:
        """The agent's, from which a runner also seeds the episodes."""
        return self.agent.run.recipe.seed

    @property
    def epsilon_eval(self) -> float | None:
        """The chance of a random action in evaluation, or None to draw from the policy. It can be set."""
        return self._epsilon

    @epsilon_eval.setter
    def epsilon_eval(self, chance: float | None) -> None:
        self._epsilon: float | None = checked("epsilon_eval", chance, Share | None)

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides what the agent does."""
        header = self.agent.run.recipe.header()
        return {"name": header["agent"], "seed": self.seed, "epsilon_eval": self._epsilon, **header["options"]}

    def set_collector_dispatcher(self, collectors: Any) -> None:
        """Sends its losses to `collectors.write` from now on. A runner calls this with its own `collectors`."""
        self._collectors = collectors

    def begin_episode(self, observation: Any) -> Any:
        """The first action of an episode."""
        self._stack = None
        if not self.eval_mode:  # a training episode may go on after evaluation in another environment
            self.agent.abandon_episode()
        return self._act(observation)

    def step(self, reward: float, observation: Any) -> Any:
        """Learns from the last action unless it is in `eval_mode`, and gives the next one."""
        self._observe(reward, observation, terminated=False, truncated=False)
        return self._act(observation)

    def end_episode(self, reward: float, terminal: bool = True, observation: Any = None) -> None:
        """An episode that is not `terminal` was cut off: it bootstraps from `observation`, or else drops that step."""
        if terminal or observation is not None:
            self._observe(reward, self._observation if observation is None else observation, terminal, not terminal)
        if not self.eval_mode:
            self._observation = None

    def bundle_and_checkpoint(self, checkpoint_dir: Path | str, iteration_number: int) -> dict[str, Any]:
        """Writes `agent.<iteration_number>.safetensors`, which `steersman.load` opens."""
        folder = Path(checkpoint_dir)
        checkpoint.write(folder / f"{PREFIX}{iteration_number}{SUFFIX}", self.agent.run.checkpoint(), folder / BLOCKS)
        return {"observation": self._observation, "evaluated": self._evaluated}

    def unbundle(self, checkpoint_dir: Path | str, iteration_number: int, bundle_dictionary: dict[str, Any]) -> bool:
        """Loads the agent that `bundle_and_checkpoint` wrote, given the `bundle_dictionary` that it returned."""
        network = self.agent.options.get("network", "")
        del self.agent  # a large replay must not be in memory twice
        path = Path(checkpoint_dir, f"{PREFIX}{iteration_number}{SUFFIX}")
        self.agent = load(path, **({} if isinstance(network, str) else {"network": network}))
        self._observation, self._evaluated = bundle_dictionary["observation"], bundle_dictionary["evaluated"]
        if self._observation is not None:
            self._chosen = self.agent.act(self._observation)  # as the runner holds it, so that `observe` can follow
        return True

    def _act(self, observation: Any) -> Any:
        space = self.agent.action_space
        if self.eval_mode:
            action = self._evaluate(observation)
        else:
            action, self._observation = self.agent.act(observation), observation
            self._chosen = np.copy(action)
        return int(action) if isinstance(space, Discrete) else action

    def _evaluate(self, observation: Any) -> Any:
        self._evaluated += 1
        if self._epsilon is None:
            action, self._stack = self.agent.policy.explore(observation, self._stack, None, self._evaluated % 2**31 + 1)
        else:
            action, self._stack = self.agent.policy(observation, self._stack)
        if self._epsilon and (rng := np.random.default_rng([self.seed, self._evaluated])).random() < self._epsilon:
            space: Any = self.agent.action_space
            if isinstance(space, Box):
                return rng.uniform(space.low, space.high).astype(space.dtype)
            return space.start + rng.integers(space.n)
        return action

    def _observe(self, reward: float, observation: Any, terminated: bool, truncated: bool) -> None:
        if self.eval_mode:
            return
        changed = self.taken is not None and not np.array_equal(self.taken, self._chosen)
        self.agent.observe(reward, observation, terminated, truncated, action=self.taken if changed else None)
        if self._frequency and self._collectors and self.agent.steps % self._frequency == 0:
            if readings := _readings(self.agent.run.progress):
                readings |= inner_readings(self.agent.run)
            statistics = [StatisticsInstance(name, float(value), self.agent.steps) for name, value in readings.items()]
            self._collectors.write(statistics, collector_allowlist=self._allowlist)


class CountingAdapter(AgentAdapter):
    """Counts how often its continuous actions have come to each of Atari's 18, in training and evaluation together."""

    def __init__(self, agent: Agent, threshold: float, **settings: Any) -> None:
        super().__init__(agent, **settings)
        self._threshold, self.action_distributions = threshold, np.zeros(len(EVENTS))

    def bundle_and_checkpoint(self, checkpoint_dir: Path | str, iteration_number: int) -> dict[str, Any]:
        path = Path(checkpoint_dir, f"action_distributions_{iteration_number}.npy")
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, self.action_distributions)
        return {**super().bundle_and_checkpoint(checkpoint_dir, iteration_number), "counts": self.action_distributions}

    def unbundle(self, checkpoint_dir: Path | str, iteration_number: int, bundle_dictionary: dict[str, Any]) -> bool:
        self.action_distributions = np.array(bundle_dictionary.get("counts", self.action_distributions))
        return super().unbundle(checkpoint_dir, iteration_number, bundle_dictionary)

    def _act(self, observation: Any) -> Any:
        action = super()._act(observation)
        self.action_distributions[event_of(action, self._threshold)] += 1
        return action


def tidy(folder: Path) -> None:
    """Deletes the saved agents of checkpoints that are gone."""
    agents, complete = numbered(folder, PREFIX, SUFFIX), numbered(folder, SENTINEL)
    for stale in agents.keys() - complete.keys():
        agents.pop(stale).unlink()
    checkpoint.prune(folder / BLOCKS, agents.values())


def _readings(progress: Any) -> dict[str, Any]:
    """The losses of the last update under Dopamine's tags, once there has been one."""
    state = progress.policy.state
    if isinstance(state, dqn.State) and state.online.last_loss is not None:
        return {"Loss": state.online.last_loss} if state.online.last_loss else {}
    if isinstance(state, sac.State) and state.critic.last_loss is not None:
        trained = {"Critic": state.critic, "Actor": state.actor, "Alpha": state.log_temperature}
        losses = {f"Losses/{name}": part.last_loss for name, part in trained.items()}
        return (
            {**losses, "Values/Alpha": np.exp(state.log_temperature.weights.vector[0])}
            if state.critic.last_loss
            else {}
        )
    if not progress.loss:  # this step brought no update
        return {}
    if isinstance(state, joint.Joined):
        parts = zip(("Actor", "Critic", "Entropy"), np.asarray(state.readings), strict=True)
        return {"Losses/Combined": progress.loss, **{f"Losses/{name}": value for name, value in parts}}
    return {"Loss": progress.loss}
