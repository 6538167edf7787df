"""Starting from more than nothing: from a shot log, from shots that another agent steers, or from a trained agent."""

import hashlib
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steersman.agents.registry import AGENTS, add_installed_agents
from steersman.beam.formats.shot_log import read_transitions
from steersman.core.informed import Informed
from steersman.envs.answers import Starts, Steps, checked_starts, checked_steps
from steersman.envs.batch import Copies
from steersman.envs.space_json import describe
from steersman.errors import UsageError, unknown
from steersman.options import options_of, with_values
from steersman.run.episodes import EpisodeLog
from steersman.run.loading import load_run, load_to_play
from steersman.run.own_parts import written
from steersman.run.play import play
from steersman.run.recipe import Recipe
from steersman.run.run import Run
from steersman.run.signals import deferred_signals
from steersman.storage.run_folder import FORMER_STEERING, find_checkpoint

# Options that are fixed once an agent is made, but on which what it has learnt does not depend.
NOT_LEARNT = {"num_envs", "replay_capacity", "rollout_steps", "prioritized", "_noisy_epsilon"}


def find(agent: Run, source: Any, steps: int | None) -> Run | Path:
    """The other agent or the shot log that `source` stands for, if `agent` can start from it."""
    log = isinstance(source, str | Path) and is_log(source)
    if log or steps:
        _check_learns_from_others(agent)
    return Path(source) if log else _other(agent, source, steps)


def begin(agent: Run, start: Run | Path, steps: int | None, name: str | None) -> None:
    """Starts from what `find` gave for `name`, which is None for an agent that was given as an object."""
    origin: dict[str, Any]
    if name is None:
        origin = {"unrepeatable": "its warm start was an agent in memory"}
    elif int(agent.progress.clock.steps):
        origin = {"unrepeatable": "its warm start came after other steps"}
    else:
        origin = {"warm_start": record(name, steps)}
    if isinstance(start, Path):
        _from_log(agent, start, steps)
    elif steps:
        _watch(agent, start, steps)
    else:
        _take_over(agent, start)
    if isinstance(start, Path) or not steps:
        agent.take_as_prior()
    shown = start.recipe.title if name is None and isinstance(start, Run) else name
    agent.recipe = agent.recipe._replace(warm_start={"source": shown, "steps": steps}, origin=origin)


