"""Where an agent's environment comes from: a name, an object, or a function that makes one."""

import copy
import dataclasses
import functools
import pkgutil
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol, Self, runtime_checkable

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import VectorEnv

from steersman.envs.atari import AtariEnv, is_atari
from steersman.envs.dmc import ControlEnv, is_control
from steersman.envs.minatar import MinAtarEnv, is_minatar, make_original
from steersman.envs.ports import ported
from steersman.envs.registry import FILE_PRESET, TASKS, default_task, is_task, make, names_file, steps_for_file
from steersman.envs.task import Devices, Task, check_task
from steersman.envs.task_env import TaskEnv
from steersman.envs.vector import Vectorised, is_replayable
from steersman.errors import UsageError, unknown
from steersman.options import options_of, plain_fields, settings_of

STEPS_ELSEWHERE = 100_000  # the budget for an environment that is not built in
STEPS_OF_MINATAR = 1_000_000
# An agent that only corrects; one that explores from what it knows; and one that explores knowing nothing.
Manner = Literal["steady", "learning", "blind"]
Preprocessed = AtariEnv | ControlEnv | MinAtarEnv
FORGETFUL = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.FrameStackObservation,
    wrappers.TransformObservation,
    wrappers.TransformAction,
    wrappers.TransformReward,
)


@runtime_checkable
class Discerning(Protocol):
    """An environment, such as a machine, that refuses what was learnt or logged on other devices."""

    def check_policy(self, agent: Any) -> None: ...

    def check_log(self, log: Path) -> None: ...

    def expect(self, manner: Manner) -> None: ...


@dataclasses.dataclass
class Source:
    name: str
    options: Mapping[str, Any]
    factory: Callable[[], gymnasium.Env] | None  # None if there is only the user's one object
    by_name: bool = False  # whether the name and the options are enough to make it again
    prefers_gymnasium: bool = False  # to a pure-JAX task of the same name

    def __post_init__(self) -> None:
        self._owned: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, env: Any, *, host: bool = False) -> Self:
        """`host` prefers Gymnasium's own environment to a pure-JAX task of the same name."""
        if isinstance(env, cls):
            return env
        if isinstance(env, str | Path):
            return cls.named(str(env), {}, host=host)
        env = _single(env)
        if port := ported(env):
            env = TaskEnv(check_task(port[0]), port[1])
        if isinstance(env, Task):
            env = TaskEnv(check_task(env.build()))
        if isinstance(env, TaskEnv):
            factory = functools.partial(TaskEnv, env.task, env.name)
            source = cls(env.name, _settings(env), factory, by_name=is_task(env.name))
        elif isinstance(env, Preprocessed):
            source = cls.named(env.name, _settings(env), host=True)
        elif isinstance(env, gymnasium.Env):
            source = cls(*_identify(env), None)
        elif callable(env) and isinstance(first := _single(env()), gymnasium.Env):
            source = cls(*_identify(first), functools.partial(_made, env) if isinstance(first, Vectorised) else env)
            env = source.own(first)
        elif pkgutil.resolve_name("steersman.beam.formats.objects:is_object")(env):  # such as a pyAT lattice
            return cls.of(make(env))
        else:
            raise UsageError(
                f"The environment must be a name, a gymnasium.Env, a VectorEnv or a function that makes one, "
                f"but it is {env!r}."
            )
        for kind in ("observation_space", "action_space"):
            if not isinstance(getattr(env, kind, None), gymnasium.Space):
                raise UsageError(f"{source.name} has no {kind}. Set it to a gymnasium.Space in the constructor.")
        source.env = env
        return source

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any], *, host: bool = False) -> Self:
        """Makes nothing yet, so that an agent loads where its environment's data or package is missing."""
        name = name.removeprefix("steersman/")
        if is_minatar(name) and (host or not is_task(name)):
            return cls(name, options, functools.partial(make_original, name, **options), True, prefers_gymnasium=True)
        built_in = is_atari(name) or is_control(name) or (is_task(name) and not (host and name in gymnasium.registry))
        return cls(
            name, options, functools.partial(make if built_in else _gymnasium_make, name, **options), True, not built_in
        )

    def for_run(self, seed: int) -> Self:
        """The environment of the run with this `seed`. That matters to a task that was named without its `run_seed`."""
        if self.made or "run_seed" in self.options or self.name not in TASKS:
            return self
        if "run_seed" not in options_of(default_task(self.name)):
            return self
        return self.named(self.name, {**self.options, "run_seed": seed % 2**31})

    @functools.cached_property
    def env(self) -> gymnasium.Env:
        assert self.factory
        return self.own(self.factory())

    def another(self) -> gymnasium.Env:
        """A further copy of the environment."""
        assert self.factory
        if (env := self.factory()).unwrapped is self.env.unwrapped:
            raise UsageError(f"The function gives the same {self.name} each time. Make a new one, or pass the object.")
        return self.own(env)

    @property
    def second(self) -> Callable[[], gymnasium.Env] | None:
        """Makes a copy to evaluate in, unless the one object that there is may be a real machine."""
        if self.factory:
            return self.another
        if isinstance(self.env, Vectorised):
            return self.env.maker
        return functools.partial(copy.deepcopy, self.env) if is_replayable(self.env) else None

    @property
    def vector(self) -> VectorEnv | None:
        return self.env.vector if isinstance(self.env, Vectorised) else None

    def own(self, closable: Any) -> Any:
        """Leaves it to `close` to close this, if it is then still in use."""
        self._owned[id(closable)] = closable
        return closable

    def close(self) -> None:
        """Closes all that was made here, but no object of the user's. `env` is made again when it is needed."""
        owned = dict(self._owned)
        self._owned.clear()
        if self.made and id(self.env) in owned:
            self.options = self.settings()
            del self.env
        for closable in owned.values():
            closable.close()

    @property
    def made(self) -> bool:
        return "env" in vars(self)

    @property
    def label(self) -> str:
        """The name, without the folders of a file."""
        return Path(self.name).name if names_file(self.name) else self.name

    @property
    def task(self) -> Task | None:
        """The pure-JAX task, unless there is none or a wrapper stands in the way."""
        return self.env.task if isinstance(self.env, TaskEnv) else None

    @property
    def _is_beamline(self) -> bool:
        """Whether it is a user's own, from a file or a lattice."""
        return names_file(self.name) or self.name == FILE_PRESET

    @property
    def _is_minatar(self) -> bool:
        core = self.env.unwrapped
        return is_minatar(core.name if isinstance(core, MinAtarEnv | TaskEnv) else self.name)

    @property
    def preset(self) -> str | None:
        if isinstance(self.env.unwrapped, AtariEnv):
            return "atari"
        if isinstance(core := self.env.unwrapped, ControlEnv):
            return "dmc-pixels" if core.preprocessing.pixels else None
        if self._is_minatar:
            return "minatar"
        if self._is_beamline or (self.task is None and self.name not in TASKS and self.devices):
            return TASKS["fel"].preset if self.devices and self.devices.tuning else FILE_PRESET
        return TASKS[self.name].preset if self.name in TASKS else None

    @property
    def steps(self) -> int:
        """The budget that suits it."""
        if self._is_beamline and self.devices:
            return steps_for_file(len(self.devices.knobs))
        if self._is_minatar:
            return STEPS_OF_MINATAR
        return TASKS[self.name].steps if self.name in TASKS else STEPS_ELSEWHERE

    @property
    def devices(self) -> Devices | None:
        """What the numbers mean on a machine, if the environment says so and no wrapper changes them."""
        changing = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper, wrappers.FrameStackObservation)
        if any(isinstance(wrapper, changing) for wrapper in _wrappers(self.env)):
            return None
        return found if isinstance(found := getattr(self.env.unwrapped, "devices", None), Devices) else None

    def check_policy(self, agent: Any) -> None:
        if self.devices and isinstance(machine := self.env.unwrapped, Discerning):
            machine.check_policy(agent)

    def check_log(self, log: Path) -> None:
        if self.devices and isinstance(machine := self.env.unwrapped, Discerning):
            machine.check_log(log)

    def expect(self, manner: Manner) -> None:
        if isinstance(machine := self.env.unwrapped, Discerning):
            machine.expect(manner)

    def listen_to(self, run: Any) -> bool:
        """A machine's guard asks the run that steers it what it has found. False if this is no machine."""
        if listens := bool(self.devices) and hasattr(machine := self.env.unwrapped, "listen_to"):
            machine.listen_to(run)
        return listens

    def settings(self) -> dict[str, Any]:
        """The options, with a task's defaults filled in once it has been made."""
        return _settings(self.env) if self.made and isinstance(self.env, TaskEnv | Preprocessed) else dict(self.options)


