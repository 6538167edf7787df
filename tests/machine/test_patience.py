"""Waiting for answers that come late or never."""

import contextlib
import types
from concurrent.futures import Future

import pytest

from steersman.machine.systems import patience


@pytest.fixture
def waiting(clock, monkeypatch):
    """A `Patience` of 2 s on the rig's clock."""

    def wait(calls, seconds):
        late = {call for call in calls if not call.done()}
        clock.sleep(seconds * bool(late))
        return types.SimpleNamespace(not_done=late)

    monkeypatch.setattr(patience, "time", clock)
    monkeypatch.setattr(patience.concurrent.futures, "wait", wait)
    return patience.Patience(2)


def test_channels_that_fall_silent_one_after_another_cost_one_timeout_each_and_then_none(waiting, clock):
    start = clock.now
    for names in ["A", "AB", "A", "B", "AB", "A", "B"]:
        with pytest.raises(TimeoutError, match=f"^{', '.join(names)} did not answer within 2 s"):
            waiting.answers(names, lambda _: Future())
    assert clock.now - start == 4


@pytest.mark.parametrize("why", ["it has answered", "as long again has passed"])
def test_a_silent_channel_is_asked_again(waiting, clock, why):
    first, second = Future(), Future()
    second.set_result(7)
    with contextlib.suppress(TimeoutError):
        waiting.answers(["A"], lambda _: first)
    with pytest.raises(TimeoutError):
        waiting.answers(["A"], lambda _: second)
    first.set_result(6) if "answered" in why else clock.sleep(2)
    assert waiting.answers(["A"], lambda _: second) == {"A": 7}
