"""Keeping an agent within the machine's memory."""

import ctypes
import math
import platform
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from steersman.core.learner import Learner, Progress
from steersman.replay.room import check_room, room_on_host
from steersman.run.compiling import compiled, compiled_hastily

LARGE_STORE = 10**8  # bytes
SURPRISING = 4 * 10**9  # bytes, for all but a replay of images
ADVICE = "To need less, lower replay_capacity or rollout_steps, batch_size, num_envs, or the sizes of the network."

init = compiled_hastily(Learner.init)
_init_but_store = compiled_hastily(lambda learner, frames: learner.init(frames)._replace(store=None))
_init_store = compiled(lambda learner, frames: learner.init(frames).store)  # hasty code takes 6 s to clear a GB
_observe = compiled(Learner.observe, donate=("progress",))


def first_progress(learner: Learner, frames: np.ndarray) -> Progress:
    check_fits(size_of(shapes := init.kept_shapes(learner, frames)))
    check_room_to_learn(learner, shapes)
    if size_of(shapes.store) < LARGE_STORE:
        return init.kept(learner, frames)
    return _init_but_store(learner, frames)._replace(store=_init_store(learner, frames))


def size_of(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_fits(needed: int) -> None:
    check_room("This agent", needed, available_memory(), ADVICE)


def check_room_to_learn(learner: Learner, shapes: Progress) -> None:
    """An update may need many times what the agent keeps. Where that could matter, the compiler says how much."""
    needed, algorithm = size_of(shapes), learner.algorithm
    images = size_of(shapes.store) if shapes.stack.dtype == jnp.uint8 else 0
    rows = max(
        getattr(part, name, 1) for part in (algorithm, algorithm.needs) for name in ("batch_size", "rollout_steps")
    )
    generous = rows * (size_of(shapes.policy) + size_of(shapes.stack))
    if needed + generous > min(available_memory(), SURPRISING + images):
        frames = jax.ShapeDtypeStruct((copies := shapes.stack.shape[0], *shapes.stack.shape[2:]), shapes.stack.dtype)
        rewards, flags = jnp.zeros(copies), jnp.zeros(copies, bool)
        update = _observe.lower(learner, shapes, frames, rewards, flags, flags).compile()
        check_fits(needed := needed + update.memory_analysis().temp_size_in_bytes)
    if needed > SURPRISING + images:
        warnings.warn(f"This agent will need {needed / 1e9:,.1f} GB of memory. {ADVICE}", stacklevel=5)


def available_memory() -> int:
    device = jax.devices()[0].memory_stats()
    return device["bytes_limit"] if device else room_on_host()


def release_freed_memory() -> None:
    """glibc keeps what the compiler's threads have freed, which is 300 MB after an Atari agent, unless it is asked."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