def wrappers_with_memory(env: gymnasium.Env) -> list[str]:
    """The wrappers that may carry something from one episode into the next, which replaying one cannot restore."""
    return [type(wrapper).__name__ for wrapper in _wrappers(env) if not isinstance(wrapper, FORGETFUL)]


def _single(env: Any) -> Any:
    return Vectorised(env) if isinstance(env, VectorEnv) else env


def _made(factory: Callable[[], VectorEnv]) -> Vectorised:
    return Vectorised(factory())


def _wrappers(env: Any) -> list[Any]:
    if isinstance(env, Vectorised):
        return _wrappers(env.members[0] if env.members else env.vector)
    return [env, *_wrappers(env.env)] if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper) else []


def _settings(env: TaskEnv | Preprocessed) -> dict[str, Any]:
    if isinstance(env, Preprocessed):
        return settings_of(env.preprocessing)
    return settings_of(env.task) if is_task(env.name) else plain_fields(env.task)


def _identify(env: gymnasium.Env) -> tuple[str, dict[str, Any]]:
    """A name, and as much as can be told of what sets this environment apart from others of that name."""
    core, traits = env.unwrapped, {"wrappers": [type(wrapper).__name__ for wrapper in _wrappers(env)]}
    if isinstance(env, Vectorised):
        spec = env.vector.unwrapped.spec
        if env.members:
            return _identify(env.members[0])
        return (spec.id, _plain(spec.kwargs) | traits) if spec else (type(env.vector.unwrapped).__name__, traits)
    if isinstance(core, TaskEnv | Preprocessed):
        return core.name, {**_settings(core), **traits}
    if core.spec is None:
        return type(core).__name__, traits
    arguments = {**core.spec.kwargs, "max_episode_steps": env.spec and env.spec.max_episode_steps, "render_mode": None}
    return core.spec.id, _plain(arguments) | traits


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if isinstance(value, bool | int | float | str)}


def _gymnasium_make(name: str, /, **options: Any) -> gymnasium.Env:
    if ":" not in name and name not in gymnasium.registry:
        nearest = unknown("environment", name, [*TASKS, *(id for id in gymnasium.registry if "steersman/" not in id)])
        raise UsageError(f"{nearest} Atari games are named as ALE/Pong-v5 is.") if name[:1].isupper() else nearest
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UsageError(f"Gymnasium cannot make {name}: {error}") from error
