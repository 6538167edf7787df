"""Atari with continuous actions, and the idle steps of the 100k benchmark, against ALE's own environment."""

import math

import numpy as np
import pytest

import steersman
from steersman.envs.joystick import EVENTS, event_of, joystick_space


@pytest.mark.parametrize(
    ("action", "threshold", "event"),
    [
        ((0.5, 0, 0.5), 0.5, "NOOP"),
        ((0.6, 0, 0), 0.5, "RIGHT"),
        ((0.7, math.pi / 4, 1), 0.5, "FIRE"),
        ((0.72, math.pi / 4, 0), 0.5, "UPRIGHT"),
        ((0.3, -2.5, 0.2), 0.1, "DOWNLEFTFIRE"),
    ],
)
def test_a_contact_closes_beyond_the_threshold(action, threshold, event):
    assert EVENTS[event_of(action, threshold)] == event


@pytest.mark.heavy
@pytest.mark.parametrize("game", ["Breakout", "Seaquest"])  # a paddle, whose speed follows the radius, and a stick
def test_a_game_goes_as_in_ales_own_continuous_environment(game, require):
    ale_py = require("ale_py")
    ours = steersman.make(f"ALE/{game}-v5", continuous=True, threshold=0.4, sticky_actions=False)
    theirs = ale_py.env.AtariEnv(
        game.lower(), repeat_action_probability=0.0, continuous=True, continuous_action_threshold=0.4
    )
    assert (ours.action_space, tuple(ours.get_action_meanings())) == (theirs.action_space, EVENTS)
    ours.reset(seed=0), theirs.reset(seed=0)
    theirs.ale.restoreState(ours.ale.cloneState(include_rng=True))
    events, space = set(), joystick_space()
    space.seed(0)
    for action in (space.sample() for _ in range(400)):
        _, reward, over, _, info = ours.step(action.tolist())
        assert reward == theirs.step(action)[1]
        np.testing.assert_array_equal(ours.ale.getRAM(), theirs.ale.getRAM())
        events.add(info["event"])
        if over:
            break
    assert len(events) >= 16
    for bad in (3, [1.5, 0, 0], [math.nan, 0, 0]):
        with pytest.raises(steersman.UsageError, match="is not in Box"):
            ours.step(bad)


@pytest.mark.heavy
def test_a_game_begins_after_any_number_of_idle_steps_up_to_the_limit(require):
    require("ale_py")
    env = steersman.make("ALE/Pong-v5", no_ops=3)

    def frames_before(seed):
        env.reset(seed=seed)
        return env.ale.getEpisodeFrameNumber()

    frames = [frames_before(seed) for seed in [*range(24), 0]]
    assert (set(frames), frames[-1]) == ({0, 4, 8, 12}, frames[0])
