"""The form of an entry in the catalog."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from steersman.dopamine.gin_files import Reference
from steersman.options import Count, Whole

Parameters = Mapping[str, tuple[Any, Any]]  # the type and the default of each
Prefix = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
Names = tuple[str, ...]
REQUIRED = Reference("gin.REQUIRED")


class Configurable(NamedTuple):
    """It reads its `parent`'s bindings only for the parameters that it does not have itself."""

    modules: tuple[str, ...]  # now and in earlier releases
    parameters: Parameters = MappingProxyType({})
    parent: str = ""


def in_dopamine(*modules: str) -> tuple[str, ...]:
    return tuple(f"dopamine.{module}" for module in modules)


def agent_modules(name: str, framework: str = "jax") -> tuple[str, ...]:
    module = f"agents.{name}.{name}_agent"
    return in_dopamine(f"tf.{module}", module) if framework == "tf" else in_dopamine(f"jax.{module}")


def layers(units: int) -> Parameters:
    return {"num_layers": (Whole, 2), "hidden_units": (Count, units)}


def with_defaults(parameters: Parameters, **defaults: Any) -> Parameters:
    return {name: (kind, defaults.get(name, default)) for name, (kind, default) in parameters.items()}
