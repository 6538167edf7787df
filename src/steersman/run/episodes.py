"""The log of finished episodes."""

import functools
import itertools
import math
import operator
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from steersman.envs.answers import number
from steersman.envs.columns import Column

KINDS = {"step": int, "length": int, "return": float}
RECENT = 20  # episodes in the mean of recent returns
Report = Mapping[str, float]


class EpisodeLog:
    """Raw returns and lengths, with those of the `columns` that the environment reports."""

    def __init__(self, copies: int, columns: Sequence[Column]) -> None:
        self.steps, self.columns = 0, columns
        self._kinds: dict[str, Any] = KINDS | {column.name: column.kind for column in columns}
        self._summed = [column.name for column in columns if column.summed]
        self._finished = array("d")  # row after row
        self._reported = set(KINDS)
        self._running = [self._blank() for _ in range(copies)]

    def read(self, info: Mapping[str, Any]) -> Report:
        """What the log keeps of `info`."""
        found = {name: value for name, *_ in self.columns if (value := info.get(name)) is not None} if info else {}
        return {name: number(f"info[{name!r}]", value) for name, value in found.items()}

    def record(
        self, rewards: Sequence[float], ended: Sequence[bool], reports: Sequence[Report], idle: Any = None
    ) -> None:
        """Takes one step of each copy. That of an `idle` one is spent, but belongs to no episode."""
        self.steps += len(rewards)
        rows = zip(self._running, rewards, ended, reports, strict=True)
        for running, reward, over, report in rows if idle is None else itertools.compress(rows, np.logical_not(idle)):
            running[0] += 1
            running[1] += reward
            if report:
                self._reported.update(report)
                for place, name in enumerate(self._summed, 2):
                    running[place] += report.get(name, 0)
            if over:
                self._finish(running, self.steps, report)

    def record_rows(self, rewards: np.ndarray, ended: np.ndarray, infos: Mapping[str, np.ndarray]) -> None:
        """`record` for each row of arrays shaped (rows, copies), at the cost of one call an episode."""
        (rows, copies), begun = rewards.shape, [0] * len(self._running)
        reports = {name: infos[name].T.tolist() for name, *_ in self.columns if name in infos}
        sums = {1: rewards.T.tolist()} | {at: reports[name] for at, name in enumerate(self._summed, 2) if name in infos}

        def take(copy: int, until: int) -> list[float]:
            running, span, begun[copy] = self._running[copy], slice(begun[copy], until), until
            running[0] += until - span.start
            for place, values in sums.items():  # `sum` would round otherwise than `record`
                running[place] = functools.reduce(operator.add, values[copy][span], running[place])
            return running

        for row, copy in np.argwhere(ended).tolist():
            report = {name: column[copy][row] for name, column in reports.items()}
            self._finish(take(copy, row + 1), self.steps + (row + 1) * copies, report)
        for copy in range(copies):
            take(copy, rows)
        self._reported.update(reports if rows else ())
        self.steps += rewards.size

    def abandon(self) -> None:
        """Forgets the episodes under way. Their steps still count as spent."""
        self._running = [self._blank() for _ in self._running]

    def keep_latest(self, count: int) -> None:
        del self._finished[: -count * len(self._kinds)]

    def __len__(self) -> int:
        return len(self._finished) // len(self._kinds)

    def recent(self, name: str) -> float | None:
        """The mean of a column over the latest episodes."""
        values = self.table(max(len(self) - RECENT, 0)).get(name, np.zeros(0))
        return float(known.mean()) if len(known := values[~np.isnan(values)]) else None

    def table(self, first: int = 0) -> dict[str, np.ndarray]:
        """The columns, with an entry for each episode from the `first`. `step` is the total of steps at its end."""
        rows = np.array(self._finished[first * len(self._kinds) :]).reshape(-1, len(self._kinds))
        columns = zip(self._kinds.items(), rows.T, strict=True)
        return {name: column.astype(kind) for (name, kind), column in columns if name in self._reported}

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**self.table(), "steps": np.array(self.steps), "running": np.array(self._running, float)}

    def restore(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self.steps, self._reported = int(snapshot["steps"]), self._kinds.keys() & snapshot.keys()
        self._running = snapshot["running"].tolist()
        columns = [snapshot.get(name, np.full(len(snapshot["step"]), self._absent(name))) for name in self._kinds]
        self._finished = array("d", np.column_stack(columns).astype(float).tobytes())

    def _blank(self) -> list[float]:
        """The length, the return and the sums of an episode that has just begun."""
        return [0.0] * (2 + len(self._summed))

    def _absent(self, name: str) -> float:
        return 0 if self._kinds[name] is bool else math.nan

    def _finish(self, running: list[float], step: int, report: Report) -> None:
        values = {**report, **dict(zip(self._summed, running[2:], strict=True))}
        self._finished.extend(
            (step, *running[:2], *(values.get(name, self._absent(name)) for name, *_ in self.columns))
        )
        running[:] = self._blank()
