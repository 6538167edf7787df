"""A run's RMS or objective from its first shot on, in a fixed amount of memory."""

import collections
import math
from typing import NamedTuple

import numpy as np

RECENT = 300  # shots that are kept one by one
SPANS = 400  # into which the whole run is cut, at most


class Point(NamedTuple):
    shot: float
    time: float  # in seconds since 1970
    value: float  # NaN for a bad shot
    low: float  # of what the model expected
    high: float
    broken: float  # 1 if it broke a constraint


class Span(NamedTuple):
    """Shots in a row. It keeps their extremes, so that thinning hides no spike."""

    time: float  # of the last
    least: float
    most: float
    total: float
    shots: int

    def joined(self, later: "Span") -> "Span":
        least, most = min(self.least, later.least), max(self.most, later.most)
        return Span(later.time, least, most, self.total + later.total, self.shots + later.shots)


class History:
    def __init__(self) -> None:
        self._recent = collections.deque[Point](maxlen=RECENT)
        self._spans: list[Span] = []
        self._width, self._count = 1, 0  # the shots in a full span, and in all

    def add(self, point: Point) -> None:
        self._recent.append(point)
        self._count += 1
        if math.isnan(point.value):
            return
        new, spans = Span(point.time, point.value, point.value, point.value, 1), self._spans
        if spans and spans[-1].shots < self._width:
            spans[-1] = spans[-1].joined(new)
            return
        if len(spans) == SPANS:
            spans[:] = map(Span.joined, spans[::2], spans[1::2])
            self._width *= 2
        spans.append(new)

    @property
    def recent(self) -> dict[str, np.ndarray]:
        return dict(zip(Point._fields, np.reshape(self._recent, (-1, len(Point._fields))).T, strict=True))

    @property
    def whole(self) -> dict[str, np.ndarray] | None:
        """None while the recent shots are all that there are."""
        if self._count <= RECENT or not self._spans:
            return None
        time, least, most, total, shots = np.transpose(self._spans)
        return {"time": time, "least": least, "most": most, "mean": total / shots}
