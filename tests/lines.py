"""A linear beamline as a user would write it, whose matrix a test knows and may change."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

SKEW = np.array([[2.0, 0.0], [1.0, -1.0], [0.5, 3.0]])


class Line(gymnasium.Env):
    """Reads `matrix` times the settings. `guard` turns an action into the one that is applied, and reported."""

    metadata = {"replayable": True}

    def __init__(self, matrix=SKEW, *, noise=0.0, bound=1.0, goal=0.05, horizon=30, guard=None):
        self.matrix, self.noise, self.goal, self.horizon, self.guard = np.array(matrix), noise, goal, horizon, guard
        self.observation_space = Box(-np.inf, np.inf, self.matrix.shape[:1], np.float64)
        self.action_space = Box(-bound, bound, self.matrix.shape[1:], np.float64)
        self.visited = []

    def read(self):
        return self.np_random.normal(self.matrix @ self.settings, self.noise)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.settings, self.shots = self.np_random.uniform(-0.8, 0.8, self.action_space.shape), 0
        self.visited.append(self.settings)
        return self.read(), {}

    def step(self, action):
        info = {"applied_action": (action := self.guard(action))} if self.guard else {}
        self.settings, self.shots = self.settings + action, self.shots + 1
        self.visited.append(self.settings)
        rms = np.sqrt(np.mean((orbit := self.read()) ** 2))
        solved = rms < self.goal
        return orbit, -rms, solved, self.shots == self.horizon, {**info, "is_success": solved, "rms": rms}
