"""From a case of a study to an agent, with the user's own tasks, agents and wrappers."""

import dataclasses
import functools
import json
from typing import Any, NamedTuple

import gymnasium

from steersman.agents.iqn import ImplicitQuantiles
from steersman.agents.qr_dqn import Quantiles
from steersman.core.algorithm import Algorithm
from steersman.envs.registry import TASKS, default_task
from steersman.envs.source import Source
from steersman.envs.task import Task
from steersman.errors import UsageError, import_named
from steersman.options import configure, options_of, with_values
from steersman.run.recipe import Recipe
from steersman.run.settings import wants_host
from steersman.storage.run_folder import FORMER_CORRECTORS, FORMER_DEFAULTS, FORMER_STEERING
from steersman.study.own_code import fingerprints
from steersman.study.plan import ENV, Case, split_options


class Prepared(NamedTuple):
    """A run's recipe, and the `bare` one that it would have without the wrappers of its case."""

    case: Case
    recipe: Recipe
    bare: Recipe

    def config(self) -> dict[str, Any]:
        """Every resolved setting as plain data, with the task's own from under its wrappers."""
        config = self.recipe.config(self.case.steps)
        assert self.bare.source
        config["env"], config["run"]["env"] = self.bare.source.settings(), self.bare.source.name
        config["run"] |= {"task_wrappers": self.case.task_wrappers, "agent_wrappers": self.case.agent_wrappers}
        config["run"]["code"] = fingerprints(self.case)
        return json.loads(json.dumps(config))


def prepare(case: Case, seed: int) -> Prepared:
    options, task_options = split_options(case.options)
    if case.task in TASKS:
        for name in options.keys() & options_of(default_task(case.task)).keys():
            raise UsageError(f"{name} is an option of the task. Write it as {ENV}{name}.")
    source = _source(case.task, task_options, wants_host(options))
    recipe = bare = Recipe.new(case.agent, source, seed, case.preset or None, options)
    if case.task_wrappers:
        assert bare.source
        wrapped = functools.reduce(_wrapped, case.task_wrappers, bare.source)
        recipe = Recipe.new(case.agent, wrapped, seed, bare.preset, options)
    settings = with_values(recipe.settings, _former_values(recipe)) if case.former else recipe.settings
    for name in case.agent_wrappers:
        wrap = import_named("wrapper", name)
        if not callable(wrap) or not isinstance(algorithm := wrap(settings.algorithm), Algorithm):
            raise UsageError(f"{name} under agent_wrappers must return an Algorithm when it is called with one.")
        settings = dataclasses.replace(settings, algorithm=algorithm)
    if case.task_wrappers or case.agent_wrappers:
        recipe = recipe._replace(origin={"unrepeatable": "it had the wrappers of a study"})
    return Prepared(case, recipe._replace(settings=settings, vetted=True), bare)


def _former_values(recipe: Recipe) -> dict[str, Any]:
    """The defaults of version 0.1, where they made a difference. It took no κ of 0, so nobody has asked for that."""
    algorithm, values = recipe.algorithm(), dict[str, Any]()
    if isinstance(returns := getattr(algorithm, "returns", None), Quantiles | ImplicitQuantiles) and not returns.kappa:
        values["kappa"] = FORMER_DEFAULTS["kappa"]
    if algorithm.scaling.layout.pictures:
        values["network"] = FORMER_DEFAULTS["network"]
        algorithm = recipe._replace(settings=with_values(recipe.settings, values)).algorithm()
    if algorithm.actions.discrete:
        values["use_action_masks"] = FORMER_DEFAULTS["use_action_masks"]
    if getattr(algorithm, "_noisy_epsilon", 0):
        values["_noisy_epsilon"] = FORMER_DEFAULTS["_noisy_epsilon"]
    if algorithm.scaling.maybe_binary:
        values["_scale_binary"] = True
    if recipe.agent == "svd" and "cutoff" not in recipe.given:
        values["cutoff"] = FORMER_DEFAULTS["cutoff"]
    lacked = FORMER_STEERING if getattr(algorithm.needs, "imagination", False) else FORMER_CORRECTORS.get(recipe.agent)
    return values | {name: value for name, value in (lacked or {}).items() if name not in recipe.given}


def _source(name: str, options: dict[str, Any], host: bool) -> Source:
    if not name.partition(":")[2].isidentifier():  # Gymnasium's ids, such as module:Line-v0, end in a version
        return Source.named(name, options, host=host)
    found = import_named("task", name)
    if isinstance(found, type) and issubclass(found, Task):
        found = found()
    if isinstance(found, Task):
        return Source.of(configure(found, options, name))
    try:
        return Source.of(functools.partial(found, **options))
    except TypeError as error:
        raise UsageError(f"{name} must be a Task, or make an environment from the env options: {error}.") from None


def _wrapped(source: Source, name: str) -> Source:
    """A wrapper of tasks keeps the loop compiled. One of Gymnasium's kind runs in the host loop."""
    wrapper, factory = import_named("wrapper", name), source.factory
    assert factory
    if not (isinstance(wrapper, type) and issubclass(wrapper, Task)):
        try:
            return Source.of(functools.partial(_wrap_env, wrapper, factory))
        except TypeError as error:
            raise UsageError(f"{name} under task_wrappers must take an environment alone: {error}.") from None
    if source.task is None:
        raise UsageError(f"{name} wraps pure-JAX tasks, and {source.name} is not one. Use a gymnasium.Wrapper.")
    return Source.of(wrapper(source.task))


def _wrap_env(wrapper: Any, factory: Any) -> gymnasium.Env:
    return wrapper(factory())
