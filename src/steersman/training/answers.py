"""The checks on all that comes from an environment."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from steersman.envs import spaces
from steersman.errors import NonFiniteError, UsageError
from steersman.training.episodes import REPORTS

Answer = tuple[Any, Any, Any, Any, Mapping[str, Any]]  # what `gymnasium.Env.step` returns
LARGEST = float(np.finfo(np.float32).max)


class CheckedAnswer(NamedTuple):
    frame: np.ndarray
    reward: float
    terminated: bool
    ended: bool
    reports: dict[str, float]


def non_finite(quantity: str, at_step: int) -> NonFiniteError:
    if quantity in ("loss", "action"):
        advice = "Learning has diverged: lower learning_rate, or scale observations and rewards."
    else:
        advice = "That step was not stored. Mend the environment or its readings, and go on."
    return NonFiniteError(f"The {quantity} at step {at_step} is NaN or infinite. {advice}")


def all_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size  # twice as fast as all()


def checked_frame(space: Space, observation: Any, step: int) -> np.ndarray:
    """A private copy of `observation` as networks will get it, if it is finite."""
    if not all_finite(frame := spaces.to_frame(space, observation)):
        raise non_finite(spaces.non_finite_part(space, observation), step)
    return frame


def read(space: Space, answer: Answer, step: int) -> CheckedAnswer:
    if not isinstance(answer, tuple) or len(answer) != 5 or not isinstance(answer[4], (dict, Mapping)):
        raise UsageError(
            "The environment's step must return (observation, reward, terminated, truncated, info), "
            "with a dict as info, as in Gymnasium."
        )
    observation, reward, terminated, truncated, info = answer
    frame, reward = checked_frame(space, observation, step), _number("reward", reward)
    if not abs(reward) <= LARGEST:
        raise non_finite("reward", step)
    terminated, truncated = bool(_number("terminated", terminated)), bool(_number("truncated", truncated))
    reports = {name: _number(f"info[{name!r}]", info[name]) for name in REPORTS if info.get(name) is not None}
    return CheckedAnswer(frame, reward, terminated, terminated or truncated, reports)


def life_lost(answer: Answer) -> bool:
    lost = answer[4].get("life_lost")
    return lost is not None and bool(_number("info['life_lost']", lost))


def _number(name: str, value: Any) -> float:
    try:
        return float(value if isinstance(value, (float, int)) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise UsageError(f"The environment's {name} must be one number, but it is {value!r}.") from None
