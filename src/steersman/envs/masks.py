"""The actions that an environment allows."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from steersman.envs.actions import ActionMap, member
from steersman.errors import UsageError

KEY = "action_mask"
NONE_LEFT = "The action mask allows no action, though the episode goes on. End the episode there, or allow one."


def allowed_by(
    actions: ActionMap, infos: Sequence[Mapping[str, Any]], ended: Sequence[bool] | None = None
) -> np.ndarray | None:
    """What each of the `infos` allows, or None if none of them says."""
    if not any(infos):
        return None
    masks = [info.get(KEY) for info in infos]
    if all(mask is None for mask in masks):
        return None
    allowed = actions.allowed(np.array([_checked(mask, actions) for mask in masks]))
    if (stuck := ~actions.leaves_a_choice(allowed)).any():
        if ended is None or not np.array(ended)[stuck].all():
            raise UsageError(NONE_LEFT)
        allowed[stuck] = True  # a target must have something to choose from
    return allowed


def given_masks(actions: ActionMap, masks: Any, batch: tuple[int, ...]) -> np.ndarray | None:
    """What the user's `masks` allow, for one observation or a `batch`."""
    if masks is None:
        return None
    if not actions.mask_size:
        raise UsageError(f"action_masks needs discrete actions, but these are {actions.space}. Leave it out.")
    return allowed_by(actions, [{KEY: mask} for mask in each_mask(masks, batch)])


def each_mask(masks: Any, batch: tuple[int, ...]) -> list[Any]:
    if not batch:
        return [masks]
    count = len(jax.tree.leaves(masks, lambda part: isinstance(part, list))[0] if isinstance(masks, dict) else masks)
    if count != batch[0]:
        raise UsageError(f"There are {batch[0]} observations but {count} action_masks. Give one for each.")
    return [member(masks, row) if isinstance(masks, dict) else masks[row] for row in range(count)]


def parts_of(space: Space, mask: Any) -> list[Any]:
    """The arrays of a mask, in the order of the choices. It is flat, or else has the keys and places of its space."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        if mask.keys() - space.keys():
            raise UsageError(f"The action mask has the keys {list(mask)}, but the actions are {space}. Use theirs.")
        return [part for key in sorted(mask, key=str) for part in parts_of(space[key], mask[key])]
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple | list) and len(mask) == len(space):
        return [part for pair in zip(space, mask, strict=True) for part in parts_of(*pair)]
    if mask is not None and not _in_sorted_order(space):
        raise UsageError(f"A flat action mask for {space} could be in that order or sorted. Give a dict with its keys.")
    return jax.tree.leaves(mask)


def _in_sorted_order(space: Space) -> bool:
    if isinstance(space, spaces.Dict):
        return list(space) == sorted(space, key=str) and all(map(_in_sorted_order, space.values()))
    return not isinstance(space, spaces.Tuple) or all(map(_in_sorted_order, space))


def _checked(mask: Any, actions: ActionMap) -> np.ndarray:
    size = actions.mask_size
    if mask is None:
        return np.ones(size, bool)
    flat = np.concatenate(parts_of(actions.space, mask) or [[]], axis=None)
    if flat.shape != (size,) or (flat.dtype != bool and not np.all((flat == 0) | (flat == 1))):
        raise UsageError(
            f"An action mask must be {size} booleans, one for each value of each choice, but it is {mask!r}. "
            "Mend it, or set use_action_masks=False."
        )
    return flat.astype(bool)
