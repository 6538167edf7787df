"""Composite actions, action masks, and pictures among other observations."""

import runpy

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given, settings
from hypothesis import strategies as st

import steersman
from steersman import Agent, UsageError, extend
from steersman.envs.actions import ActionMap
from steersman.envs.pictures import Layout
from steersman.envs.spaces import to_frame

pytestmark = pytest.mark.heavy

REPLAY = {"hidden_sizes": [32], "warmup_steps": 50, "replay_capacity": 2000, "batch_size": 32, "learning_rate": 0.01}
QUICK = {
    **{name: {**REPLAY, "update_every": 1, "target_period": 20} for name in ("dqn", "c51", "qr-dqn", "iqn", "rainbow")},
    **dict.fromkeys(("sac", "td3"), REPLAY),
    "ppo": {"hidden_sizes": [32], "rollout_steps": 64, "batch_size": 32, "learning_rate": 0.01},
    **{name: {"hidden_sizes": [8]} for name in ("a2c", "actor-critic")},
    "reinforce": {"hidden_sizes": [8], "rollout_steps": 8},
}
MIXED = Dict(b=Box(-1, 3, (2,)), a=Tuple([Discrete(3, start=-1), MultiBinary(2)]))
WHOLE = Box(-2, 2, (2,), np.int64)

leaf_spaces = st.one_of(
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.sampled_from([MultiDiscrete([2, 4], start=[1, -1]), MultiDiscrete([[2], [3]]), Box(0, 1, (2,), bool)]),
    st.sampled_from([WHOLE, Box(0, 255, (1,), np.uint8), Box(-3, 5, (2, 1)), Box(0, 1, (), np.float64)]),
)
action_spaces = st.recursive(
    leaf_spaces,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1).map(Dict)
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(action_spaces, st.sampled_from([("discrete",), ("continuous",), ("discrete", "continuous", "factored")]))
def test_each_action_has_a_row_that_gives_it_back(space, handles):
    space.seed(0)
    action, form = space.sample(), ActionMap(space, handles)
    (back,) = form.each(form.rows(action))
    assert space.contains(back if not isinstance(back, np.generic) or isinstance(space, Discrete) else np.asarray(back))
    assert np.allclose(flatten(space, back), flatten(space, action), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
@pytest.mark.parametrize("start", [0, 1])
def test_a_discrete_action_has_the_type_of_its_space(start, dtype):
    actions = ActionMap(Discrete(3, start=start, dtype=dtype))(np.arange(3, dtype=np.int32))
    assert actions.dtype == dtype and actions.tolist() == [start, start + 1, start + 2]


def test_each_integer_has_an_equal_share_of_a_continuous_action():
    rows = np.linspace(-0.999, 0.999, 500, dtype=np.float32)[:, None]
    assert np.bincount(ActionMap(Box(0, 4, (1,), np.int32), ["continuous"])(rows)[:, 0]).tolist() == [100] * 5


class Guessing(gymnasium.Env):
    """One of two actions is right, and the observation tells which."""

    metadata = {"replayable": True}
    observation_space = Discrete(2)

    def __init__(self, space):
        self.action_space = space
        space.seed(3)
        self.right = [flatten(space, space.sample()) for _ in range(2)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), 3
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = np.abs(flatten(self.action_space, action) - self.right[self.cue]).sum()
        self.cue, self.left = self.np_random.integers(2), self.left - 1
        return self.cue, -miss, not self.left, False, {}


def exported(agent, tmp_path):
    steersman.export.write_policy(agent, tmp_path / "policy.py")
    return runpy.run_path(tmp_path / "policy.py")["Policy"]()


def same(one, other):
    return jax.tree.all(jax.tree.map(lambda a, b: np.array_equal(a, b), one, other))


@pytest.mark.parametrize(
    ("name", "space", "least"),
    [
        ("ppo", MultiDiscrete([3, 5]), 0),
        ("ppo", MIXED, -1.5),
        ("ppo", WHOLE, 0),
        ("dqn", MultiBinary(3), 0),
        ("dqn", Tuple([Discrete(2), Discrete(3, start=4)]), 0),
        ("sac", MultiDiscrete([2, 3]), 0),
        ("sac", Dict(x=Box(-1, 1, (1,)), y=Box(0, 2, (1,))), -1),
        ("td3", Box(-2, 2, (1,), np.int32), 0),
    ],
    ids=str,
)
def test_composite_actions_are_learnt_saved_and_exported(name, space, least, tmp_path):
    agent = Agent(name, Guessing(space), gamma=0.1, **QUICK[name]).learn(1000)
    agent.save(tmp_path / "agent")
    resumed = steersman.load(tmp_path / "agent", env=Guessing(space)).learn(500)
    assert same(resumed.get_weights(), agent.learn(500).get_weights())
    assert agent.evaluate(10)["return"] >= least
    for cue in (0, 1):
        ours, theirs = (policy.predict(cue, deterministic=True)[0] for policy in (agent, exported(agent, tmp_path)))
        assert space.contains(theirs) and np.allclose(flatten(space, ours), flatten(space, theirs), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "space"), [("dqn", MIXED), ("dqn", MultiBinary(13)), ("td3", MultiBinary(2)), ("sac", MIXED)]
)
def test_actions_that_an_algorithm_cannot_take_are_refused(name, space):
    with pytest.raises(UsageError, match=r"Use one of: .*ppo"):
        Agent(name, Guessing(space))


