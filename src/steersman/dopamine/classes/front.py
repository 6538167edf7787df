"""What Dopamine's agent classes share."""

import contextvars
import importlib
import inspect
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Space

from steersman.agent import Agent
from steersman.core.learner import push
from steersman.dopamine.adapter import AgentAdapter
from steersman.dopamine.building import adapter_settings, new_agent
from steersman.dopamine.classes.collectors import CollectorDispatcher
from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.gin_files import Reference
from steersman.dopamine.overrides import refuse_overrides
from steersman.dopamine.translation import sees_images, translate
from steersman.dopamine.translation.agents import KINDS
from steersman.envs.spaces import has_channels_first, is_image, to_frame
from steersman.errors import UsageError
from steersman.options import Count, checked

HOOKS = (
    *("_build_networks", "_build_replay_buffer", "_sample_from_replay", "_sync_weights", "_maybe_sync_weights"),
    *("_reset_state", "_record_observation", "_store_transition", "_train_step", "_training_step_update"),
)
INSIDES = {
    *("online_params", "target_network_params", "network_params", "target_params", "network_def", "log_alpha"),
    *("optimizer_state", "replay_elements", "_replay"),
}
SHOWN = ["gamma", "stack_size", "update_horizon", "update_period", "target_update_period", "min_replay_history"]
SHOWN += ["epsilon_train", "epsilon_eval", "epsilon_decay_period"]  # even where they are a parent's arguments
INSTEAD = "Use q_values, or the steersman.Agent in its attribute agent. To change learning, subclass steersman.agents."
# Those of the runner that is making an agent. Dopamine's arguments lack the bounds, which a saved agent must have.
OBSERVATIONS = contextvars.ContextVar[Any]("observations", default=None)


