"""The log of finished episodes, and the scores read from it."""

import functools
import math
import operator
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

REPORTS = {"is_success": False, "beam_lost": False, "rms": math.nan}  # keys of `info`, and what their absence means
COLUMNS = {"step": int, "length": int, "return": float, "is_success": bool, "beam_lost": bool, "rms": float}
STREAK, MOST_STEPS = 8, 2.5  # converged: so many solved episodes in a row, that average at most so many steps


class EpisodeLog:
    """Raw returns and lengths, with what the environment reports at an episode's end."""

    def __init__(self, copies: int) -> None:
        self.steps = 0
        self._finished = array("d")  # row after row of COLUMNS
        self._reported: set[str] = set()
        self._running: list[list[Any]] = [[0, 0.0, False] for _ in range(copies)]  # length, return, beam lost

    def record(self, rewards: Sequence[float], ended: Sequence[bool], infos: Sequence[Mapping[str, Any]]) -> None:
        """Takes one step of each copy. `infos` hold only `REPORTS`."""
        self.steps += len(rewards)
        for running, reward, over, info in zip(self._running, rewards, ended, infos, strict=True):
            running[:] = running[0] + 1, running[1] + reward, running[2] or bool(info.get("beam_lost"))
            self._reported.update(info)
            if over:
                self._finish(running, self.steps, info)

    def record_rows(self, rewards: np.ndarray, ended: np.ndarray, infos: Mapping[str, np.ndarray]) -> None:
        """`record` for each row of arrays shaped (rows, copies), at the cost of one call an episode."""
        (rows, copies), begun = rewards.shape, [0] * len(self._running)
        paid, reports = rewards.T.tolist(), {name: column.T.tolist() for name, column in infos.items()}

        def take(copy: int, until: int) -> list[Any]:
            running, span, begun[copy] = self._running[copy], slice(begun[copy], until), until
            lost = running[2] or ("beam_lost" in reports and any(reports["beam_lost"][copy][span]))
            total = functools.reduce(operator.add, paid[copy][span], running[1])  # `sum` would round otherwise
            running[:] = running[0] + until - span.start, total, lost
            return running

        for row, copy in np.argwhere(ended).tolist():
            info = {name: column[copy][row] for name, column in reports.items()}
            self._finish(take(copy, row + 1), self.steps + (row + 1) * copies, info)
        for copy in range(copies):
            take(copy, rows)
        self._reported.update(infos if rows else ())
        self.steps += rewards.size

    def _finish(self, running: list[Any], step: int, info: Mapping[str, Any]) -> None:
        length, total, lost = running
        self._finished.extend((step, length, total, bool(info.get("is_success")), lost, info.get("rms", math.nan)))
        running[:] = 0, 0.0, False

    def abandon(self) -> None:
        """Forgets the episodes under way. Their steps still count as spent."""
        self._running = [[0, 0.0, False] for _ in self._running]

    def recent_returns(self, count: int) -> list[float]:
        return list(self._finished[-count * len(COLUMNS) :][list(COLUMNS).index("return") :: len(COLUMNS)])

    def table(self) -> dict[str, np.ndarray]:
        """The columns, with one entry per episode. `step` is the total number of steps at its end."""
        rows = np.array(self._finished).reshape(-1, len(COLUMNS))
        return {
            name: column.astype(kind)
            for (name, kind), column in zip(COLUMNS.items(), rows.T, strict=True)
            if name not in REPORTS or name in self._reported
        }

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self.table(), "steps": np.array(self.steps), "running": np.array(self._running, float)}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self.steps = int(snapshot["steps"])
        self._reported = REPORTS.keys() & snapshot.keys()
        self._running = [[int(length), total, bool(lost)] for length, total, lost in snapshot["running"].tolist()]
        episodes = len(snapshot["step"])
        columns = [snapshot[name] if name in snapshot else np.full(episodes, REPORTS[name]) for name in COLUMNS]
        self._finished = array("d", np.column_stack(columns).astype(float).tobytes())


def shots_to_converge(episodes: Mapping[str, np.ndarray], *, strict: bool = True) -> int | None:
    """The steps spent until 8 episodes in a row were all solved in at most 2.5 steps on average; None if never.

    The published score is not `strict`: it leaves out "all solved", so an agent that loses the beam at once passes.
    """
    if len(episodes["step"]) < STREAK:
        return None

    def streaks(column: str) -> np.ndarray:
        return np.lib.stride_tricks.sliding_window_view(episodes[column], STREAK)

    converged = streaks("length").mean(axis=1) <= MOST_STEPS
    if strict:
        converged &= streaks("is_success").all(axis=1)
    return int(streaks("step")[converged.argmax(), -1]) if converged.any() else None
