"""Set-points from read-backs alone, with a tolerance of 0.01 and 2 s of patience, after 1 was written."""

import math

import pytest

from steersman.machine.systems import inferred


@pytest.mark.parametrize(
    ("reading", "point", "seconds"),
    [
        (lambda t: 1.005, 1, 0),
        (lambda t: min(t / 60, 1), 1, 59.4),
        (lambda t: 1.5 if t < 1.5 else 1, 1, 1.5),
        (lambda t: min(t / 10, 0.5), 0.5, 7),
        (lambda t: 1.5 + math.sin(50 * t) / 1000, 1.5, 2),
        (lambda t: math.nan, math.nan, 0),
    ],
    ids=["noise", "a slow ramp", "an overshoot", "stuck halfway", "somebody else", "unreadable"],
)
def test_a_set_point_is_what_was_written_unless_the_reading_stays_off(clock, monkeypatch, reading, point, seconds):
    monkeypatch.setattr(inferred, "time", clock)
    start = clock.monotonic()
    knobs = inferred.Inferred(lambda _: {"Q": reading(clock.monotonic() - start)}, {"Q": 0.01}, 2)
    knobs.expect({"Q": 1})
    for _ in range(2):  # the second look need not wait again
        assert knobs.get(["Q"])["Q"].written == pytest.approx(point, abs=0.002, nan_ok=True)
        assert clock.monotonic() - start == pytest.approx(seconds, abs=0.5)
