"""What an agent has learnt, as named arrays that users read and set."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steersman.core.informed import Informed
from steersman.core.optimizer import is_trained
from steersman.errors import UsageError, unknown
from steersman.networks.weights import Weights
from steersman.run.run import Run
from steersman.storage.trees import name_of


def weights_of(run: Run) -> dict[str, np.ndarray]:
    """The networks layer by layer, or a controller's model, and the statistics that scale their inputs."""
    named = {_name(path): np.array(leaf) for path, leaf in jax.tree.leaves_with_path(_unpacked(run))}
    is_model = isinstance(run.learner.algorithm, Informed)
    counters = [name for name, array in named.items() if array.dtype.kind == "i" and not is_model]
    left_out = {"scalers.running_return", *(name for name in counters if not name.startswith("scalers."))}
    return {name: array for name, array in named.items() if name not in left_out}


def set_weights(run: Run, weights: Mapping[str, Any]) -> None:
    if not isinstance(weights, Mapping):
        raise UsageError(f"weights must be a dict like that of get_weights, but it is a {type(weights).__name__}.")
    known, given = weights_of(run), {}
    for name, value in weights.items():
        if name not in known:
            raise unknown("weight", name, known)
        array, wanted = np.asarray(value), known[name]
        if array.dtype.kind not in "biuf" or array.shape != wanted.shape or not (abs(array * 1.0) < 3e38).all():
            raise UsageError(
                f"The weight {name} must be finite numbers of shape {wanted.shape}, but has shape {array.shape}."
            )
        given[name] = array.astype(wanted.dtype)

    def packed(old: Any, new: Any) -> Any:
        if is_trained(old):
            return old.holding(new)
        return Weights.pack(new) if isinstance(old, Weights) else new

    changed = jax.tree.map_with_path(lambda path, leaf: jnp.array(given.get(_name(path), leaf)), _unpacked(run))
    run.adopt(jax.tree.map(packed, run.progress.policy, changed, is_leaf=_is_network))
    run.recipe = run.recipe._replace(origin={"unrepeatable": "its weights were set by hand"})


def _unpacked(run: Run) -> Any:
    return jax.tree.map(
        lambda node: node.params if _is_network(node) else node, run.progress.policy, is_leaf=_is_network
    )


def _is_network(node: Any) -> bool:
    return is_trained(node) or isinstance(node, Weights)


def _name(path: Any) -> str:
    return name_of(path).removeprefix("state.").replace(".params.", ".")
