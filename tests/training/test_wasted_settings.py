"""Steps, options and names that would come to nothing."""

import copy
import json
import pickle
import warnings
from unittest import mock

import flax.linen as nn
import jax.numpy as jnp
import pytest
from toys import Aim, Delayed, small

import steersman
from steersman import UsageError, extend

pytestmark = pytest.mark.heavy

ANNEALED = {"anneal_learning_rate": True, "anneal_steps": 20}


def test_a_run_past_the_end_of_annealing_is_refused_before_its_first_step(tmp_path):
    agent = small(Aim(), **ANNEALED)
    with pytest.raises(UsageError, match=r"the last 30 of 50 steps would change nothing.*anneal_steps to 50"):
        agent.learn(50, out=tmp_path / "run")
    assert (agent.steps, list(tmp_path.iterdir())) == (0, [])


def test_a_trained_agents_place_in_the_schedule_counts():
    with pytest.raises(UsageError, match="the last 5 of 25 steps"):
        small(Aim(), **ANNEALED).warm_start(small(Aim()).learn(15)).learn(10)


def test_a_run_under_way_is_told_at_once_and_the_remedy_works(tmp_path):
    agent = small(Aim(), **ANNEALED).learn(10)
    with warnings.catch_warnings(action="error", category=UserWarning):
        with pytest.raises(UserWarning, match="at step 20, so later steps change nothing"):
            agent.learn(40)
        assert agent.steps == 10
        agent.save(tmp_path / "agent")
        for remedy in ({"anneal_steps": 50}, {"annealed_share": 0.1}):
            assert steersman.load(tmp_path / "agent", Aim(), **remedy).learn(40).steps == 50


@pytest.mark.parametrize("schedule", [ANNEALED, {"_anneal_updates": 20}])
def test_a_loop_of_your_own_is_told_once_when_its_steps_stop_counting(schedule):
    agent, told = small(**schedule), []
    for _ in range(25):
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            agent.act([0.0])
            agent.observe(1.0, [0.0], True, False)
        told += [agent.steps for each in caught if "change nothing" in str(each.message)]
    assert told == [21]


class Bare(extend.Algorithm):
    """Has neither a network nor an optimiser."""

    needs: extend.Replay = extend.Replay(replay_capacity=16)

    def init(self, key, obs):
        return jnp.zeros(2)

    def exploit(self, state, obs):
        return state.argmax()

    def act(self, state, key, obs, carry, clock):
        return extend.Choice(self.exploit(state, obs))

    def update(self, state, key, batch, clock):
        return state, extend.Report(jnp.float32(0))


class Picky(Bare):
    """Reads two of the options by itself."""

    def init(self, key, obs):
        return jnp.zeros(self.torso.hidden_sizes[0])

    def update(self, state, key, batch, clock):
        return state + self.optimizer.learning_rate, extend.Report(jnp.float32(0))


@pytest.mark.parametrize(
    ("algorithm", "option"),
    [
        (Bare, {"hidden_sizes": [8]}),
        (Bare, {"network": nn.Dense(3)}),
        (Bare, {"mixture": "soft"}),
        (Bare, {"learning_rate": 0.1}),
        (Picky, {"activation": "tanh"}),
        (Picky, {"anneal_learning_rate": True}),
    ],
)
def test_an_option_that_an_agents_code_never_reads_is_refused(algorithm, option):
    extend.register_agent("mine", algorithm)
    with pytest.raises(UsageError, match=f"{next(iter(option))} has no effect on mine"):
        steersman.Agent("mine", Delayed(), **option)


def test_options_that_it_reads_or_that_stay_as_they_were_are_taken(tmp_path):
    extend.register_agent("mine", Picky)
    agent = steersman.Agent("mine", Delayed(), hidden_sizes=[2], learning_rate=0.5)
    assert steersman.Agent("mine", Delayed(), **agent.options).options == agent.options
    agent.save(tmp_path / "agent")
    with pytest.raises(UsageError, match="max_grad_norm has no effect on mine"):
        steersman.load(tmp_path / "agent", max_grad_norm=1.0)


def test_a_saved_agent_loads_with_the_network_that_it_never_read(tmp_path):
    extend.register_agent("mine", Bare)
    with mock.patch("steersman.run.run.check_options_are_read"):  # as version 0.1 took it
        steersman.Agent("mine", Delayed(), network=nn.Dense(3)).save(tmp_path / "agent")
    assert steersman.load(tmp_path / "agent", network=nn.Dense(3)).steps == 0


@pytest.mark.parametrize(
    "change",
    [
        "agent.options['gamma'] = 0.5",
        "agent.options.update(gamma=0.5)",
        "del agent.options['gamma']",
        "agent.options |= {'gamma': 0.5}",
        "agent.gamma = 0.5",
    ],
)
def test_the_options_of_an_agent_cannot_be_changed_in_place(change):
    with pytest.raises(UsageError, match=r"would change nothing.*steersman\.load"):
        exec(change, {"agent": small()})


def test_copies_of_the_options_are_plain_dicts():
    options = small().options
    for copied in (options.copy(), options | {}, copy.deepcopy(options), pickle.loads(pickle.dumps(options))):
        copied["gamma"] = 0.5
    assert json.loads(json.dumps(options))["gamma"] == 0.99


def test_a_preset_is_refused_in_whole_sentences_for_an_agent_that_none_covers():
    extend.register_agent("mine", Bare)
    with pytest.raises(UsageError, match=r"no settings for mine\. Leave it out, and set options instead\.$"):
        steersman.Agent("mine", Delayed(), preset="cartpole")


@pytest.mark.parametrize(
    ("name", "theirs", "advice"),
    [
        ("ppo", "n_steps", "'rollout_steps'"),
        ("a2c", "n_steps", "'rollout_steps'"),
        ("dqn", "n_steps", "'n_step'"),
        ("ppo", "n_epochs", "'epochs'"),
        ("ppo", "ent_coef", "'entropy_weight'"),
        ("sac", "ent_coef", "'initial_temperature'"),
        ("sac", "buffer_size", "'replay_capacity'"),
        ("dqn", "learning_starts", "'warmup_steps'"),
        ("dqn", "train_freq", "'update_every'"),
        ("td3", "gradient_steps", "'updates_per_step'"),
        ("dqn", "target_update_interval", "'target_period'"),
        ("dqn", "exploration_final_eps", "'epsilon'"),
        ("ppo", "policy_kwargs", "'hidden_sizes'"),
        ("ppo", "verbose", "progress_bar"),
        ("ppo", "buffer_size", "no counterpart in ppo"),
        ("a2c", "use_rms_prop", "no counterpart in a2c"),
        ("ppo", "clip_range_vf", "no counterpart in ppo"),
    ],
)
def test_the_names_of_stable_baselines3_point_to_ours(name, theirs, advice):
    with pytest.raises(UsageError, match=f"'{theirs}'.*Stable-Baselines3.*{advice}"):
        steersman.Agent(name, "CartPole-v1", **{theirs: 1})
