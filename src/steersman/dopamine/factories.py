"""Agents and runners by name, as the gin files choose them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from steersman.agent import Agent
from steersman.dopamine.adapter import AgentAdapter, CountingAdapter
from steersman.dopamine.atari_100k import DataEfficientAtariRunner
from steersman.dopamine.building import adapter_settings, new_agent
from steersman.dopamine.catalog.labs import few_steps_agent
from steersman.dopamine.config import Arguments, Config
from steersman.dopamine.env_adapter import Environment, innermost
from steersman.dopamine.gin_files import Binding
from steersman.dopamine.ppo_preprocessing import shared_out
from steersman.dopamine.runner import ContinuousRunner, ContinuousTrainRunner, Runner, TrainRunner, make_agent
from steersman.dopamine.translation import translate
from steersman.dopamine.translation.agents import KINDS, Kind, kind_of
from steersman.envs.atari import AtariEnv
from steersman.envs.source import Source
from steersman.errors import UsageError, unknown

REGISTERED: dict[str, Callable[..., Any]] = {}


def register_agent(name: str, create_agent_fn: Callable[..., Any]) -> None:
    """Lets gin files choose an agent of your own, by binding its `name` to `create_agent.agent_name`.

    `create_agent_fn` makes it, as for `Runner`.
    """
    if not isinstance(name, str) or not callable(create_agent_fn):
        raise UsageError(f"register_agent takes a name and a function, but got {name!r} and {create_agent_fn!r}.")
    if name in KINDS:
        raise UsageError(f"{name!r} is one of Dopamine's agents. Choose another name.")
    REGISTERED[name] = create_agent_fn


def create_agent(
    sess: None,
    environment: Any,
    agent_name: str | None = None,
    summary_writer: Any = None,
    debug_mode: bool | None = None,
) -> Any:
    """The agent of that name, as the gin files set it. With a `summary_writer` and `debug_mode`, it reports losses.

    `sess` is not used: give None.
    """
    given = Arguments.unless_none("create_agent", agent_name=agent_name, debug_mode=debug_mode)
    return _agent(given, environment, summary_writer)


def create_continuous_agent(environment: Any, agent_name: str | None = None, summary_writer: Any = None) -> Any:
    """`create_agent`, for the files of continuous control."""
    return _agent(Arguments.unless_none("create_continuous_agent", agent_name=agent_name), environment, summary_writer)


def create_runner(base_dir: Path | str, schedule: str | None = None) -> Runner:
    """A `Runner` for the schedule "continuous_train_and_eval", and a `TrainRunner` for "continuous_train".

    The agents of Atari 100k get a `DataEfficientAtariRunner`.
    """
    schedule = Arguments.unless_none("create_runner", schedule=schedule)["schedule"]
    named = Arguments("create_agent").binding("agent_name")
    if named and (named.value == "moe_der" or few_steps_agent(named.value)):
        games: dict[str, Any] = {"num_eval_episodes": 0} if schedule == "continuous_train" else {}
        return DataEfficientAtariRunner(base_dir, create_agent, **games)
    return (TrainRunner if schedule == "continuous_train" else Runner)(base_dir, create_agent)


def create_continuous_runner(base_dir: Path | str, schedule: str | None = None) -> Runner:
    """`create_runner`, for the files of continuous control."""
    schedule = Arguments.unless_none("create_continuous_runner", schedule=schedule)["schedule"]
    runner = ContinuousTrainRunner if schedule == "continuous_train" else ContinuousRunner
    return runner(base_dir, create_continuous_agent)


def create_either_runner(base_dir: Path, agent_name: str | None) -> Runner:
    """That of the domain whose agent was named last, or else of the one that the bindings speak of."""
    bindings = Config.current.bindings
    names = [name for name, parameter in bindings if parameter == "agent_name"][-1:] or [name for name, _ in bindings]
    continuous = any("continuous" in name.lower() or name == "SACAgent" for name in names)
    if agent_name is not None:
        factory = "create_continuous_agent" if continuous else "create_agent"
        bindings[factory, "agent_name"] = Binding(factory, "agent_name", agent_name, "--agent")
    return (create_continuous_runner if continuous else create_runner)(base_dir)


def _agent(factory: Arguments, environment: Any, summary_writer: Any) -> Any:
    if not factory.is_set("agent_name"):
        raise UsageError(f"No agent is chosen. Give --agent, or bind {factory.name}.agent_name.")
    name, summary_writer = factory["agent_name"], summary_writer if factory["debug_mode"] else None
    if name in REGISTERED:
        return make_agent(REGISTERED[name], environment, summary_writer)
    if not (kind := kind_of(name)):
        raise factory.error("agent_name", unknown("agent", name, [*KINDS, *REGISTERED]))
    given = Arguments(kind.configurable)
    game: Any = getattr(innermost(environment), "raw", None)
    counts = given.get("log_action_distributions") and isinstance(game, AtariEnv)
    if given.get("log_action_distributions") and given.is_set("log_action_distributions") and not counts:
        raise given.error("log_action_distributions", "Only the actions of an Atari game can be counted.")
    agent = _translated(name, kind, given, environment)
    adapter_of = functools.partial(CountingAdapter, threshold=game.preprocessing.threshold) if counts else AgentAdapter
    adapter = adapter_of(agent, **adapter_settings(agent, given, reports=summary_writer is not None))
    adapter.eval_mode = given["eval_mode"]
    return adapter


def _translated(name: str, kind: Kind, given: Arguments, environment: Any) -> Agent:
    ours = isinstance(environment, Environment)
    preprocessed = ours and environment.ppo and not environment.rewrapped
    algorithm, options = translate(kind, given, *_spaces(environment.raw if preprocessed else environment).values())
    if preprocessed:
        options, left_to_wrappers = shared_out(environment.raw, algorithm, options)
        environment.preprocess(left_to_wrappers)
    where = _spaces(environment)
    if ours and environment.remade:  # so that a saved agent knows where to be evaluated
        where = {"env": Source.named(**environment.remade, host=True)}
    return new_agent(name, given, algorithm, where | options)


def _spaces(environment: Any) -> dict[str, Any]:
    return {role: _space(environment, role) for role in ("observation_space", "action_space")}


def _space(environment: Any, role: str) -> Space:
    """Also takes the spaces of the old Gym."""
    space: Any = getattr(environment, role, None)
    if isinstance(space, Space):
        return space
    if hasattr(space, "low") and hasattr(space, "high"):
        return Box(space.low, space.high, dtype=space.dtype)
    if hasattr(space, "n") and not getattr(space, "shape", ()):
        return Discrete(space.n)
    raise UsageError(f"The environment's {role} is {space!r}. Set it to one of gymnasium.spaces.")