class Doors(gymnasium.Env):
    """In the first room, door 2 would pay 10, and in the second it is locked. Nothing shows which others are."""

    metadata = {"replayable": True}
    observation_space, action_space = Box(0, 1, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 2
        return np.float32([0]), self.lock()

    def lock(self):
        self.open = np.array([True, self.np_random.random() < 0.5, self.left == 2, self.np_random.random() < 0.5])
        self.open &= self.left > 0
        return {"action_mask": self.open.astype(np.int8)}

    def step(self, action):
        assert self.open[action]
        self.left -= 1
        return np.float32([0]), [0, 1, 10, 0][action], not self.left, False, self.lock()


class DoorsByMethod(Doors):
    def lock(self):
        super().lock()
        return {}

    def action_masks(self):
        return self.open.tolist()


class DoorsTask(extend.Task):
    horizon, observation_space, action_space = 4, Box(0, 1, (1,)), Discrete(4)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 4), jnp.zeros(1)

    def step(self, key, state, action):
        return self.reset(key)[0], extend.Outcome(jnp.zeros(1), 1.0 * (action == state), False)

    def action_masks(self, state):
        return jnp.arange(4) == state


@pytest.mark.parametrize("name", sorted(QUICK.keys() - {"td3"}))
def test_no_agent_takes_a_forbidden_action(name):
    agent = Agent(name, Doors(), **QUICK[name]).learn(200)
    agent.evaluate(10)
    masks = np.tile([False, True, False, True], (50, 1))
    for deterministic in (False, True):
        assert set(agent.predict(np.zeros((50, 1)), deterministic=deterministic, action_masks=masks)[0]) <= {1, 3}
    chances = agent.action_probabilities(np.zeros(1), action_masks=masks[0])
    assert chances[[0, 2]].sum() == 0 and chances.sum() == pytest.approx(1)


@pytest.mark.parametrize("loop", ["compiled", "host"])
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_nor_in_a_task(name, loop):
    agent = Agent(name, DoorsTask(), loop=loop, **QUICK[name]).learn(100)
    assert set(agent.episodes["return"]) == set(agent.evaluate()["returns"]) == {4}


@pytest.mark.parametrize("env", [Doors, DoorsByMethod])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_nor_in_a_vector(mode, env):
    class Short(env):
        def reset(self, **arguments):
            observation, _ = super().reset(**arguments)
            self.left += self.np_random.integers(2)
            return observation, self.lock()

    vector = VectorWrapper(SyncVectorEnv([Short] * 3, autoreset_mode=mode))
    assert Agent("dqn", vector, **QUICK["dqn"]).learn(150).evaluate(4)["episodes"] == 4


def test_nor_an_own_agent_that_overlooks_the_mask():
    class Stubborn(steersman.agents.DQN):
        def exploit(self, state, obs):
            return jnp.int32(2)

        def act(self, state, key, obs, carry, clock):
            return extend.Choice(jnp.int32(2))

    assert Agent(Stubborn, DoorsByMethod(), **QUICK["dqn"]).learn(100).evaluate(5)["return"] == 10


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_target_counts_only_on_what_is_allowed(name):
    """Door 2 leads to a room worth ½. Were it open there too, its value of 10 + 0.9 · ½ would be near 100."""
    agent = Agent(name, Doors(), gamma=0.9, **QUICK[name], **({"tau": 0.1} if name == "sac" else {})).learn(1500)
    assert agent.q_value(np.zeros(1))[2] == pytest.approx(10.6, abs=1.2)


def test_masks_are_saved_and_exported(tmp_path):
    agent = Agent("dqn", Doors(), **QUICK["dqn"]).learn(201)
    agent.save(tmp_path / "agent")
    assert same(steersman.load(tmp_path / "agent", env=Doors()).learn(50).get_weights(), agent.learn(50).get_weights())
    policy = exported(agent, tmp_path)
    assert policy.predict(np.zeros((2, 1)), action_masks=[[1, 1, 1, 1], [0, 0, 0, 1]])[0].tolist() == [2, 3]
    with pytest.raises(ValueError, match="action_masks"):
        policy.predict(np.zeros(1))
    with pytest.warns(UserWarning, match="learnt with action masks"):
        agent.predict(np.zeros(1))


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_each_choice_of_several_has_its_mask_in_a_loop_of_your_own(name):
    agent = Agent(name, observation_space=Discrete(2), action_space=MultiDiscrete([2, 3]), **QUICK[name])
    for _ in range(70):
        assert agent.act(0, action_masks=([0, 1], [1, 0, 1])).tolist() in ([1, 0], [1, 2])
        agent.observe(1.0, 0, False, False, action_masks=([0, 1], [1, 0, 1]))


