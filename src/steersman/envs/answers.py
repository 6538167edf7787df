"""What comes from a batch of environments, checked once."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from steersman.envs import spaces
from steersman.errors import NonFiniteError, UsageError

Answer = tuple[Any, Any, Any, Any, Mapping[str, Any]]  # what `gymnasium.Env.step` returns
HALTED = "halted"  # in a machine's `info`: a pause has broken this step off, so it teaches nothing
LARGEST = float(np.finfo(np.float32).max)
FEW = 12  # numbers, which Python checks sooner than NumPy does


class Starts(NamedTuple):
    """The beginning of an episode in each of some `copies`."""

    copies: list[int]
    frames: list[np.ndarray]
    observations: Sequence[Any]
    infos: Sequence[Mapping[str, Any]]


class Steps(NamedTuple):
    """One step of every copy. `frames` are the `observations` as they are stored."""

    frames: np.ndarray
    rewards: Sequence[float]
    terminated: Sequence[bool]
    ended: Sequence[bool]
    lives_lost: Sequence[bool]  # which end an episode for the agent, while the game goes on
    observations: Sequence[Any]
    infos: Sequence[Mapping[str, Any]]
    idle: Sequence[bool] | None = None  # the copies that ignored their action and began anew; they count as `ended`


def checked_starts(space: Space, answers: Mapping[int, Any], step: int) -> Starts:
    if not all(
        isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping | None)
        for answer in answers.values()
    ):
        raise UsageError("The environment's reset must return (observation, info), as in Gymnasium.")
    observations, infos = zip(*answers.values(), strict=True)
    frames = [checked_frame(space, each, step) for each in observations]
    return Starts(list(answers), frames, observations, [info or {} for info in infos])


def checked_steps(space: Space, answers: Collection[Answer], step: int) -> Steps:
    frames, *columns = zip(*[_checked(space, answer, step) for answer in answers], strict=True)
    return Steps(np.array(frames), *columns)


def checked_frame(space: Space, observation: Any, step: int) -> np.ndarray:
    """A private copy of `observation` as networks will get it, if it is finite."""
    if not all_finite(frame := spaces.to_frame(space, observation)):
        raise non_finite(spaces.non_finite_part(space, observation), step)
    return frame


def number(name: str, value: Any) -> float:
    try:
        return float(value if isinstance(value, (float, int)) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise UsageError(f"The environment's {name} must be one number, but it is {value!r}.") from None


def non_finite(quantity: str, at_step: int) -> NonFiniteError:
    if quantity in ("loss", "action"):
        advice = "Learning has diverged: lower learning_rate, or scale observations and rewards."
    else:
        advice = "That step was not stored. Mend the environment or its readings, and go on."
    return NonFiniteError(f"The {quantity} at step {at_step} is NaN or infinite. {advice}")


def all_finite(array: np.ndarray) -> bool:
    if array.dtype.kind != "f":
        return True
    if array.size <= FEW:
        return all(map(math.isfinite, array.ravel().tolist()))
    return np.count_nonzero(np.isfinite(array)) == array.size  # twice as fast as all()


def _checked(space: Space, answer: Answer, step: int) -> tuple:
    if not isinstance(answer, tuple) or len(answer) != 5 or not isinstance(answer[4], (dict, Mapping)):
        raise UsageError(
            "The environment's step must return (observation, reward, terminated, truncated, info), "
            "with a dict as info, as in Gymnasium."
        )
    observation, reward, terminated, truncated, info = answer
    frame, reward = checked_frame(space, observation, step), number("reward", reward)
    if not abs(reward) <= LARGEST:
        raise non_finite("reward", step)
    if not type(terminated) is type(truncated) is bool:
        terminated, truncated = bool(number("terminated", terminated)), bool(number("truncated", truncated))
    life_lost = (lost := info.get("life_lost")) is not None and bool(number("info['life_lost']", lost))
    return frame, reward, terminated, terminated or truncated, life_lost, observation, info
