"""Subclasses, optimisers, weights, and the options that users of other libraries reach for."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete

import steersman
from steersman import Agent, UsageError, agents, extend
from steersman.agents.registry import AGENTS, CLASSES
from steersman.options import settings_of
from steersman.presets import all_presets
from steersman.run.settings import resolve, settings_of_preset

pytestmark = pytest.mark.heavy

DQN = {"preset": "default", "hidden_sizes": [8], "warmup_steps": 20, "replay_capacity": 500}
PPO = {"preset": "default", "hidden_sizes": [8], "rollout_steps": 64, "batch_size": 16}
KERNEL = "online.MLP_0.Dense_0.kernel"


def online(agent):
    return np.concatenate([array.ravel() for name, array in agent.get_weights().items() if name.startswith("online.")])


def dqn(**options):
    return Agent("dqn", "CartPole-v1", **{**DQN, **options})


@pytest.mark.parametrize("name", CLASSES)
def test_a_subclass_has_the_options_and_the_preset_of_its_parent(name):
    extend.register_agent("child", type("Child", (getattr(agents, name),), {"__module__": __name__}))
    for preset in all_presets():
        ours, theirs = (resolve(agent, settings_of_preset(agent, preset), {}) for agent in ("child", CLASSES[name]))
        assert settings_of(ours) == settings_of(theirs)


def test_every_built_in_agent_has_a_class():
    assert set(CLASSES.values()) == {
        name for name, entry in AGENTS.items() if str(entry.source).startswith("steersman.")
    }


def test_a_new_default_keeps_the_option_and_wins_over_an_inherited_preset():
    class Keen(agents.DQN):
        double = True
        epsilon: float = 0.5

    agent = Agent(Keen, "CartPole-v1")
    assert (agent.options["double"], agent.options["epsilon"], agent.summary()["preset"]) == (True, 0.5, "cartpole")
    assert Agent(Keen, "CartPole-v1", epsilon=0.1).options["epsilon"] == 0.1
    with pytest.raises(UsageError, match="epsilon cannot be 2"):
        Agent(Keen, "CartPole-v1", epsilon=2)


@pytest.mark.parametrize(
    ("ours", "optax_own"),
    [
        ({"learning_rate": 0.01, "weight_decay": 0.5}, optax.adamw(0.01, weight_decay=0.5)),
        ({"learning_rate": optax.linear_schedule(0.01, 0, 10)}, optax.adam(optax.linear_schedule(0.01, 0, 10))),
    ],
)
def test_decay_and_schedules_are_those_of_optax(ours, optax_own):
    np.testing.assert_allclose(online(dqn(**ours).learn(80)), online(dqn(optimizer=optax_own).learn(80)), atol=2e-5)


def test_an_optimiser_sees_the_layers():
    only_biases = optax.selective_transform(
        optax.sgd(0.1), freeze_mask=jax.tree.map(lambda x: x.ndim > 1, dqn().run.progress.policy.state.online.params)
    )
    before, after = dqn().get_weights(), dqn(optimizer=only_biases).learn(40).get_weights()
    moved = {name for name in before if name.startswith("online.") and not np.array_equal(before[name], after[name])}
    assert moved and all(name.endswith("bias") for name in moved)


@pytest.mark.parametrize(
    "own",
    [
        {"optimizer": optax.chain(optax.add_noise(0.01, 0.5, jax.random.key(0)), optax.lamb(0.01))},
        {"optimizer": optax.chain(optax.sgd(0.01), optax.contrib.reduce_on_plateau(accumulation_size=100))},
        {"learning_rate": optax.cosine_decay_schedule(0.01, 30)},
    ],
)
def test_an_agent_with_its_own_optimiser_resumes_with_it_and_plays_without(own, tmp_path):
    agent = dqn(**own).learn(50, out=tmp_path, eval_episodes=0)
    bare = steersman.load(tmp_path)
    assert bare.evaluate(3) == agent.evaluate(3)
    for lossy in (lambda: bare.learn(1), lambda: bare.save(tmp_path / "again")):
        with pytest.raises(UsageError, match="only play"):
            lossy()
    assert np.array_equal(online(steersman.load(tmp_path, **own).learn(30)), online(agent.learn(30)))


def test_the_learning_rate_of_an_own_schedule_is_told():
    schedule, seen = optax.linear_schedule(0.01, 0, 10), []
    for own in ({"learning_rate": schedule}, {"optimizer": optax.inject_hyperparams(optax.sgd)(0.005)}):
        dqn(**own).learn(40, callback=lambda _, metrics: seen.append(metrics["learning_rate"]), callback_every=40)
    assert seen == pytest.approx([0.005, 0.005])  # five updates


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("dqn", {"optimizer": optax.adam}, "optimizer cannot be"),
        ("dqn", {"optimizer": "optax:adam"}, "one that is made"),
        ("dqn", {"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "no effect"),
        ("dqn", {"learning_rate": lambda step: 0.1 if step < 5 else 0.01}, "count of steps"),
        ("ppo", {"initial_spread": 0.5}, "no effect"),
        ("sac", {"target_entropy": -2}, "no effect"),
        ("json:dumps", {}, "must be a steersman.extend.Algorithm"),
    ],
)
def test_mistakes_are_named(name, options, words):
    with pytest.raises(UsageError, match=words):
        Agent(name, "CartPole-v1", **options)


@pytest.mark.parametrize("loop", ["compiled", "host"])
def test_weights_that_are_set_act_from_the_next_step(loop):
    teacher, pupil = (
        dqn(loop=loop).learn(80),
        dqn(loop=loop, seed=1, learning_rate=0, anneal_steps=1, epsilon=0).learn(25),
    )
    pupil.set_weights(teacher.get_weights())
    observations = np.random.default_rng(0).normal(size=(20, 4))
    assert np.array_equal(pupil.q_value(observations), teacher.q_value(observations))
    for wanted in (0, 1, 0):
        pupil.set_weights({"online.Dense_0.bias": 1e3 * np.eye(2)[wanted]})
        assert pupil.learn(1).run.progress.store.ring.action[pupil.steps - 1] == wanted


@pytest.mark.parametrize("weights", [{"kernel": 1}, {KERNEL: np.zeros(3)}, {KERNEL: np.full((4, 8), np.nan)}, [1]])
def test_bad_weights_change_nothing(weights):
    agent = dqn()
    assert KERNEL in agent.get_weights()
    with pytest.raises(UsageError, match="weight"):
        agent.set_weights({"online.Dense_0.bias": [1, 1], **weights} if isinstance(weights, dict) else weights)
    assert np.array_equal(online(agent), online(dqn()))


def test_a_soft_target_moves_by_tau_at_each_update():
    agent = dqn(tau=0.25).learn(40)
    before, after = agent.get_weights(), agent.learn(4).get_weights()
    target = KERNEL.replace("online", "target")
    np.testing.assert_allclose(after[target], 0.25 * before[KERNEL] + 0.75 * before[target], atol=1e-7)
    assert not np.array_equal(before[KERNEL], before[target])


def test_target_kl_ends_an_update():
    def steps(**options):
        agent = Agent("ppo", "CartPole-v1", **PPO, learning_rate=0.01, **options).learn(64)
        return int(agent.run.progress.policy.state.actor.moments.count)

    assert (steps(), steps(target_kl=100), steps(target_kl=1e-6)) == (40, 40, 2)


def test_the_first_spread_is_that_of_the_actions():
    agent = Agent("ppo", "Pendulum-v1", **PPO, initial_spread=0.1)
    assert agent.predict(np.zeros((4000, 3)))[0].std() == pytest.approx(0.2, rel=0.05)  # its half range is 2


@pytest.mark.parametrize("normalize", [False, True])
def test_standardised_advantages_make_the_gain_zero_on_average(normalize):
    seen = []
    agent = Agent("ppo", "CartPole-v1", **PPO, learning_rate=0, normalize_advantage=normalize)
    agent.learn(64, callback=lambda _, metrics: seen.append(metrics["actor_loss"]), callback_every=64)
    assert (abs(seen[0]) < 1e-5) == normalize


def test_discrete_sac_finds_the_soft_values():
    class Arms(extend.Task):
        horizon, observation_space, action_space = 10, Box(0, 1, (1,)), Discrete(2)

        def reset(self, key):
            return None, jnp.zeros(1)

        def step(self, key, state, action):
            return None, extend.Outcome(jnp.zeros(1), 1.0 * action, False)

    options = {"hidden_sizes": [16], "batch_size": 32, "warmup_steps": 50, "learning_rate": 3e-3, "tau": 0.1}
    agent = Agent("sac", Arms(), gamma=0.5, scale_rewards=False, entropy_share=0.8, initial_temperature=1, **options)
    chance = agent.learn(3000).action_probabilities(np.zeros(1))[1]
    assert chance == pytest.approx(0.757, abs=0.02)  # whose entropy is 0.8 ln 2
    alpha = 1 / np.log(0.757 / 0.243)
    value = alpha * np.log(1 + np.exp(1 / alpha)) / (1 - 0.5)
    assert agent.q_value(np.zeros(1)) == pytest.approx([0.5 * value, 1 + 0.5 * value], abs=0.1)


def test_a_soft_target_moves_at_every_step_however_it_is_asked_for(tmp_path):
    class Soft(agents.DQN):
        tau = 0.01

    class Slow(Soft):
        target_period = 7

    dqn().save(tmp_path / "hard")
    made = [Agent(Soft, "CartPole-v1"), steersman.load(tmp_path / "hard", tau=0.01), Agent(Slow, "CartPole-v1")]
    assert [agent.options["target_period"] for agent in made] == [1, 1, 7]


def test_an_own_optimiser_is_handed_on_and_not_swapped(tmp_path):
    trained = dqn(optimizer=optax.MultiSteps(optax.adam(1e-3), 2)).learn(40)
    trained.save(tmp_path / "agent")
    for source in (trained, tmp_path / "agent"):
        heir = dqn(optimizer=optax.MultiSteps(optax.adam(1e-3), 2)).warm_start(source)
        assert np.array_equal(online(heir), online(trained))
        with pytest.raises(UsageError, match="another optimiser"):
            dqn(optimizer=optax.sgd(0.1)).warm_start(source)
    with pytest.raises(UsageError, match="another optimiser"):
        steersman.load(tmp_path / "agent", optimizer=optax.sgd(0.1))


def test_a_part_that_a_subclass_declares_again_is_no_longer_sealed():
    assert Agent("ae-dyna", "awake", hidden_sizes=[8], learning_rate=0.5).options["learning_rate"] == 0.5
