"""Keeping a large replay within the machine's memory."""

import ctypes
import math
import platform
from typing import Any

import jax
import psutil

from steersman.errors import UsageError

LARGE_STORE = 10**8  # bytes


def size_of(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_memory(shapes: Any) -> None:
    needed, device = size_of(shapes), jax.devices()[0].memory_stats()
    if needed > (available := device["bytes_limit"] if device else psutil.virtual_memory().available):
        raise UsageError(
            f"This agent would need {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB are available. "
            "Lower replay_capacity or rollout_steps, num_envs, or the sizes of the network."
        )


def release_freed_memory() -> None:
    """glibc keeps what the compiler's threads have freed, which is 300 MB after an Atari agent, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
