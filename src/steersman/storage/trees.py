"""Trees of arrays as flat, named arrays, for a checkpoint to hold."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steersman.errors import UsageError
from steersman.storage.pieces import Pieces

BLANK = ":blank"  # ends the name of a count of trailing rows of zeros
LARGE_BYTES = 2**23  # a larger array leaves and enters the device in pieces, so that it is never in memory twice

_rows = jax.jit(jax.lax.dynamic_slice_in_dim, static_argnums=2)
_put = jax.jit(functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0), donate_argnums=0)


def to_arrays(tree: Any) -> dict[str, Any]:
    """Views of the leaves, by path. Trailing rows of zeros are only counted, so an empty replay makes a small file."""
    arrays: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name, leaf = name_of(path), jax.random.key_data(leaf) if is_key(leaf) else leaf
        if leaf.nbytes > LARGE_BYTES:  # images shrink manyfold, while compressing floats is slow and gains little
            arrays[name] = Pieces.of(leaf, functools.partial(_rows, leaf), compressed=leaf.dtype == np.uint8)
            continue
        array = np.asarray(leaf)
        if blank := _blank_rows(array):
            array, arrays[name + BLANK] = array[:-blank], np.array(blank)
        arrays[name] = array
    return arrays


def from_arrays(arrays: Mapping[str, Any], like: Any) -> Any:
    """The tree that `to_arrays` was given, which must be shaped `like` this one."""

    def leaf(path: Any, wanted: Any) -> jax.Array:
        if is_key(wanted):
            return jax.random.wrap_key_data(leaf(path, jax.eval_shape(jax.random.key_data, wanted)))
        array = arrays.get(name := name_of(path))
        if array is not None and name + BLANK in arrays:
            array = np.pad(array, [(0, int(arrays[name + BLANK]))] + [(0, 0)] * (array.ndim - 1))
        if array is None or (array.dtype, array.shape) != (wanted.dtype, wanted.shape):
            raise UsageError(
                f"The checkpoint has no array {name} of shape {wanted.shape}. "
                "Load it with the network and the task that it was saved with."
            )
        return _assemble(array) if isinstance(array, Pieces) else jnp.array(array)

    return jax.tree.map_with_path(leaf, like)


def is_used_up(tree: Any) -> bool:
    """Whether one of its arrays has been donated to a compiled call."""
    return any(isinstance(leaf, jax.Array) and leaf.is_deleted() for leaf in jax.tree.leaves(tree))


def is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _assemble(pieces: Pieces) -> jax.Array:
    whole = jnp.zeros(pieces.shape, pieces.dtype)
    for start, piece in pieces.filled():
        whole = _put(whole, piece, start).block_until_ready()  # or pieces would pile up, waiting their turn
    return whole


def _blank_rows(array: np.ndarray) -> int:
    if array.ndim == 0 or array.size == 0:
        return 0
    used = array.reshape(len(array), -1).view(np.uint8).max(axis=1) > 0
    return int(used[::-1].argmax()) if used.any() else len(array)


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
