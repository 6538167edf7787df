"""Policies as files that run without JAX or steersman."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from steersman.errors import import_extra

if TYPE_CHECKING:
    from steersman.agent import Agent
    from steersman.export.torch_naf import QNetwork as QNetwork

__all__ = ["write_policy"]  # and QNetwork, which needs PyTorch


def write_policy(agent: "Agent", path: Path | str, format: str = "numpy") -> float:
    """Writes the deterministic policy of `agent` to `path`, scaling included. `format` is "numpy", "onnx" or "torch".

    The file is first run on random observations. Returns its largest difference from the agent, as a share of half the
    action's range, or the share of discrete actions that differ.
    """
    from steersman.export.exporting import write

    return write(agent.run, Path(path), format)


def __getattr__(name: str) -> Any:
    if name == "QNetwork":
        import_extra("torch", "torch")
        return import_extra("steersman.export.torch_naf", "torch").QNetwork
    raise AttributeError(f"module 'steersman.export' has no attribute {name!r}")