def test_the_targets_of_an_own_loop_get_their_masks_or_the_step_is_refused():
    agent, env = Agent("dqn", DoorsByMethod(), **QUICK["dqn"]), DoorsByMethod()
    seen, _ = env.reset(seed=0)
    for _ in range(300):
        seen, reward, over, *_ = env.step(agent.act(seen, env.action_masks()))
        if not over:
            with pytest.raises(UsageError, match="next_observation too"):
                agent.observe(reward, seen, over, False)
        agent.observe(reward, seen, over, False, action_masks=env.action_masks())
        if over:
            env.reset()
    assert agent.steps == 300 and agent.q_value(seen)[2] < 12  # the prize of 10 cannot be had twice


def test_a_mask_for_a_dict_goes_by_its_keys():
    space = Dict(move=Discrete(3), fire=Discrete(2))  # which Gymnasium keeps in this order, and a saved agent sorted
    agent, mask = Agent("a2c", observation_space=Discrete(2), action_space=space), {"move": [0, 0, 1], "fire": [1, 0]}
    assert agent.act(0, mask) == {"move": 2, "fire": 0}
    batch = agent.predict([0, 1], action_masks={"move": np.eye(3)[:2], "fire": np.eye(2)})[0]
    assert batch["move"].tolist() == batch["fire"].tolist() == [0, 1]
    for wrong, words in (([0, 0, 1, 1, 0], "could be in that order or sorted"), ({"mvoe": [0, 0, 1]}, "keys")):
        with pytest.raises(UsageError, match=words):
            agent.act(0, wrong)


def test_an_heir_exports_with_the_masks_that_were_learnt_with(tmp_path):
    heir = Agent("dqn", Doors(), **QUICK["dqn"]).warm_start(Agent("dqn", Doors(), **QUICK["dqn"]).learn(4))
    assert exported(heir, tmp_path).predict(np.zeros(1), action_masks=[0, 0, 0, 1])[0] == 3


@pytest.mark.parametrize(
    ("mask", "words"), [([1, 1], "4 booleans"), ([0, 2, 1, 3], "4 booleans"), ([0] * 4, "no action")]
)
def test_a_bad_mask_is_refused_before_a_step(mask, words):
    env = DoorsByMethod()
    env.action_masks = lambda: mask
    with pytest.raises(UsageError, match=words):
        Agent("dqn", env).learn(1)
    assert env.left == 2


CAMERA = Dict(gauge=Box(-1e3, 1e3, (1,)), camera=Box(0, 255, (3, 8, 9), np.uint8), a=Discrete(2))
BOARD = Box(0, 1, (6, 6, 2), bool)


class Looking(gymnasium.Env):
    """Pays for telling whether a dot lies in the upper half, or the opposite where a gauge reads below 0."""

    metadata, action_space = {"replayable": True}, Discrete(2)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (row, column), sign = self.np_random.integers(6, size=2), self.np_random.choice([-1, 1])
        if self.observation_space == BOARD:
            self.right, self.seen = row < 3, np.zeros(BOARD.shape, bool)
            self.seen[row, column, 1] = True
        else:
            self.right = (row < 3) == (sign > 0)
            self.seen = {"gauge": np.float32([700 * sign]), "camera": np.zeros((3, 8, 9), np.uint8), "a": 0}
            self.seen["camera"][:, row] = 255
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}


@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("space", [CAMERA, BOARD], ids=["camera", "board"])
def test_pictures_get_convolutions_and_are_learnt_saved_and_exported(space, name, tmp_path):
    env = Looking(space)
    rate, steps = (2e-3, 900) if name == "dqn" else (5e-4, 6000)
    agent = Agent(name, env, frame_stack=2, **{**QUICK[name], "learning_rate": rate}).learn(steps)
    kernels = {array.shape for array in agent.get_weights().values() if array.ndim == 4}
    assert kernels == {(3, 3, 4 if space is BOARD else 6, 16)}
    assert agent.evaluate(40)["return"] > 0.9
    agent.save(tmp_path / "agent")
    loaded, policy = steersman.load(tmp_path / "agent"), exported(agent, tmp_path)
    for seed in range(10):
        seen, _ = env.reset(seed=seed)
        assert len({int(each.predict(seen, deterministic=True)[0]) for each in (agent, loaded, policy)}) == 1


def test_replay_keeps_a_pixel_in_one_byte_and_all_else_exactly():
    CAMERA.seed(0)
    layout, frames = Layout.of(CAMERA), np.array([to_frame(CAMERA, CAMERA.sample()) for _ in range(3)])
    packed = layout.packed(jnp.array(frames))
    assert packed.nbytes == 3 * (3 * 8 * 9 + 4 * 3) and np.array_equal(layout.unpacked(packed), frames)
