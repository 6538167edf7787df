"""The agents that are built on a model, by name: the fields of their entries in the registry."""

from typing import Any

CONTROLLERS: dict[str, tuple[Any, ...]] = {}
