"""From the statements of gin files to checked bindings. Those of the user's own configurables go on to gin."""

import contextlib
import importlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from steersman.dopamine.catalog import CATALOG
from steersman.dopamine.catalog.entries import REQUIRED
from steersman.dopamine.catalog.labs import few_steps_agent
from steersman.dopamine.catalog.parts import CONSTANTS
from steersman.dopamine.config import Config
from steersman.dopamine.gin_files import Binding, Import, Macro, Reference, find_file, read_binding, read_file
from steersman.errors import UsageError, import_extra, unknown
from steersman.options import checked

STOOD_IN_FOR = ("dopamine.", "gin.tf.", "tensorflow.")  # imports that would only register what the catalog has
OTHER_LABS = {"offline_rl", "redo", "tandem_dqn", "environments"}


def load_gin_configs(gin_files: Iterable[Path | str] = (), gin_bindings: Iterable[str] = ()) -> None:
    """Reads the `gin_files` and then the `gin_bindings`, in place of those read before.

    A binding is a line such as "JaxDQNAgent.gamma = 0.9". The last binding of a name wins.
    """
    for name, given in (("gin_files", gin_files), ("gin_bindings", gin_bindings)):
        if isinstance(given, str | os.PathLike):
            raise UsageError(f"{name} must be a list. Give [{str(given)!r}].")
    paths = [find_file(Path(path)) for path in gin_files or ()]
    statements = [statement for path in paths for statement in read_file(path)]
    statements += [statement for text in gin_bindings or () for statement in read_binding(text)]
    if not any(isinstance(found, Binding) and found.parameter == "agent_name" for found in statements):
        named = [(agent, path) for path in paths if (agent := few_steps_agent(path.stem))]
        statements += [Binding("create_agent", "agent_name", agent, f"the name of {path}") for agent, path in named]
    Config.current = Loader(statements).load()


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error.__cause__


class Loader:
    def __init__(self, statements: list[Binding | Import]) -> None:
        self._gin = import_extra("gin", "dopamine")
        self._imports = [found for found in statements if isinstance(found, Import)]
        self._bindings = [found for found in statements if isinstance(found, Binding) and found.parameter]
        self._macros = {found.key: found for found in statements if isinstance(found, Binding) and not found.parameter}
        self._idle_macros = dict(self._macros)

    def load(self) -> Config:
        for statement in self._imports:
            with located(statement.place):
                _import(statement.module)
        if Config.current.own:
            self._gin.clear_config()
        ours: dict[tuple[str, str], Binding] = {}
        own: dict[str, Binding] = {}
        for binding in self._bindings:
            with located(binding.place):
                if self._is_own(binding.selector):
                    own[binding.key] = binding
                else:
                    name = _name_of(binding.selector)
                    if binding.parameter not in CATALOG[name].parameters:
                        raise _no_parameter(name, binding.parameter)
                    ours.pop((name, binding.parameter), None)  # so that they stay in the order in which they count
                    ours[name, binding.parameter] = binding
        passed_on = {key: self._pass_on(binding) for key, binding in own.items()}
        typed = {key: self._typed(key[0], binding) for key, binding in ours.items()}
        return Config(typed, passed_on, list(self._idle_macros.values()))

    def _typed(self, name: str, binding: Binding) -> Binding:
        with located(binding.place):
            value = self._value(binding.value, for_gin=False)
            if value is REQUIRED:
                raise UsageError(f"{binding.key} is required. Bind it to a value.")
            return binding._replace(value=checked(binding.key, value, CATALOG[name].parameters[binding.parameter][0]))

    def _pass_on(self, binding: Binding) -> str:
        """Gives gin the binding, and returns its value as text."""
        with located(binding.place), self._gin.unlock_config():
            value = self._value(binding.value, for_gin=True)
            try:
                self._gin.bind_parameter(binding.key, value)
            except ValueError as error:
                raise UsageError(str(error)) from None
        return repr(self._value(binding.value, for_gin=None))

    def _value(self, value: Any, for_gin: bool | None, within: tuple[str, ...] = ()) -> Any:
        """With its macros filled in, and its references resolved unless `for_gin` is None."""
        if isinstance(value, list | tuple):
            return type(value)(self._value(member, for_gin, within) for member in value)
        if isinstance(value, dict):
            return dict(self._value(list(value.items()), for_gin, within))
        if isinstance(value, Reference) and for_gin is not None:
            return self._referred(value, for_gin)
        if not isinstance(value, Macro):
            return value
        if value.name in within:
            raise UsageError(f"{value} is defined by itself.")
        if value.name in self._macros:
            self._idle_macros.pop(value.name, None)
            return self._value(self._macros[value.name].value, for_gin, (*within, value.name))
        for name, constant in CONSTANTS.items():
            if f".{name}".endswith(f".{value.name}"):
                return constant
        try:
            return self._gin.query_parameter(value.name)  # one that the user made with gin.constant
        except (ValueError, KeyError):
            raise unknown("macro or constant", value.name, [*self._macros, *CONSTANTS]) from None

    def _referred(self, reference: Reference, for_gin: bool) -> Any:
        if self._is_own(reference.name):
            if for_gin:  # which makes the call each time that it needs the value
                return self._gin.config.ConfigurableReference(reference.name, reference.called)
            found = self._gin.get_configurable(reference.name)
            return found() if reference.called else found
        name, package = _name_of(reference.name), importlib.import_module("steersman.dopamine")
        if for_gin and (reference.called or name not in package.__all__):
            raise UsageError(f"Your own code cannot be given {reference}, which is only a name here. Give your own.")
        return getattr(package, name) if for_gin else Reference(name, reference.called)

    def _is_own(self, selector: str) -> bool:
        """Whether the user's code has registered it with gin."""
        try:
            found = self._gin.get_configurable(selector)
        except ValueError:
            return False
        except KeyError as error:
            raise UsageError(f"{error.args[0]} Put its module before it.") from None
        return not f"{found.__module__}.".startswith(STOOD_IN_FOR)


def _import(module: str) -> None:
    if module.startswith("__gin__"):
        raise UsageError("Dynamic registration is not supported. Take this line out, and use @gin.configurable.")
    if not f"{module}.".startswith(STOOD_IN_FOR):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UsageError(f"Cannot import {module}: {error}. Install it, or run from its folder.") from error


def _name_of(selector: str) -> str:
    """The catalog's name for any dotted ending of a configurable's path."""
    scope, _, path = selector.rpartition("/")
    module, _, name = path.rpartition(".")
    if name not in CATALOG and OTHER_LABS & set(module.split(".")):
        raise UsageError(f"{name} is from one of Dopamine's labs that is not supported.")
    if name not in CATALOG:
        raise UsageError(f"{unknown('configurable', name, CATALOG)} If it is your own, import its module in the file.")
    if module and not any(f".{home}".endswith(f".{module}") for home in CATALOG[name].modules):
        raise UsageError(f"{name} is not in {module}, but in {CATALOG[name].modules[0]}. Its name alone is enough.")
    if scope:
        raise UsageError(f"Scopes are not supported on Dopamine's own names. Write {path} without {scope}/.")
    return name


def _no_parameter(name: str, parameter: str) -> UsageError:
    if (parent := CATALOG[name].parent) and parameter in CATALOG[parent].parameters:
        return UsageError(f"{name} takes {parameter} from its parent. Bind {parent}.{parameter}.")
    return unknown(f"{name} parameter", parameter, CATALOG[name].parameters)
