"""How functions are compiled, and the cache on disk that spares later runs the wait."""

import functools
import hashlib
import platform
from collections.abc import Callable
from typing import Any

import jax
import platformdirs
from numpy._core._multiarray_umath import __cpu_features__  # what numpy.show_runtime() prints


def compiled(function: Callable[..., Any], static: tuple[str, ...] = (), donate: tuple[str, ...] = ()) -> Any:
    """`jax.jit` for code that runs often. Higher levels of optimisation only lengthen the compile."""
    options = {"xla_backend_optimization_level": 1}
    return jax.jit(function, static_argnames=static, donate_argnames=donate, compiler_options=options)


def compiled_hastily(function: Callable[..., Any]) -> Any:
    """`jax.jit` for code that runs once, which compiles ten times as fast."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):  # later versions refuse this option
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options)


@functools.cache
def keep_compiled_code() -> None:
    """Turns on JAX's persistent cache, in the user's cache folder unless JAX has been given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Nodes of a cluster share a home folder, but cannot all run the same machine code.
        cpu = hashlib.sha256(repr((platform.machine(), __cpu_features__)).encode()).hexdigest()[:12]
        folder = platformdirs.user_cache_path("steersman") / f"jax-{jax.__version__}-{cpu}"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if jax.config.values[threshold := "jax_persistent_cache_min_compile_time_secs"] == 1:  # JAX's own default
        jax.config.update(threshold, 0)
