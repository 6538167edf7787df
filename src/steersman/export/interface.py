"""What an exported policy takes and gives, as plain data."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from steersman.envs.spaces import blank_frame, is_image
from steersman.run.run import Run

FORMAT = 1


def interface_of(run: Run, machine: Mapping[str, Any] | None) -> dict[str, Any]:
    """`machine` holds a machine file's devices with their limits, to stand for those of training."""
    recipe, space = run.recipe, run.recipe.observation_space
    stack = run.learner.algorithm.needs.frame_stack
    frame = space.shape if isinstance(space, spaces.Box) else blank_frame(space).shape
    devices = machine or (recipe.devices and recipe.devices.recorded())
    shape = [stack, *frame] if stack > 1 else frame
    masks = {"action_mask": run.action_map.mask_size, "frame_shape": frame} if run.policy.learnt_with_masks else {}
    interface = {
        "format": FORMAT,
        "agent": recipe.agent,
        "steps": run.log.steps,
        "input_shape": [math.prod(shape) + run.action_map.mask_size] if masks else shape,
        "input_dtype": "uint8" if is_image(space) else "float32",
        "frame_stack": stack,
        "observation": list(_parts(space, [])),
        "action": _action(recipe.action_space),
        "devices": devices,
        **masks,
    }
    if (memory := run.policy.blank(1).memory) is not None:
        interface["memory"] = memory.size
    return json.loads(json.dumps(interface, allow_nan=False))


def _parts(space: Any, keys: list[Any]) -> Iterator[dict[str, Any]]:
    """In the order of `spaces.leaves`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _parts(space[key], [*keys, key])  # type: ignore[index]
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        choices = [list(range(start, start + n)) for start, n in zip(np.ravel(space.start), counts, strict=True)]
        yield {"keys": keys, "shape": space.shape, "choices": choices}
    else:
        yield {"keys": keys, "shape": space.shape}


def _action(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Discrete):
        return {"start": int(space.start), "n": int(space.n)}
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, _action(space[key])] for key in sorted(space.spaces, key=str)]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_action(part) for part in space]}
    if isinstance(space, spaces.Box):
        return {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": str(space.dtype)}
    return {"shape": space.shape, "dtype": str(space.dtype)}