class Front:
    """Holds an `AgentAdapter`, under names that no subclass can meet by chance.

    An argument that is left out comes from the gin files, or else has Dopamine's default.
    """

    agent_name: ClassVar[str]
    arguments: ClassVar[str]  # in Dopamine's order
    __fixed: frozenset[str] = frozenset()

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, HOOKS, "Override begin_episode, step or end_episode, or subclass steersman.agents.")
        try:
            inspect.signature(cls.end_episode).bind(cls, 0.0, True)
        except TypeError:
            raise UsageError(
                f"{cls.__name__}.end_episode would take a time limit for a terminal. Let it take (reward, terminal)."
            ) from None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind, names = KINDS[self.agent_name], self.arguments.split()
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
            raise UsageError(f"{kind.configurable} takes each of these once, in this order: {', '.join(names)}.")
        passed = dict(zip(names, args, strict=False)) | kwargs
        self.summary_writer = checked("summary_writer", passed.pop("summary_writer", None), str | Path | None)
        actions, more = self._actions_from(passed)
        given = Arguments(kind.configurable, {name: _named(value) for name, value in passed.items()})
        if given.in_python("allow_partial_reload"):
            raise UsageError("An agent is saved and loaded whole, with its replay. Leave allow_partial_reload out.")
        shape = given["observation_shape"] or self._usual_shape()
        observations = _observations(shape, image=sees_images(kind, given, actions, shape))
        algorithm, options = translate(kind, given, observations, actions)
        options |= {**more, "observation_space": observations, "action_space": actions}
        agent = new_agent(kind.configurable, given, algorithm, options)
        self.__adapter = AgentAdapter(agent, **adapter_settings(agent, given, reports=self.summary_writer is not None))
        self.eval_mode, self.seed = given["eval_mode"], self.__adapter.seed
        self.observation_shape, self.training_steps = shape, 0
        shown = {name for name in (*names, *SHOWN) if name in given} - {"eval_mode", "seed", "observation_shape"}
        vars(self).update({name: passed[name] if name in passed else _meant(given.peek(name)) for name in shown})
        self.__blank = np.zeros((1, given["stack_size"], *observations.shape), observations.dtype)
        # By `eval_mode`, since a training episode may go on after an evaluation.
        self.__stacks, self.__actions = dict.fromkeys((False, True), self.__blank), dict.fromkeys((False, True))
        declared = {name for base in type(self).__mro__ for name in vars(base).get("arguments", "").split()}
        self.__fixed = frozenset({*declared, *shown, "training_steps"} - {"eval_mode", "epsilon_eval"})

    def __setattr__(self, name: str, value: Any) -> None:
        if name in INSIDES:
            raise UsageError(f"Setting {name} would have no effect, as it is no part of this agent. {INSTEAD}")
        if name in self.__fixed and not np.array_equal(value, getattr(self, name, NotImplemented)):
            raise UsageError(f"{name} cannot change once the agent is made. Give its settings to the constructor.")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}. {INSTEAD * (name in INSIDES)}".strip())

    @property
    def agent(self) -> Agent:
        return self.__adapter.agent

    @property
    def settings(self) -> dict[str, Any]:
        """All that is known of what decides the agent's acts."""
        settings = self.__ready().settings
        overrides = {} if self.acts_as_saved() else {"overrides": True}
        return {**settings, "name": type(self).__name__, "algorithm": settings["name"], **overrides}

    @property
    def state(self) -> np.ndarray:
        """The latest observations along a last axis, with zeros before the episode. It cannot be written to."""
        state = np.moveaxis(self.__stacks[bool(self.eval_mode)][0], 0, -1)
        state = state.reshape(*self.observation_shape, -1)
        state.flags.writeable = False
        return state

    @property
    def q_values(self) -> np.ndarray:
        """The value of each discrete action in `state`."""
        stack = self.__stacks[bool(self.eval_mode)]
        frames = to_frame(self.agent.observation_space, stack[0], np, stack.shape[1:2])
        return self.agent.q_value(stack[0, -1], state=np.roll(frames, 1, axis=0)[None])  # which drops the first

    @property
    def action(self) -> Any:
        """The one that will be learnt from. A subclass that takes another sets it."""
        return self.__actions[bool(self.eval_mode)]

    @action.setter
    def action(self, action: Any) -> None:
        if not (self.eval_mode or self.agent_name != "ppo" or np.array_equal(action, self.action)):
            raise UsageError("PPO can learn only from the action that it drew. Return another, but leave action alone.")
        self.__actions[bool(self.eval_mode)] = action

    def begin_episode(self, observation: Any) -> Any:
        if self.summary_writer is not None and "collector_dispatcher" not in vars(self):  # no runner has given one
            self.set_collector_dispatcher(CollectorDispatcher(self.summary_writer, ["tensorboard"]))
        frame = self.__frame(observation)
        return self.__chose(self.__ready().begin_episode(frame), self.__blank, frame)

    def step(self, reward: float, observation: Any) -> Any:
        frame = self.__frame(observation)
        return self.__chose(self.__ready().step(reward, frame), self.__stacks[bool(self.eval_mode)], frame)

    def end_episode(self, reward: float, terminal: bool = True, observation: Any = None) -> None:
        """An episode that is only cut off bootstraps from its last `observation`, or else drops that step."""
        self.__ready().end_episode(reward, bool(terminal), None if observation is None else self.__frame(observation))

    def bundle_and_checkpoint(self, checkpoint_dir: Path | str, iteration_number: int) -> dict[str, Any] | None:
        """Writes the weights and the replay, and returns the rest, or None if there is no such folder."""
        if not Path(checkpoint_dir).is_dir():
            return None
        own = {"stack": self.__stacks[False], "action": self.__actions[False]}
        own |= self.__adapter.bundle_and_checkpoint(checkpoint_dir, iteration_number)
        return {"steersman": own, "training_steps": self.training_steps}

    def unbundle(self, checkpoint_dir: Path | str, iteration_number: int, bundle_dictionary: Any) -> bool:
        """False, and nothing changes, if the bundle is not one of `bundle_and_checkpoint`."""
        if not (own := (bundle_dictionary or {}).get("steersman")):
            return False
        self.__adapter.unbundle(checkpoint_dir, iteration_number, own)
        self.__stacks[False], self.__actions[False] = own["stack"], own["action"]
        vars(self)["training_steps"] = bundle_dictionary["training_steps"]
        return True

    def set_collector_dispatcher(self, collector_dispatcher: Any) -> None:
        self.collector_dispatcher = collector_dispatcher
        self.__adapter.set_collector_dispatcher(collector_dispatcher)

    @classmethod
    def takes_last_observation(cls) -> bool:
        """Not if a subclass may change observations in `step`, but would leave the last one as it is."""
        nearest = next(vars(base) for base in cls.__mro__ if vars(base).keys() & {"step", "end_episode"})
        return "end_episode" in nearest

    @classmethod
    def acts_as_saved(cls) -> bool:
        """Whether its saved file, which holds no code, is known to play as it does."""
        return cls.step is Front.step and cls.begin_episode is Front.begin_episode

    def _actions_from(self, passed: dict[str, Any]) -> tuple[Space, Options]:
        """Takes out of `passed` what describes the actions. Gives their space, and any options that they decide."""
        raise NotImplementedError

    def _usual_shape(self) -> tuple[int, ...]:
        raise UsageError(f"{type(self).__name__} needs observation_shape. Give the shape of one observation.")

    def __ready(self) -> AgentAdapter:
        adapter = self.__adapter
        adapter.eval_mode = bool(self.eval_mode)
        if "epsilon_eval" in vars(self):
            adapter.epsilon_eval = self.epsilon_eval
        if self.agent_name != "ppo":
            adapter.taken = self.__actions[False]
        return adapter

    def __frame(self, observation: Any) -> np.ndarray:
        if np.size(observation) != self.__blank[0, 0].size:
            raise UsageError(
                f"The observation has shape {np.shape(observation)}, but observation_shape is "
                f"{self.observation_shape}. Give the environment's."
            )
        return np.array(observation).reshape(self.__blank.shape[2:])

    def __chose(self, action: Any, stack: np.ndarray, frame: np.ndarray) -> Any:
        evaluating = bool(self.eval_mode)
        self.__stacks[evaluating] = push(stack, frame.astype(stack.dtype)[None], np)
        self.__actions[evaluating] = action
        vars(self)["training_steps"] += not evaluating
        return action


