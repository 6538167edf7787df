"""From an agent's name, a preset and options to checked settings."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from gymnasium import Space
from pydantic import Field

from steersman.agents.registry import AGENTS, find_agent
from steersman.core.algorithm import Algorithm
from steersman.envs.pictures import Layout
from steersman.envs.spaces import is_image
from steersman.errors import UsageError, unknown
from steersman.options import Count, check_known, configure, option, options_of
from steersman.presets import all_presets
from steersman.run.foreign_names import check_not_foreign

NO_PRESET = "default"
SMALL_SIDE = 32  # of a picture that one convolution serves


@dataclasses.dataclass(frozen=True)
class Settings:
    algorithm: Algorithm
    loop: Literal["auto", "compiled", "host"] = option(
        "auto", "auto compiles the whole loop for a pure-JAX task", changeable=True
    )
    num_envs: Annotated[Count, Field(le=4096)] = option(1, "copies of the environment that step together")
    spawn: bool = option(
        False, "run each copy in a process of its own", only_if={"loop": ("auto", "host")}, changeable=True
    )
    info_keys: tuple[str, ...] = option((), "numbers in info to log at the end of each episode", changeable=True)
    use_action_masks: bool = option(True, "take only the actions that the environment allows", changeable=True)

    @property
    def on_host(self) -> bool:
        return wants_host(vars(self))

    def check_multiple(self, name: str, steps: int) -> None:
        if steps % self.num_envs:
            raise UsageError(f"{name} must be a multiple of num_envs={self.num_envs}, since the copies step together.")


def wants_host(options: Mapping[str, Any]) -> bool:
    return options.get("loop") == "host" or bool(options.get("spawn"))


def defaults(agent: str) -> Settings:
    entry = find_agent(agent)
    return configure(Settings(entry.algorithm()), {}, agent, preset={**entry.defaults, **entry.fixed})


def check_names(agent: str, options: Mapping[str, Any]) -> None:
    """Refuses an unknown agent or option, so that no environment is made in vain."""
    known = options_of(defaults(agent))
    check_not_foreign(options, known, agent)
    check_known(options, known, agent)


def choose_preset(agent: str, preset: str | None, suggested: str | None) -> str:
    """The user's `preset`, else the one `suggested` by the task if it covers this agent."""
    if preset is None:
        return suggested if suggested and _tables(agent, suggested) else NO_PRESET
    if preset not in all_presets():
        raise unknown("preset", preset, all_presets())
    if preset != NO_PRESET and not _tables(agent, preset):
        suitable = [name for name in all_presets() if _tables(agent, name)]
        fix = (
            f"Use one of: {', '.join([NO_PRESET, *suitable])}."
            if suitable
            else "Leave it out, and set options instead."
        )
        raise UsageError(f"The preset {preset!r} has no settings for {agent}. {fix}")
    return preset


def starting_values(agent: str, preset: str, observation_space: Space, options: Mapping[str, Any]) -> dict[str, Any]:
    """What stands before the user's `options`: the preset, and the defaults that follow from the space or from them."""
    values: dict[str, Any] = {}
    known = options_of(defaults(agent))  # a controller has no scaling, and may have no network
    if is_image(observation_space) and "observation_scaling" in known:
        values |= {"network": "nature", "observation_scaling": "none"}
        if options.get("network") != "mlp":
            values["hidden_sizes"] = (512,)
    elif (shapes := Layout.of(observation_space).shapes) and "observation_scaling" in known:
        values["network"] = "grid" if max(max(shape[:2]) for shape in shapes) <= SMALL_SIDE else "nature"
    values |= settings_of_preset(agent, preset)
    values |= soft_period(agent, options)
    if options.get("memory") == "gru":
        values["frame_stack"] = 1
    network = options.get("network", "mlp")
    if isinstance(network, type):
        raise UsageError(f"network must be a module, not its class. Give {network.__name__}().")
    if (network == "fourier" or not isinstance(network, str)) and not defaults(agent).algorithm.joins_action:
        values["hidden_sizes"] = ()
    if network == "fourier" and "observation_scaling" in known:
        values["observation_scaling"] = "bounds"
    if {"v_min", "v_max"} & options.keys():
        values["scale_rewards"] = False
    return values


def soft_period(agent: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A soft target moves at every step, unless a subclass has a period of its own."""
    own, inherited = (options_of(defaults(name)) for name in (agent, AGENTS[agent].parent or agent))
    if not {"tau", "target_period"} <= own.keys() or own["target_period"].value != inherited["target_period"].value:
        return {}
    return {"target_period": 1} if own["tau"].check(options.get("tau", own["tau"].value)) < 1 else {}


def resolve(agent: str, base: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
    """The agent's defaults, then the `base` of a preset or a checkpoint, then the user's `options`."""
    start, fixed = defaults(agent), AGENTS[agent].fixed
    given = {name: options_of(start)[name].check(options[name]) for name in fixed if name in options}
    if clashes := [f"{name}={value!r}" for name, value in given.items() if value != fixed[name]]:
        wanted = AGENTS[agent]._replace(summary="", fixed={**fixed, **given})
        others = [name for name, entry in AGENTS.items() if entry._replace(summary="") == wanted]
        fix = f"Use the agent {others[0]}." if others else "Leave it out."
        raise UsageError(f"{' and '.join(clashes)} contradicts the name {agent}. {fix}")
    settings = configure(start, options, agent, preset=base)
    settings.algorithm.optimizer.check()
    settings.algorithm.check(settings.num_envs)
    settings.algorithm.needs.check(settings.num_envs)
    return settings


def settings_of_preset(agent: str, preset: str) -> dict[str, Any]:
    """A subclass has those of its parent, but for the options whose defaults it has changed."""
    values = {name: value for table in _tables(agent, preset) for name, value in table.items()}
    if not (parent := AGENTS[agent].parent):
        return values
    own, inherited = options_of(defaults(agent)), options_of(defaults(parent))
    return {name: value for name, value in values.items() if name in own and own[name].value == inherited[name].value}


def _tables(agent: str, preset: str) -> list[dict[str, Any]]:
    tables = all_presets()[preset]
    entry = AGENTS[agent]
    return [tables[name] for name in (entry.family, entry.parent, agent) if name in tables]
