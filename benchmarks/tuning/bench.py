"""One run of a method on a problem, and what is noted of it."""

import time

import numpy as np


class Spent(Exception):
    """No shots are left."""


class Bench:
    """Takes the shots. After each, it notes the true gain of what the method would leave, by each of its rules."""

    def __init__(self, problem, seed):
        self.problem, self._rng = problem, np.random.default_rng([seed, 1])
        self.settings, self.results, self.seconds = [], [], []
        self.gains = {"best reading": []}
        self._since = time.process_time()

    def shoot(self, point):
        """Takes the settings by name or in order, and gives them back by name with the readings."""
        if (shot := len(self.results)) == self.problem.budget:
            raise Spent
        self.seconds.append(time.process_time() - self._since)
        self.settings.append(settings := self.vector(point))
        named = dict(zip(self.problem.knobs, settings.tolist(), strict=True))
        self.results.append(named | self.problem.measure(settings, shot, self._rng))
        self.would_leave("best reading", self.best_by([each["reading"] for each in self.results]))
        self._since = time.process_time()
        return self.results[-1]

    def vector(self, point):
        return np.array([point[name] for name in self.problem.knobs] if isinstance(point, dict) else point, float)

    def best_by(self, values):
        """The settings of the best shot that broke no constraint."""
        limits = self.problem.vocs.constraints if self.problem.losses else {}
        kept = [all(limit.check(each[name]) for name, limit in limits.items()) for each in self.results]
        return self.settings[np.argmax(np.where(kept, self.problem.sign * np.asarray(values), -np.inf))]

    def would_leave(self, rule, point):
        """A rule that has not spoken for an earlier shot is taken to have left the start."""
        gains, shots = self.gains.setdefault(rule, []), len(self.results)
        gains += [0.0] * (shots - 1 - len(gains)) + [float(self.problem.gain(self.vector(point), shots - 1))]

    def record(self):
        settings = np.array(self.settings)
        return {
            "gains": {rule: np.round(gains, 4).tolist() for rule, gains in self.gains.items()},
            "losses": [round(float(self.problem.loss(each)), 4) for each in settings],
            "longest_step": float(abs(np.diff(settings, axis=0)).max() / self.problem.max_step),
            "furthest": float(abs(settings).max()),
            "seconds": np.round(self.seconds, 5).tolist(),
        }
