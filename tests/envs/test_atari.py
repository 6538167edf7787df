"""Atari games, against ALE's own environment and Gymnasium's preprocessing."""

import copy
import json
import sys
import tomllib
import warnings

import gymnasium
import numpy as np
import pytest
from toys import assert_same_run

import steersman
from steersman import UsageError
from steersman.agent import agent_of
from steersman.envs.atari import for_evaluation
from steersman.envs.source import Source
from steersman.options import settings_of
from steersman.run import settings
from steersman.run.loading import resume
from steersman.run.recipe import Recipe
from steersman.study.recipes import prepare
from steersman.study.study_file import read_study

pytestmark = pytest.mark.heavy
TINY = {"network": "mlp", "hidden_sizes": (8,), "replay_capacity": 200, "warmup_steps": 50, "batch_size": 4}
NOOP, FIRE = 0, 1


@pytest.fixture(autouse=True)
def ale(require):
    require("cv2")
    return require("ale_py")


def make_atari(game, **options):
    return steersman.make(f"ALE/{game}-v5", **options)


def play(env, seed, actions):
    """The first observation, and the answers up to the end of the game."""
    first, answers = env.reset(seed=seed)[0], []
    for action in actions:
        answers.append(env.step(action))
        if answers[-1][2] or answers[-1][3]:
            break
    return first, answers


def random_actions(env, count, seed=0):
    return np.random.default_rng(seed).integers(env.action_space.n, size=count)


def screens(played):
    return np.array([played[0], *(answer[0] for answer in played[1])])


