"""All that decides a run but its length, and how that is written in checkpoints and run folders."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from gymnasium import Space

from steersman.agents.registry import AGENTS
from steersman.beam import scores
from steersman.core.algorithm import Algorithm
from steersman.core.informed import Informed, Simulating, Surroundings
from steersman.envs.columns import SUCCESS, Column
from steersman.envs.source import Source
from steersman.envs.space_json import describe, rebuild
from steersman.envs.task import Devices
from steersman.errors import UsageError
from steersman.options import Seed, checked, options_of, settings_of
from steersman.run import settings
from steersman.run.fitting import fit
from steersman.run.own_parts import given_again, with_schedule, written
from steersman.storage.checkpoint import FORMAT
from steersman.storage.run_folder import FORMER_CORRECTORS

LIBRARIES = ("steersman", "jax", "flax", "optax", "gymnasium", "numpy")


class Recipe(NamedTuple):
    agent: str
    seed: int
    preset: str
    settings: settings.Settings
    observation_space: Space
    action_space: Space
    source: Source | None
    devices: Devices | None = None  # of the environment that the agent was made on, or last trained on
    warm_start: dict[str, Any] | None = None  # the source and the steps of the latest
    restored: bool = False  # whether it comes from a checkpoint
    given: Mapping[str, Any] = {}  # the options that the user gave, to make it or to change it on loading
    vetted: bool = False  # whether a study has already judged its options and steps
    origin: Mapping[str, Any] = {}  # for config.toml: the warm start to repeat, or why the run is "unrepeatable"

    @classmethod
    def new(
        cls,
        agent: str,
        env: Any,
        seed: int,
        preset: str | None,
        options: Mapping[str, Any],
        observation_space: Space | None = None,
        action_space: Space | None = None,
    ) -> Self:
        """From the arguments of `Agent`, which it checks."""
        settings.check_names(agent, options)
        seed, options = checked("seed", seed, Seed), with_schedule(options)
        source = None if env is None else Source.of(env, host=settings.wants_host(options)).for_run(seed)
        if source and observation_space is None and action_space is None:
            observation_space, action_space = source.env.observation_space, source.env.action_space
        elif source or observation_space is None or action_space is None:
            raise UsageError("Give either an environment, or both observation_space and action_space.")
        if source and source.vector:
            options = {"num_envs": source.vector.num_envs, **options}
        preset = settings.choose_preset(agent, preset, source.preset if source else None)
        resolved = settings.resolve(agent, settings.starting_values(agent, preset, observation_space, options), options)
        devices = source.devices if source else None
        return cls(agent, seed, preset, resolved, observation_space, action_space, source, devices, given=options)

    @classmethod
    def from_header(cls, header: Mapping[str, Any], env: Any, options: Mapping[str, Any]) -> Self:
        settings.check_names(header["agent"], options)
        options = with_schedule(options)
        values = {"use_action_masks": False, **given_again(header["options"], options)}  # version 0.1 read no masks
        if "distrust" not in values:
            values |= FORMER_CORRECTORS.get(AGENTS[header["agent"]].parent or header["agent"], {})
        if "tau" in options and values.get("tau", 1) == 1:
            options = settings.soft_period(header["agent"], options) | options
        resolved = settings.resolve(header["agent"], values, options)
        saved = options_of(settings.resolve(header["agent"], values, {}))
        for name, new in options_of(resolved).items():
            if new.value != saved[name].value and not new.changeable:
                raise UsageError(
                    f"{name} was {saved[name].value!r} when this agent was saved, and cannot change: what it has "
                    "learnt or stored depends on it. Leave it out, or make a new agent."
                )
        source = None
        if env is not None:
            source = Source.of(env, host=resolved.on_host).for_run(header["seed"])
        elif header["env"] and header["env"]["by_name"]:
            source = Source.named(header["env"]["name"], header["env"]["options"], host=header["env"]["gymnasium"])
        spaces = rebuild(header["observation_space"]), rebuild(header["action_space"])
        devices = checked("devices", header.get("devices"), Devices | None)
        recipe = cls(header["agent"], header["seed"], header["preset"], resolved, *spaces, source, devices)
        changed = {name: new.value for name, new in options_of(resolved).items() if new.value != saved[name].value}
        origin = header.get("origin", {})
        if changed or not recipe.has_env(header["env"]):
            origin = {"unrepeatable": "it went on from a saved agent with other settings"}
        return recipe._replace(warm_start=header.get("warm_start"), restored=True, given=changed, origin=origin)

    @property
    def title(self) -> str:
        return f"{self.agent} on {self.source.label}" if self.source else self.agent

    @property
    def columns(self) -> tuple[Column, ...]:
        usual = SUCCESS, *scores.COLUMNS
        asked = [key for key in dict.fromkeys(self.settings.info_keys) if key not in [column.name for column in usual]]
        return *usual, *(Column.of_info(key) for key in asked)

    @property
    def present_source(self) -> Source | None:
        """The source of the environment, unless that is only a name, whose data or package may be missing here."""
        return self.source if self.source and (self.source.made or not self.source.by_name) else None

    def checked_source(self) -> Source:
        if (source := self.source) is None:
            raise UsageError("This agent has no environment. Give one as env=, to steersman.Agent or steersman.load.")
        self.check_spaces(source)
        if self.settings.loop == "compiled" and source.task is None:
            raise UsageError(f"{source.name} is not a bare pure-JAX task, so it cannot be compiled. Use loop='auto'.")
        if source.vector:
            if self.settings.spawn or self.settings.num_envs != source.vector.num_envs:
                raise UsageError(
                    f"This vector environment has {source.vector.num_envs} copies and runs them itself, but the agent "
                    f"has num_envs={self.settings.num_envs} and spawn={self.settings.spawn}. Make them agree."
                )
        elif (self.settings.num_envs > 1 or self.settings.spawn) and source.factory is None:
            raise UsageError(
                "num_envs and spawn need a way to make copies. Give the environment as a name or a function."
            )
        return source

    def check_spaces(self, source: Source) -> None:
        for kind in ("observation_space", "action_space"):
            if describe(own := getattr(self, kind)) != describe(given := getattr(source.env, kind)):
                raise UsageError(f"The agent's {kind} is {own}, but {source.name} has {given}. They must be equal.")

    def algorithm(self) -> Algorithm:
        """Fitted to the spaces, and told what else it needs to know: see `steersman.core.informed`."""
        source, spaces = self.source, (self.observation_space, self.action_space)
        env_name = source.name if source else "the environment"
        algorithm = fit(self.agent, self.settings.algorithm, *spaces, env_name)
        if isinstance(algorithm, Informed):
            devices = source.devices if source and not self.restored else self.devices
            now = self.present_source.devices if devices and devices.tuning and self.present_source else None
            if devices and now and now.readings == devices.readings:  # whose step or goal may have changed
                devices = now
            return algorithm.inform(Surroundings(*spaces, devices, self.restored))
        if isinstance(algorithm, Simulating):
            with contextlib.suppress(UsageError) if self.restored else contextlib.nullcontext():  # it can still play
                algorithm = algorithm.replace(task=source.task if source else None)
                algorithm.check_task(self.agent)
        return algorithm

    def names(self) -> dict[str, Any]:
        names = {"agent": self.agent, "env": self.source and self.source.name, "seed": self.seed, "preset": self.preset}
        return {**names, "warm_start": self.warm_start} if self.warm_start else names

    def has_env(self, saved: Mapping[str, Any] | None) -> bool:
        """Whether the environment is the one that a header describes."""
        own = self._env()
        return own is None or saved is None or (own["name"], own["options"]) == (saved["name"], saved["options"])

    def header(self) -> dict[str, Any]:
        return {
            **self.names(),
            "env": self._env(),
            "origin": dict(self.origin),
            "devices": self.devices and self.devices.recorded(),
            "options": written(settings_of(self.settings)),
            "observation_space": describe(self.observation_space),
            "action_space": describe(self.action_space),
        }

    def config(self, steps: int) -> dict[str, Any]:
        """The contents of a run folder's config.toml, which `--config` also reads."""
        assert self.source
        versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
        versions["python"] = platform.python_version()
        run = {**self._replace(warm_start=None).names(), "steps": steps, "format": FORMAT, "versions": versions}
        run |= self.origin
        return {**written(settings_of(self.settings)), "env": self.source.settings(), "run": run}

    def _env(self) -> dict[str, Any] | None:
        if self.source is None:
            return None
        options = json.loads(json.dumps(self.source.settings()))
        return {
            "name": self.source.name,
            "options": options,
            "by_name": self.source.by_name,
            "gymnasium": self.source.prefers_gymnasium,
        }
