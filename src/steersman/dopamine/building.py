"""Our agent and its adapter, from the arguments of one of Dopamine's."""

from typing import Any

from steersman.agent import Agent
from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.environments import older_versions_allowed
from steersman.dopamine.translation import traced_back
from steersman.errors import UsageError


def new_agent(name: str, given: Arguments, algorithm: str, options: Options) -> Agent:
    """`options` also say where it acts. `name` is what errors call it."""
    seed = given["seed"] or 0
    try:
        with older_versions_allowed():
            return Agent(algorithm, seed=seed, preset="default", loop="host", **options)
    except UsageError as error:
        raise traced_back(error, name) from None


def adapter_settings(agent: Agent, given: Arguments, *, reports: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {"epsilon_eval": None if agent.run.recipe.agent == "ppo" else 0.0}
    if "epsilon_eval" in given and given.get("exploration_strategy") != "standard":
        settings["epsilon_eval"] = given["epsilon_eval"]
    if reports:
        settings |= {key: given[key] for key in ("summary_writing_frequency", "collector_allowlist")}
    return settings
