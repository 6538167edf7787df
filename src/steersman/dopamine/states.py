"""A user's own data in one safetensors file: its arrays as bytes, and the rest as JSON. Nothing is pickled."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from steersman.errors import UsageError
from steersman.storage.archive import Archive

ARCHIVE = Archive("steersman-state", 1, "a checkpoint", "Use another copy, or go back to an earlier checkpoint.")
COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
TREE = "tree"


def write(path: Path, data: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_encode(data, arrays, "The checkpoint"))
    ARCHIVE.write(path, {}, {**arrays, TREE: np.frombuffer(text.encode(), np.uint8)}, None)


def read(path: Path) -> Any:
    _, arrays = ARCHIVE.read(path)
    return _decode(json.loads(arrays[TREE].tobytes()), arrays)


def _encode(value: Any, arrays: dict[str, np.ndarray], where: str) -> Any:
    """A plain value, or a list that begins with the name of its kind."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return ["key", str(jax.random.key_impl(value)), _encode(jax.random.key_data(value), arrays, where)]
    if isinstance(value, np.ndarray | np.generic | jax.Array) and not (value.dtype.hasobject or value.dtype.fields):
        array = np.asarray(value, order="C")
        dtype = array.dtype.name if array.dtype.name == "bfloat16" else array.dtype.str
        if isinstance(value, np.generic):
            return ["scalar", dtype, array.tobytes().hex()]
        arrays[name := str(len(arrays))] = array.reshape(-1).view(np.uint8)
        return ["array", dtype, array.shape, name]
    if type(value) is int and abs(value) >= 2**53:  # which JSON does not promise to keep
        return ["int", hex(value)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is bytes:
        return ["bytes", _encode(np.frombuffer(value, np.uint8), arrays, where)]
    if isinstance(value, Mapping):
        pairs = [[_encode(part, arrays, f"{where}[{pair[0]!r}]") for part in pair] for pair in value.items()]
        return ["dict", *pairs]
    named = isinstance(value, tuple) and hasattr(value, "_fields")
    if named or type(value) in COLLECTIONS.values():
        kind = path_of(type(value)) if named else type(value).__name__
        if named and _named_tuple(kind) is not type(value):
            raise UsageError(f"{where} is a {kind}, which could not be found again. Define it at the top of a module.")
        return [kind, *(_encode(member, arrays, f"{where}[{index}]") for index, member in enumerate(value))]
    raise UsageError(
        f"{where} is a {type(value).__name__}, which only pickle could save. "
        "Give its state as arrays, numbers and text, in dicts, lists, sets and tuples."
    )


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case ["key", impl, data]:
            return jax.random.wrap_key_data(_decode(data, arrays), impl=impl)
        case ["scalar", dtype, digits]:
            return np.frombuffer(bytes.fromhex(digits), dtype)[0]
        case ["array", dtype, shape, name]:
            return np.frombuffer(arrays[name], dtype).reshape(shape).copy()
        case ["int", digits]:
            return int(digits, 16)
        case ["bytes", data]:
            return _decode(data, arrays).tobytes()
        case ["dict", *pairs]:
            return {_decode(key, arrays): _decode(member, arrays) for key, member in pairs}
        case [kind, *members]:
            decoded = [_decode(member, arrays) for member in members]
            if kind in COLLECTIONS:
                return COLLECTIONS[kind](decoded)
            if (found := _named_tuple(kind)) is None or len(found._fields) != len(decoded):
                raise UsageError(f"The checkpoint holds a {kind}. Import its module first, as it was when saved.")
            return tuple.__new__(found, decoded)
    return value


def path_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def imported(path: str) -> Any:
    """The class, or None. Looks only among what is already imported, so that a file can make no code run."""
    module, _, name = path.partition(":")
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _named_tuple(path: str) -> Any:
    return found if (found := imported(path)) and issubclass(found, tuple) and hasattr(found, "_fields") else None