def required(passed: dict[str, Any], name: str, annotation: Any = Count) -> Any:
    if name not in passed:
        raise UsageError(f"The agent needs {name}. Take it from the environment's action_space.")
    return checked(name, passed.pop(name), annotation)


def _observations(shape: tuple[int, ...], *, image: bool) -> Box:
    if image and not (len(shape) == 2 or (len(shape) == 3 and not has_channels_first(shape))):
        raise UsageError(f"This network needs images with their channels last, but observation_shape is {shape}.")
    offered = OBSERVATIONS.get()
    fits = isinstance(offered, Box) and shape in (offered.shape, offered.shape[:-1], (*offered.shape, 1))
    if fits and offered.low.size == np.prod(shape) and (is_image(offered) if image else offered.dtype.kind == "f"):
        return offered
    return Box(0, 255, shape, np.uint8) if image else Box(-np.inf, np.inf, shape)


def _meant(value: Any) -> Any:
    """The inverse of `_named`, where there is one."""
    package = importlib.import_module("steersman.dopamine")
    return getattr(package, value.name, value) if isinstance(value, Reference) else value


def _named(value: Any) -> Any:
    """One of our networks or functions, as a gin file would name it."""
    ours = callable(value) and getattr(value, "__module__", "").startswith(f"{__package__}.")
    if ours and not hasattr(value, "__name__"):
        raise UsageError(f"The agent makes its network itself. Give the class {type(value).__name__}, not an object.")
    return Reference(value.__name__) if ours else value
