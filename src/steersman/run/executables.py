"""Compiled functions on disk, found without tracing them. JAX's own cache needs the trace, which takes seconds.

That is sound only where the arguments and this package's files decide the whole program. So a function is kept only
if none of its arguments holds code from elsewhere, and only in a process that has imported none of the user's.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import re
import secrets
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import psutil
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from steersman.files import replacing

LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "gymnasium")
OURS = ("steersman", "builtins", *LIBRARIES)


class Executables:
    """Those of one version of the code, on one kind of processor. Its methods give None for what cannot be kept."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._found = folder, dict[str, Any]()

    def compiled(self, function: Callable[..., Any], settings: dict[str, Any], arguments: tuple[Any, ...]) -> Any:
        """`settings` are those of `jax.jit`, with nothing static."""
        key = _key(function, repr(settings), arguments)
        return key and self._kept(key, lambda: _compiled(function, settings, arguments), _thawed)

    def shapes(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        key = _key(function, "shapes", arguments)
        return key and self._kept(key, lambda: (jax.eval_shape(function, *arguments),) * 2, lambda shapes: shapes)

    def _kept(self, key: str, make: Callable[[], tuple[Any, Any]], thaw: Callable[[Any], Any]) -> Any:
        """`make` gives the thing, and its form for the disk if it has one."""
        path = self._folder / f"{key}.pickle"
        if key not in self._found:
            with contextlib.suppress(Exception):  # missing or damaged, it is made anew
                self._found[key] = thaw(pickle.loads(zlib.decompress(path.read_bytes())))
        if key not in self._found:
            self._found[key], stored = make()
            if stored is not None:
                with contextlib.suppress(OSError):  # the cache may be full or read-only
                    self._folder.mkdir(parents=True, exist_ok=True)
                    with replacing(path) as scratch:
                        scratch.write_bytes(zlib.compress(pickle.dumps(stored), level=1))
        return self._found[key]


def _compiled(function: Callable[..., Any], settings: dict[str, Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
    """What comes from JAX's cache lacks its kernels when it is stored again, so a new name keeps it from there."""
    renamed = functools.wraps(function)(lambda *arguments: function(*arguments))
    renamed.__name__ += f"_{secrets.token_hex(8)}"
    lowered = jax.jit(renamed, **settings).lower(*arguments)
    calls, executable = set(re.findall(r"custom_call @(\w+)", lowered.as_text())), lowered.compile()
    only_lapack = all(name.startswith("lapack_") for name in calls)  # a call back into Python cannot be kept
    return executable, (bool(calls), *serialize(executable)) if only_lapack else None


def _thawed(stored: tuple[Any, ...]) -> Any:
    needs_lapack, *parts = stored
    if needs_lapack:  # which JAX loads only as it lowers a call of it
        jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), jnp.float32))
    return deserialize_and_load(*parts)


class _OnlyOurs(pickle.Pickler):
    def persistent_id(self, part: Any) -> None:
        if isinstance(part, type | FunctionType) and part.__module__.partition(".")[0] not in OURS:
            raise pickle.PicklingError(f"{part} is from elsewhere")


def _key(function: Callable[..., Any], form: str, arguments: Any) -> str | None:
    leaves, structure = jax.tree.flatten(arguments)
    pickler = _OnlyOurs(spelt := io.BytesIO())
    pickler.fast = True  # or equal trees would differ by which of their parts are the same object
    try:
        pickler.dump(structure)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    types = [repr(jax.typeof(leaf)) for leaf in leaves]
    settings = sorted(jax.config.values.items()), os.environ.get("XLA_FLAGS")
    named = function.__module__, function.__qualname__, form, types, settings
    return hashlib.sha256(repr(named).encode() + spelt.getvalue()).hexdigest()


def digest_of_code(package: Path) -> str | None:
    """Of the code that runs, unless a file has changed since this process may have imported it."""
    digest, started = hashlib.sha256(repr([*map(metadata.version, LIBRARIES)]).encode()), psutil.Process().create_time()
    for path in sorted(package.rglob("[!.]*.py")):
        digest.update(path.read_bytes())
        if path.stat().st_mtime > started:
            return None
    return digest.hexdigest()[:16]
