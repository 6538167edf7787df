"""Optimisers that suggest settings and ingest readings, by the protocol of gest-api. Nothing here imports JAX."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steersman.search.generator import Bayes

__all__ = ["Bayes"]


def __getattr__(name: str) -> Any:
    # SciPy's optimisers take a while to import, and a machine file needs only the bounds.
    if name == "Bayes":
        from steersman.search.generator import Bayes

        return Bayes
    raise AttributeError(f"module 'steersman.search' has no attribute {name!r}")
