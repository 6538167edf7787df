"""Reinforcement learning in JAX that reads like the paper and steers particle beams in few shots."""

import importlib
from typing import TYPE_CHECKING, Any

from steersman.envs.registry import make, register_with_gymnasium
from steersman.errors import NonFiniteError, UsageError

if TYPE_CHECKING:
    from steersman.agent import Agent, load

__all__ = ["Agent", "NonFiniteError", "UsageError", "load", "make"]
PUBLIC_MODULES = ("agents", "beam", "dopamine", "export", "extend", "losses", "machine", "replay", "search", "video")


def __getattr__(name: str) -> Any:
    # Importing JAX takes seconds, so whatever needs it is imported on first use.
    if name in ("Agent", "load"):
        return getattr(importlib.import_module("steersman.agent"), name)
    if name in PUBLIC_MODULES:
        return importlib.import_module(f"steersman.{name}")
    raise AttributeError(f"module 'steersman' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *PUBLIC_MODULES]


register_with_gymnasium()
