import pytest
from machine.rig import Clock, Line

from steersman.machine import link


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(link, "time", clock := Clock())
    return clock


@pytest.fixture
def line(clock):
    line = Line(clock)
    yield line
    assert line.violations == []