def record(source: str, steps: int | None) -> dict[str, Any]:
    """What it takes to repeat a warm start from any folder, and to tell whether its file is still the same."""
    recorded: dict[str, Any] = {"source": source, **({"steps": steps} if steps else {})}
    if source not in AGENTS and (path := Path(source)).exists():
        with find_checkpoint(path).open("rb") as file:  # a checkpoint names its blocks by their digests
            recorded |= {"source": str(path.absolute()), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    return recorded


def is_log(source: Path | str) -> bool:
    """Whether it is a file, and neither an agent's name nor safetensors, whose JSON follows 8 bytes of its length."""
    add_installed_agents()
    try:
        with Path(source).open("rb") as file:
            return source not in AGENTS and file.read(9)[7:] != b"\0{"
    except OSError:
        return False


def _other(agent: Run, source: Any, steps: int | None) -> Run:
    if isinstance(source, str) and (source in AGENTS or (":" in source and not os.path.exists(source))):  # noqa: PTH110
        if steps is None:
            raise UsageError(f"Say for how many steps {source} is to steer: give steps, or --warm-start-steps.")
        return Run(Recipe.new(source, agent.recipe.checked_source(), agent.recipe.seed, None, {}))
    if isinstance(source, str | Path):
        if not os.path.exists(source):  # noqa: PTH110 (never raises)
            nearest = f" {unknown('agent', str(source), AGENTS)}" if Path(source).stem == source else ""
            raise UsageError(f"Cannot warm-start from {source}: there is no such file or folder.{nearest}")
        offered = {name: value for name, value in agent.recipe.given.items() if not isinstance(value, str)}
        source = load_run(Path(source), None, {}) if steps else load_to_play(Path(source), offered)
    if not isinstance(source, Run):
        raise UsageError(f"A warm start needs a shot log, or another agent, its name or its path, but got {source!r}.")
    if source is agent:
        raise UsageError("An agent cannot be its own warm start. Give another.")
    for kind in ("observation_space", "action_space"):
        if describe(own := getattr(agent.recipe, kind)) != describe(other := getattr(source.recipe, kind)):
            raise UsageError(f"The agent's {kind} is {own}, but its warm start has {other}. They must be equal.")
    return source


def _check_learns_from_others(agent: Run) -> None:
    name, algorithm = agent.recipe.agent, agent.learner.algorithm
    if not algorithm.off_policy:
        raise UsageError(f"{name} learns only from actions that it drew itself. Use an agent with replay, such as sac.")
    if isinstance(algorithm, Informed) and not algorithm.keeps_lessons:
        raise UsageError(f"With these options, {name} learns nothing from earlier shots. Leave the warm start out.")
    if agent.copies > 1:
        raise UsageError(f"These shots come one by one, but the agent has num_envs={agent.copies}. Set it to 1.")


def _from_log(agent: Run, path: Path, steps: int | None) -> None:
    recipe, source, space = agent.recipe, agent.recipe.present_source, agent.recipe.observation_space
    transitions = read_transitions(path, space, agent.action_map, source.devices if source else recipe.devices)
    if source:
        source.check_log(path)
    if steps and steps > len(transitions):
        raise UsageError(f"{path} holds {len(transitions)} transitions, fewer than {steps}. Ask for all or fewer.")
    agent.begin_learning()
    agent.abandon()
    own_log, agent.log = agent.log, EpisodeLog(1, ())
    try:
        for observation, action, reward, next_observation, terminated, cut in transitions[-(steps or 0) :]:
            with deferred_signals():
                starts = checked_starts(space, {0: (observation, {})}, step := agent.log.steps + 1)
                if agent.fresh[0] or not np.array_equal(starts.frames, agent.frames):
                    agent.begin(starts)
                agent.observe(checked_steps(space, [(next_observation, reward, terminated, cut, {})], step), action)
    finally:
        agent.borrowed, agent.log = agent.borrowed + agent.log.steps, own_log
        agent.abandon()


class _Guided:
    """An `Actor` of two runs: the guide steers, and both learn."""

    def __init__(self, agent: Run, guide: Run) -> None:
        self._agent, self._guide = agent, guide

    @property
    def fresh(self) -> np.ndarray:
        return self._agent.fresh

    def begin(self, starts: Starts) -> None:
        self._agent.begin(starts)
        self._guide.begin(starts)

    def actions(self) -> Any:
        self._actions = self._guide.actions()
        return self._actions.copy()

    def observe(self, steps: Steps) -> None:
        applied = steps.infos[0].get("applied_action")
        info = {**steps.infos[0], "applied_action": self._actions[0] if applied is None else applied}
        self._agent.observe(steps._replace(infos=[info]))
        self._guide.observe(steps)


def _watch(agent: Run, guide: Run, steps: int) -> None:
    if guide.copies > 1:
        raise UsageError(f"The agent that steers has num_envs={guide.copies}, and needs 1. Give another.")
    env, end = agent.recipe.checked_source().env, agent.log.steps + steps
    played = play(_Guided(agent, guide), Copies(env), agent.take_seeds)
    for run in (agent, guide):  # last the guide, whose manner a machine is to expect
        run.begin_learning()
        run.abandon()
    try:
        while agent.log.steps < end:
            with deferred_signals():
                next(played)
    finally:
        agent.abandon()
        guide.abandon()


def _take_over(agent: Run, trained: Run) -> None:
    """The clock comes along, so that warm-up stays over and schedules go on."""
    name, theirs = agent.recipe.agent, trained.progress
    if type(agent.learner.algorithm) is not type(trained.learner.algorithm):
        raise UsageError(
            f"{name} cannot take over what {trained.recipe.agent} has learnt. "
            "Give steps, or --warm-start-steps, and that agent steers for so long while this one learns."
        )
    if int(agent.progress.clock.steps):
        raise UsageError("This agent would lose what it has learnt. Take over with a new one.")
    other = options_of(trained.recipe.settings)
    if getattr(agent.progress.store, "model", None) and not other["imagination"].value:  # as of version 0.1
        former = {name: other[name].value for name in FORMER_STEERING.keys() - agent.recipe.given.keys()}
        Run.__init__(agent, agent.recipe._replace(settings=with_values(agent.recipe.settings, former)))
    own = options_of(agent.recipe.settings)
    plain, their_plain = (written({name: found.value for name, found in each.items()}) for each in (own, other))
    for option in sorted((own.keys() | other.keys()) - NOT_LEARNT):
        if option not in own or option not in other:
            raise UsageError(f"{name} cannot take over from {trained.recipe.agent}. Use that agent.")
        if plain[option] != their_plain[option] and not own[option].changeable:
            raise UsageError(
                f"{option} is {plain[option]!r} here, but the trained agent has {their_plain[option]!r}. "
                "Give it the same value."
            )
    mine, offered = (
        [path for path, _ in jax.tree.leaves_with_path(each.policy.state)] for each in (agent.progress, theirs)
    )
    if mine != offered:
        raise UsageError("The trained agent has another optimiser or network of your own. Give this one the same.")
    agent.abandon()
    if trained.masked and agent.reads_masks:
        agent.expect_masks()
    scalers = theirs.policy.scalers._replace(running_return=agent.progress.policy.scalers.running_return)
    policy, clock = jax.tree.map(jnp.copy, (theirs.policy._replace(scalers=scalers), theirs.clock))
    agent.progress, agent.borrowed = agent.progress._replace(policy=policy, clock=clock), int(clock.steps)