@pytest.mark.parametrize(("game", "skip", "size"), [("Breakout", 4, 84), ("SpaceInvaders", 3, 40), ("Pong", 1, 84)])
def test_images_and_rewards_are_those_of_gymnasiums_preprocessing(game, skip, size):
    raw = gymnasium.make(f"ALE/{game}-v5", frameskip=1, repeat_action_probability=0.0)
    theirs = gymnasium.wrappers.AtariPreprocessing(raw, 0, skip, size, grayscale_newaxis=True)
    ours = make_atari(game, sticky_actions=False, frame_skip=skip, screen_size=size)
    actions = random_actions(ours, 300)
    got, expected = play(ours, 0, actions), play(theirs, 0, actions)
    assert [answer[1:4] for answer in got[1]] == [answer[1:4] for answer in expected[1]]
    np.testing.assert_array_equal(screens(got)[:-1], screens(expected)[:-1])  # at a game's end, theirs is stale
    assert len(np.unique(screens(got), axis=0)) > 50
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "ale_py:ALE/Pong-v5"])
@pytest.mark.parametrize("host", [False, True])
def test_a_step_is_four_frames(name, host):
    env = Source.named(name, {}, host=host).env
    play(env, 0, [NOOP] * 10)
    assert env.ale.getEpisodeFrameNumber() == 40


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("PongNoFrameskip-v4", "Use ALE/Pong-v5 with sticky_actions=false"),
        ("PongDeterministic-v4", "Use ALE/Pong-v5 with"),
        ("ale_py:MsPacman-v0", r"Use ALE/MsPacman-v5\."),
        ("ALE/Pnog-v5", "Did you mean 'ALE/Pong-v5'"),
        ("ALE/Pong", "Did you mean 'ALE/Pong-v5'"),
        ("Pong", "ALE/Pong-v5"),
    ],
)
def test_other_names_are_refused_with_the_right_one(name, message):
    with pytest.raises(UsageError, match=message):
        steersman.Agent("dqn", name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frameskip": 4}, "Did you mean 'frame_skip'"),
        ({"frame_skip": 0}, "frame_skip cannot be 0"),
        ({"render_mode": "human"}, "render_mode cannot be"),
        ({"ppo": True, "terminal_on_life_loss": True}, "no effect"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        steersman.make("ALE/Pong-v5", **options)


def test_a_missing_extra_is_one_line_with_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(UsageError, match=r'^This needs ale_py. .*pip install ".\[atari\]"$'):
        steersman.make("ALE/Pong-v5")


class Spy:
    """An emulator that notes the action of each frame."""

    def __init__(self, ale):
        self.ale, self.actions = ale, []

    def __getattr__(self, name):
        return getattr(self.ale, name)

    def act(self, action, strength):
        self.actions.append(action.name)
        return self.ale.act(action, strength)


@pytest.mark.parametrize(("sticky", "late"), [(True, [0.25, 0.25**2]), (False, [0, 0])])
def test_an_action_sticks_to_each_frame_with_a_chance_of_a_quarter(sticky, late):
    env = make_atari("Breakout", sticky_actions=sticky)
    env.ale = Spy(env.ale)
    play(env, 0, [2, 3] * 500)
    delayed = np.reshape(env.ale.actions, (1000, 4)) != np.array(["RIGHT", "LEFT"] * 500)[:, None]
    assert delayed.mean(axis=0)[:2] == pytest.approx(late, abs=0.03)
    assert env.ale.getFloat("repeat_action_probability") == 0


@pytest.mark.parametrize(("game", "ppo"), [("Breakout", False), ("Seaquest", True), ("MsPacman", False)])
def test_a_game_depends_on_its_seed_and_not_on_the_games_before(game, ppo):
    env = make_atari(game, ppo=ppo)
    actions = random_actions(env, 200)
    first, other, again = (screens(play(env, seed, actions)) for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(first, screens(play(copy.deepcopy(env), 1, actions)))
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("options", "lost"), [({}, 0), ({"terminal_on_life_loss": True}, 4), ({"ppo": True}, 4)])
def test_an_episode_is_a_whole_game_of_five_lives(options, lost):
    answers = play(make_atari("Breakout", **options), 0, [FIRE] * 2000)[1]
    assert [info["lives"] for *_, info in answers if info.get("life_lost")] == [4, 3, 2, 1][:lost]
    assert answers[-1][2:] == (True, False, {"lives": 0})


def test_the_ppo_variant_waits_and_serves_before_each_life():
    env = make_atari("Breakout", ppo=True, sticky_actions=False)
    waits = {(env.reset(seed=seed), env.ale.getEpisodeFrameNumber() - 8)[1] for seed in range(150)}
    assert (min(waits), max(waits), len(waits) > 25) == (1, 30, True)
    assert play(env, 0, [NOOP] * 2000)[1][-1][2]


def test_the_cap_truncates_and_the_emulator_has_none_of_its_own():
    env = make_atari("Breakout", max_episode_steps=7)
    assert [answer[2:4] for answer in play(env, 0, [NOOP] * 9)[1]] == [(False, False)] * 6 + [(False, True)]
    assert env.ale.getInt("max_num_frames_per_episode") == 0
    assert make_atari("Pong").preprocessing.max_episode_steps * 4 == 108_000
    assert make_atari("Breakout", max_episode_steps=None).preprocessing.max_episode_steps == 0


def test_evaluation_gets_a_policy_that_never_serves_to_the_end_of_the_game():
    env = for_evaluation(make_atari("Breakout"))
    answers = play(env, 0, [2, 2, 3, 3] * 1000)[1]
    assert answers[-1][2]
    assert len(play(env, 0, [2, 2, 3, 3] * 1000)[1]) == len(answers)
    for unhelped in ({"eval_epsilon": 0}, {"stall_steps": 0}):
        assert not play(for_evaluation(steersman.make("ALE/Breakout-v5", **unhelped)), 0, [NOOP] * 1000)[1][-1][2]


def test_the_screen_renders_in_colour():
    env = make_atari("Pong", render_mode="rgb_array")
    env.reset()
    assert env.render().shape == (210, 160, 3)


def test_a_run_resumes_exactly_and_logs_whole_games(tmp_path):
    def new():
        env = steersman.make("ALE/Breakout-v5", terminal_on_life_loss=True, screen_size=12)
        return steersman.Agent("dqn", env, num_envs=2, **TINY)

    new().learn(554, out=tmp_path, eval_episodes=0)
    with warnings.catch_warnings(action="error", category=UserWarning):
        resumed = agent_of(resume(new().run.recipe, tmp_path))
        resumed.learn(446, out=tmp_path, eval_episodes=1)
        assert_same_run(resumed, unbroken := new().learn(1000))
        assert_same_run(steersman.load(tmp_path).learn(20), unbroken.learn(20))
    assert min(resumed.episodes["length"]) > 110  # five lives of at least 23 steps
    assert int(resumed.run.progress.clock.episodes) >= 5 * len(resumed.episodes["length"])
    config = tomllib.loads((tmp_path / "config.toml").read_text())
    assert (config["run"]["preset"], config["env"]["terminal_on_life_loss"]) == ("atari", True)
    assert json.loads((tmp_path / "summary.json").read_text())["evaluation"]["steps"] < 3000


def test_copies_in_processes_of_their_own_play_the_same_games():
    def run(**options):
        env = steersman.make("ALE/Breakout-v5", terminal_on_life_loss=True, screen_size=12)
        return steersman.Agent("dqn", env, num_envs=2, **TINY, **options).learn(100)

    assert_same_run(run(spawn=True), run())


def test_a_wrapped_game_keeps_its_preset_and_can_be_evaluated():
    game = steersman.make("ALE/Breakout-v5", screen_size=12, max_episode_steps=9)
    agent = steersman.Agent("dqn", gymnasium.wrappers.TransformReward(game, lambda _: 2.0), **TINY)
    assert (agent.options["frame_stack"], agent.evaluate(1)["return"]) == (4, 18)


REPLAY = {"frame_stack": 4, "replay_capacity": 10**6, "batch_size": 32, "warmup_steps": 20_000, "update_every": 4}
SHARED = {**REPLAY, "target_period": 8000, "gamma": 0.99, "clip_rewards": True, "scale_rewards": False}


@pytest.mark.parametrize(
    ("agent", "step_size", "adam_epsilon", "others"),
    [
        ("dqn", 6.25e-5, 1.5e-4, {**SHARED, "n_step": 1, "prioritized": False, "epsilon": 0.01}),
        ("c51", 2.5e-4, 3.125e-4, {**SHARED, "n_step": 1, "prioritized": False, "atoms": 51, "v_min": -10}),
        (
            "rainbow",
            6.25e-5,
            1.5e-4,
            {**SHARED, "n_step": 3, "warmup_steps": 0, "v_max": 10, "final_priority_beta": 0.5},
        ),
        ("qr-dqn", 5e-5, 3.125e-4, {**SHARED, "n_step": 3, "prioritized": True, "atoms": 200}),
        ("iqn", 5e-5, 3.125e-4, {**SHARED, "n_step": 3, "prioritized": False, "online_samples": 64}),
        ("ppo", 2.5e-4, 1e-5, {"rollout_steps": 1024, "epochs": 3, "batch_size": 256, "clip_range": 0.1}),
    ],
)
def test_the_preset_has_dopamines_settings(agent, step_size, adam_epsilon, others):
    base = settings.starting_values(agent, "atari", make_atari("Pong").observation_space, {})
    expected = {"learning_rate": step_size, "adam_epsilon": adam_epsilon, "hidden_sizes": (512,), **others}
    assert expected.items() <= settings_of(settings.resolve(agent, base, {})).items()


DER = {**TINY, "warmup_steps": 0, "min_replay_size": 150}


def test_der_keeps_the_random_actions_of_its_published_runs():
    """Dopamine's DER.gin has 0.01, which its noisy agents obeyed until November 2022."""
    agent, told = steersman.Agent("der", steersman.make("ALE/Breakout-v5", screen_size=12), **DER), []
    agent.learn(200, callback=lambda _, metrics: told.append(metrics["epsilon"]), callback_every=200)
    assert told == [pytest.approx(0.01)]


def test_a_run_of_der_that_began_without_random_actions_resumes_without(tmp_path):
    source = Source.named("ALE/Breakout-v5", {"screen_size": 12})
    steersman.Agent("der", source, _noisy_epsilon=0.0, **DER).learn(5, out=tmp_path, eval_episodes=0)
    assert "_noisy_epsilon" not in (tmp_path / "config.toml").read_text()  # as version 0.1 wrote it
    run = resume(Recipe.new("der", source, 0, None, DER), tmp_path)
    assert run.log.steps == 5 and run.recipe.algorithm().chance_of_random(run.progress.clock) == 0
    assert steersman.Agent("der", source, **DER).warm_start(tmp_path).options["_noisy_epsilon"] == 0.01


def test_a_study_that_version_0_1_planned_keeps_der_without_random_actions(tmp_path):
    (path := tmp_path / "study.toml").write_text('[[grid]]\nagents = ["der"]\ntasks = ["ALE/Pong-v5"]\nsteps = 2000')
    (case,) = read_study(str(path), 1, None).cases
    found = [prepare(case._replace(former=former), 0).config().get("_noisy_epsilon") for former in (False, True)]
    assert found == [0.01, None]
