"""How functions are compiled, and the cache on disk that spares later runs the wait."""

import dataclasses
import functools
import hashlib
import platform
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from numpy._core._multiarray_umath import __cpu_features__  # what numpy.show_runtime() prints

from steersman.errors import UsageError
from steersman.run.executables import Executables, digest_of_code

FOLDER, THRESHOLD = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
PLAIN_KERNELS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}  # since refused


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static:
    """An argument that the compiled code is made for."""

    value: Any


def compiled(function: Callable[..., Any], static: tuple[str, ...] = (), donate: tuple[str, ...] = ()) -> Any:
    """`jax.jit` for code that runs often. Higher levels of optimisation only lengthen the compile."""
    options = {"xla_backend_optimization_level": 1}
    return _Compiled(function, once=False, static_argnames=static, donate_argnames=donate, compiler_options=options)


def compiled_hastily(function: Callable[..., Any]) -> Any:
    """`jax.jit` for code that runs once, which compiles ten times as fast."""
    return _Compiled(function, once=True, compiler_options={"xla_backend_optimization_level": 0, **PLAIN_KERNELS})


def check_32_bits() -> None:
    if jax.enable_x64.value:
        raise UsageError(
            "steersman computes in float32, but JAX's 64-bit mode is on. Unset JAX_ENABLE_X64 or jax_enable_x64, "
            "and put only your own 64-bit code under `with jax.enable_x64(True):`."
        )


class _Cache(threading.local):
    """JAX's persistent cache, which is one for the whole process, borrowed until the end of a `with` block.

    Borrowing takes as long as a small step, so it waits for `borrow`, which is called when a function is traced.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._theirs: dict[str, Any] = {}

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._theirs and not self._depth:
            self._set(self._theirs)
            self._theirs = {}

    def borrow(self) -> None:
        """Changes only what still has JAX's own default."""
        if self._depth and not self._theirs:
            defaults, ours = {FOLDER: None, THRESHOLD: 1.0}, {FOLDER: _folder(), THRESHOLD: 0.0}
            self._theirs = {name: value for name, value in defaults.items() if getattr(jax.config, name) == value}
            self._set({name: ours[name] for name in self._theirs})

    @staticmethod
    def _set(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        if FOLDER in settings:
            reset_cache()  # or JAX would keep the first folder that it saw


CACHE = _Cache()
_executables: Executables | None = None


def keep_executables() -> None:
    """From now on `kept` calls go untraced. Only for a process in which no code of the user's has run."""
    global _executables
    if jax.config.jax_enable_compilation_cache and jax.default_backend() == "cpu":  # type: ignore[attr-defined]
        code, cache = digest_of_code(Path(__file__).parents[1]), getattr(jax.config, FOLDER) or _folder()
        _executables = Executables(Path(cache, f"executables-{_processor()}-{code}")) if code else None


class _Compiled:
    """A jitted function that refuses 64-bit mode, and whose code is kept on disk."""

    def __init__(self, function: Callable[..., Any], once: bool, **settings: Any) -> None:
        @functools.wraps(function)
        def traced(*arguments: Any, **keywords: Any) -> Any:
            CACHE.borrow()
            return function(*arguments, **keywords)

        self._jitted, self._once, self._settings = jax.jit(traced, **settings), once, settings
        functools.update_wrapper(self, function)

    @functools.cached_property
    def for_short_runs(self) -> "_Compiled":
        """The same function, compiled in half the time, and about a quarter slower."""
        options = {"xla_backend_optimization_level": 2, **PLAIN_KERNELS}
        return _Compiled(self.__wrapped__, self._once, **self._settings | {"compiler_options": options})

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        check_32_bits()
        with CACHE:
            if self._once:  # `eval_shape` may have traced it already
                CACHE.borrow()
            return self._jitted(*arguments, **keywords)

    def kept(self, *arguments: Any) -> Any:
        """The same call, by a kept executable if there may be one. The search is too slow to make at each step."""
        check_32_bits()
        found = _executables and _executables.compiled(self.__wrapped__, self._settings, arguments)
        return (found or self)(*arguments)

    def kept_shapes(self, *arguments: Any) -> Any:
        found = _executables and _executables.shapes(self.__wrapped__, arguments)
        return found or self._jitted.eval_shape(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._jitted, name)


@functools.cache
def _folder() -> str:
    return str(platformdirs.user_cache_path("steersman") / f"jax-{jax.__version__}-{_processor()}")


def _processor() -> str:
    """Nodes of a cluster share a home folder, but cannot all run the same machine code."""
    return hashlib.sha256(repr((platform.machine(), __cpu_features__)).encode()).hexdigest()[:12]
