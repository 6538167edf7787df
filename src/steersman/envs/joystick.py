"""Atari's joystick as three numbers: how far it is pushed, at what angle, and how hard FIRE is pressed.

This is the continuous Arcade Learning Environment, CALE (Farebrother and Castro 2024).
"""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box

_STICK = ("", "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT")
EVENTS = ("NOOP", "FIRE", *_STICK[1:], *(f"{way}FIRE" for way in _STICK[1:]))  # in the emulator's order


def joystick_space() -> Box:
    return Box(np.array([0, -np.pi, 0], np.float32), np.array([1, np.pi, 1], np.float32))


def event_of(action: Any, threshold: float) -> int:
    """The place in `EVENTS` of what the console makes of `action`. A contact closes beyond the `threshold`."""
    radius, angle, fire = map(float, action)
    x, y = radius * math.cos(angle), radius * math.sin(angle)
    closed = {"UP": y, "DOWN": -y, "RIGHT": x, "LEFT": -x, "FIRE": fire}
    return EVENTS.index("".join(name for name, push in closed.items() if push > threshold) or "NOOP")
