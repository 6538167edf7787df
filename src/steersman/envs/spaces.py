"""Between Gymnasium's spaces and the arrays that networks see. `xp` is NumPy, or jax.numpy when compiled."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from steersman.errors import UsageError

LARGEST_BOUND = 1e30  # some environments write "unbounded" as the largest float32
Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Actions(NamedTuple):
    """What an algorithm knows of its actions: `size` choices if they are `discrete`, else `size` numbers in [−1, 1]."""

    discrete: bool
    size: int


def actions_of(space: Space) -> Actions:
    if isinstance(space, spaces.Discrete):
        return Actions(discrete=True, size=int(space.n))
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating) or not space.low.size:
        raise UsageError(
            f"Actions must be Discrete or a Box of floats, but they are {space}. "
            "Convert them with gymnasium.wrappers.TransformAction."
        )
    if not np.all(np.abs(np.array([space.low, space.high], float)) < LARGEST_BOUND):
        raise UsageError(f"Actions are scaled to their bounds, but {space} is unbounded. Give the Box finite bounds.")
    return Actions(discrete=False, size=space.low.size)


def to_env_action(space: Any, actions: Any, xp: ModuleType = np) -> Any:
    """A batch of an algorithm's `actions` as members of `space`."""
    return action_map(space, xp)(actions)


def action_map(space: Any, xp: ModuleType = np) -> Callable[[Any], Any]:
    """`to_env_action` with the bounds worked out once, for a loop."""
    if isinstance(space, spaces.Discrete):
        return lambda actions: actions + space.start
    low, high, dtype = space.low.astype(float), space.high.astype(float), space.dtype if xp is np else np.float32
    middle, reach = (low + high) / 2, (high - low) / 2

    def stretch(actions: Any) -> Any:
        return xp.minimum(xp.maximum(middle + actions.reshape(-1, *low.shape) * reach, low), high).astype(dtype)

    return stretch


def from_env_action(space: Any, actions: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """Members of `space`, alone or in a `batch`, as the rows that an algorithm would have chosen."""
    actions = _numbers(actions, (*batch, *space.shape), "The action")
    if isinstance(space, spaces.Discrete):
        inside, rows = np.isin(actions - space.start, range(space.n)), (actions - space.start).reshape(-1)
    else:
        low, high = space.low.astype(float), space.high.astype(float)
        slack = 1e-6 * np.maximum(np.abs(low), np.abs(high))  # for a bound that went through float32
        inside = (low - slack <= actions) & (actions <= high + slack)
        rows = ((2 * actions - low - high) / np.where(high > low, high - low, 1)).reshape(-1, low.size)
    if not inside.all():
        raise UsageError(f"The action {actions} is not in {space}. Give it in the environment's own units.")
    return rows.astype(np.int32 if isinstance(space, spaces.Discrete) else np.float32)


def is_image(space: Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) < 2 or space.high.flat[0] < 255:
        return False
    if len(space.shape) > 3:
        raise UsageError(f"An image has 2 or 3 axes, but {space} has more. Give single frames, and set frame_stack.")
    return True


def leaves(space: Space, value: Any = None, name: str = "observation") -> Iterator[tuple[str, Any, Any]]:
    """The name, space and value of each array in an observation. Dict keys are sorted, so their order never matters."""
    if isinstance(space, Leaf):
        yield name, space, value
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key in sorted(space.spaces, key=str) if isinstance(space, spaces.Dict) else range(len(space)):
            try:
                part = None if value is None else value[key]
            except (LookupError, TypeError):
                raise UsageError(f"The {name} has no part {key!r}, but its space is {space}.") from None
            yield from leaves(space[key], part, f"{name}[{key!r}]")  # type: ignore[index]
    else:
        raise UsageError(
            f"The {name} is {space}, which has no fixed size. Use Box, Discrete, MultiDiscrete or MultiBinary spaces, "
            "alone or in a Dict or Tuple."
        )


def to_frame(space: Space, observation: Any, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
    """A copy of an observation, or of a `batch` of them: an image stays as it is, all else becomes one flat vector."""
    plain = type(observation) is np.ndarray and observation.dtype == np.float32 and type(space) is spaces.Box
    if plain and observation.shape == space.shape and space.dtype != np.uint8 and not batch:
        return observation.flatten()  # what the rest comes to, in a tenth of the time
    parts = []
    for name, leaf, value in leaves(space, observation):
        if xp is np:
            value = _numbers(value, (*batch, *leaf.shape), f"The {name}")
        if is_image(space):
            return _image(leaf, value, xp)
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            value = _one_hot(leaf, xp.reshape(value, (*batch, -1)), name, xp)
        parts.append(xp.reshape(value, (*batch, -1)))
    with np.errstate(over="ignore"):  # a number that is too large becomes infinite, and is refused as that
        return xp.concatenate(parts, axis=-1, dtype=np.float32)


def blank_frame(space: Space) -> np.ndarray:
    if is_image(space):
        return to_frame(space, np.zeros(space.shape, np.uint8))
    return np.zeros(sum(spaces.flatdim(leaf) for _, leaf, _ in leaves(space)), np.float32)


def frame_bounds(space: Space) -> tuple[list[float], list[float]]:
    """The lowest and the highest value of each component of a flat frame."""
    boxes: list[Any] = [spaces.flatten_space(leaf) for _, leaf, _ in leaves(space)]
    return [float(low) for box in boxes for low in box.low], [float(high) for box in boxes for high in box.high]


def batch_shape(space: Space, observation: Any) -> tuple[int, ...]:
    """() for one observation, (n,) for n of them."""
    _, leaf, value = next(leaves(space, observation))
    return np.shape(value)[:1] if np.ndim(value) == len(leaf.shape) + 1 else ()


def non_finite_part(space: Space, observation: Any) -> str:
    """The name of the first part of `observation` that holds a NaN, or a number too large for float32."""
    largest = np.finfo(np.float32).max
    return next(name for name, _, value in leaves(space, observation) if not np.all(np.abs(value) <= largest))


def _numbers(value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{what} must be an array of numbers, but it is {value!r}.")
    if array.shape != shape:
        raise UsageError(f"{what} has shape {array.shape}, but its space needs {shape}.")
    return array


def _image(space: spaces.Box, value: Any, xp: ModuleType) -> Any:
    if xp is np and value.dtype != np.uint8 and not np.isin(value, np.arange(256)).all():
        raise UsageError(f"The observation must hold whole numbers from 0 to 255, as its space {space} says.")
    if len(space.shape) == 3 and space.shape[0] < min(space.shape[1:]):  # the channels come first
        value = xp.moveaxis(value, -3, -1)
    return xp.array(value, dtype=np.uint8)


def _one_hot(space: spaces.Discrete | spaces.MultiDiscrete, values: Any, name: str, xp: ModuleType) -> Any:
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    choices = np.concatenate([start + np.arange(n) for start, n in zip(np.ravel(space.start), counts, strict=True)])
    hot = values[..., np.repeat(np.arange(len(counts)), counts)] == choices
    if xp is np and np.any(hot.sum(axis=-1) != len(counts)):
        raise UsageError(f"The {name} is {values.squeeze()}, which is not in {space}.")
    return hot
