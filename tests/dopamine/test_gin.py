"""From gin files to settings."""

import json
import math
import warnings
from pathlib import Path

import pytest
from gin_samples import LABS, SAMPLES, path_of
from hypothesis import given
from hypothesis import strategies as st

from steersman import UsageError
from steersman.cli.dopamine import dopamine
from steersman.dopamine.catalog import CATALOG
from steersman.dopamine.catalog.entries import REQUIRED
from steersman.dopamine.gin_files import read_binding
from steersman.dopamine.translation.agents import KINDS
from steersman.options import checked

pytestmark = pytest.mark.filterwarnings("ignore:.*(has no effect|has retired)")
PONG = "create_atari_environment.game_name = 'Pong'"
CARTPOLE = """
Runner.create_environment_fn = @create_gym_environment
create_gym_environment.environment_name = 'CartPole'
create_agent.agent_name = 'jax_dqn'
JaxDQNAgent.network = @ClassicControlDQNNetwork
JaxDQNAgent.stack_size = 1
"""
PENDULUM = "create_gym_environment.environment_name = 'Pendulum'\ncreate_continuous_agent.agent_name = 'sac'"


def notices(resolve, *given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        resolve(*given)
    return [str(notice.message) for notice in caught]


@pytest.mark.filterwarnings("ignore:.*cheetah run stands in")
@pytest.mark.parametrize("sample", SAMPLES | LABS)
def test_a_sample_file_resolves_to_the_published_settings(sample, data, resolve):
    settings, expected = resolve(path_of(sample, data)), (SAMPLES | LABS)[sample]
    assert {name: settings.get(name) for name in expected} == expected


def test_the_table_has_every_sample(data):
    assert set(data("dopamine/gin").rglob("*.gin")) == {path_of(sample, data) for sample in SAMPLES | LABS}


@pytest.mark.parametrize(
    ("sample", "reported"),
    [
        ("jax/rainbow", ["Runner.evaluation_steps"]),
        ("tf/dqn_cartpole", ["DQNAgent.tf_device"]),
        ("jax/ppo_atari", []),
        ("jax/ppo", ["HalfCheetah-v2, so HalfCheetah-v5 stands in", "use_legacy_gym"]),
        ("jax/dqn_lunarlander", ["LunarLander-v2, so LunarLander-v3 stands in", "Runner.evaluation_steps"]),
        ("jax/rainbow_mountaincar", [*["OutOfGraphPrioritized"] * 2, *["OutOfGraphReplay"] * 2, "use_new_replay"]),
    ],
)
def test_just_the_bindings_without_effect_are_reported_with_their_lines(sample, reported, data, resolve):
    path = path_of(sample, data)
    for notice, expected in zip(notices(resolve, path), reported, strict=True):
        line = path.read_text().splitlines()[int(notice.removeprefix(f"{path}:").partition(":")[0]) - 1]
        assert expected in notice
        assert expected in line or "version" in line


def test_the_settings_of_an_agent_that_was_not_chosen_are_reported(resolve):
    given = [PONG, "create_agent.agent_name = 'jax_rainbow'", "JaxFullRainbowAgent.noisy = False", "lr = 1"]
    assert notices(resolve, *given) == [
        "the binding 'JaxFullRainbowAgent.noisy = False': JaxFullRainbowAgent.noisy has no effect: "
        "this experiment does not read it.",
        "the binding 'lr = 1': lr has no effect: it defines a macro that nothing uses.",
    ]


@pytest.mark.parametrize(
    ("agent", "gamma", "horizon"),
    [
        *[(name, 0.5, 1) for name in ("jax_dqn", "full_rainbow")],
        *[(name, 0.99, 1) for name in ("jax_rainbow", "jax_quantile", "jax_implicit_quantile")],
        *[(name, 0.99, 7) for name in ("rainbow", "implicit_quantile")],
        ("dqn_tuned", 0.25, 1),
    ],
)
def test_a_parent_reaches_only_the_children_that_pass_nothing_on(agent, gamma, horizon, resolve):
    settings = resolve(
        PONG, "JaxDQNAgent.gamma = .5\nDQNAgent.gamma = .25\nRainbowAgent.update_horizon = 7", agent=agent
    )
    assert (settings["gamma"], settings["n_step"]) == (gamma, horizon)


@pytest.mark.parametrize(
    ("agent", "bindings", "expected"),
    [
        ("dqn", "", {"_rule": "centered-rmsprop", "learning_rate": 2.5e-4, "_decay": 0.95, "_first_square": 1}),
        ("rainbow", "", {"prioritized": True, "n_step": 1, "learning_rate": 2.5e-4, "adam_epsilon": 3.125e-4}),
        ("jax_quantile", "", {"warmup_steps": 50_000, "target_period": 10_000, "epsilon": 0.1, "epsilon_eval": 0.05}),
        ("jax_implicit_quantile", "", {"online_samples": 32, "prioritized": False, "seed": 0}),
        ("jax_implicit_quantile", "replay_scheme='prioritized'", {"prioritized": True, "_priority_is_cost": True}),
        ("jax_implicit_quantile", "quantile_embedding_dim=8; double_dqn=True", {"cosines": 8, "double": True}),
        ("jax_rainbow", "vmin=0; seed=3", {"v_min": 0, "v_max": 10, "seed": 3}),
        ("jax_rainbow", "PrioritizedSamplingDistribution.priority_exponent=.5", {"priority_alpha": 0.25}),
        ("jax_rainbow", "OutOfGraphPrioritizedReplayBuffer.replay_capacity=1e3", {"replay_capacity": 1000}),
        ("full_rainbow", "distributional=False; noisy=False", {"name": "dqn", "loss": "huber", "epsilon": 0.01}),
        ("full_rainbow", "distributional=False; mse_loss=True", {"loss": "squared", "dueling": True}),
        ("full_rainbow", "num_updates_per_train_step=8; dueling=False", {"updates_per_step": 8, "dueling": False}),
        ("jax_dqn", "loss_type='huber'; preprocess_fn=@preprocess_atari_inputs", {"loss": "huber"}),
        ("jax_dqn", "network=@ImpalaDQNNetwork; ImpalaDQNNetwork.nn_scale=2", {"network": "impala", "_width": 2}),
        ("jax_dqn", "optimizer='sgd'", {"_rule": "sgd", "_momentum": 0, "learning_rate": 6.25e-5}),
        ("jax_dqn", "optimizer='rmsprop'; create_optimizer.beta2=.9", {"_rule": "rmsprop", "_decay": 0.9}),
        ("jax_dqn", "create_optimizer.beta1=.5", {"_momentum": 0.5}),
        ("dqn", "optimizer=@tf.train.AdamOptimizer()", {"learning_rate": 1e-3, "adam_epsilon": 1e-8}),
        (
            "dqn",
            "optimizer=@RMSPropOptimizer(); RMSPropOptimizer.learning_rate=1; RMSPropOptimizer.momentum=.5",
            {"_rule": "rmsprop", "_momentum": 0.5, "_decay": 0.9, "adam_epsilon": 1e-10},
        ),
    ],
)
def test_defaults_and_bindings_that_no_sample_has(agent, bindings, expected, resolve):
    lines = [
        line if line[0].isupper() or "create" in line else f"{KINDS[agent].configurable}.{line}"
        for line in bindings.split("; ")
        if line
    ]
    settings = resolve(PONG, *lines, agent=agent)
    assert {name: settings.get(name) for name in expected} == expected


def test_sac_keeps_the_entropy_that_is_asked_for_in_the_environments_units(resolve):
    settings = resolve(PENDULUM, "SACAgent.target_entropy = -3", "SACAgent.target_update_type = 'hard'")
    assert settings["target_entropy"] == pytest.approx(-3 - math.log(2))  # torques span ±2
    assert (settings["_copy_period"], settings["environment.name"]) == (1000, "Pendulum-v1")


def test_a_fourier_network_takes_the_bounds_of_its_task_or_else_of_the_environment(resolve):
    legacy = ["DQNAgent.network = @CartpoleFourierDQNNetwork", "FourierDQNNetwork.fourier_basis_order = 2"]
    settings = resolve(CARTPOLE, *legacy, "DQNAgent.stack_size = 1", agent="dqn")
    assert (settings["fourier_order"], settings["observation_high"][:2]) == (2, (2.4, 5))
    lunar = ["create_gym_environment.environment_name = 'LunarLander'", "JaxDQNAgent.network = @JaxFourierDQNNetwork"]
    settings = resolve(CARTPOLE, *lunar)
    assert (settings["observation_scaling"], settings["observation_high"]) == ("bounds", ())


@pytest.mark.parametrize(
    ("bindings", "agent", "expected"),
    [
        ([PONG, "JaxDQNAgent.stack_size = 1"], "jax_dqn", {"frame_stack": 4, "clip_rewards": True}),
        ([PENDULUM], "sac", {"observation_scaling": "each", "scale_rewards": False, "environment.scale_rewards": True}),
        ([PENDULUM], "ppo", {"observation_scaling": "each", "scale_rewards": True, "environment.scale_rewards": None}),
        (
            [CARTPOLE, "DQNAgent.network = @CartpoleDQNNetwork"],
            "dqn",
            {"observation_scaling": "bounds", "environment.use_ppo_preprocessing": True},
        ),
    ],
)
def test_an_agent_takes_over_as_much_of_ppos_preprocessing_as_it_can(bindings, agent, expected, resolve):
    asked = [f"create_{kind}_environment.use_ppo_preprocessing = True" for kind in ("atari", "gym")]
    settings, expected = resolve(*bindings, *asked, agent=agent), {"environment.use_ppo_preprocessing": None} | expected
    assert {name: settings.get(name) for name in expected} == expected


def test_includes_macros_blocks_and_both_spellings(resolve, tmp_path):
    (tmp_path / "configs").mkdir()
    (base := tmp_path / "configs" / "base.gin").write_text(
        f"{CARTPOLE}RATE = 1\ncreate_optimizer.learning_rate = %RATE"
    )
    text = "from dopamine.jax import networks\ninclude 'configs/base.gin'\nJaxDQNAgent:\n  gamma = 0.5\n  seed = 2\n"
    (top := base.with_name("top.gin")).write_text("\ufeff" + text.replace("\n", "\r\n"), "utf-8", newline="")
    settings = resolve(top, "RATE = 0.25", "dopamine.jax.agents.dqn.dqn_agent.JaxDQNAgent.seed = 5")
    assert (settings["learning_rate"], settings["gamma"], settings["seed"]) == (0.25, 0.5, 5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("JaxDQNAgent.gama = 0.9", "Unknown JaxDQNAgent parameter 'gama'. Did you mean 'gamma'"),
        ("JaxDQNAgnet.gamma = 0.9", "Did you mean 'JaxDQNAgent'"),
        ("RainbowAgent.gama = 0.9", "Did you mean 'gamma'"),
        ("rainbow_agent.JaxDQNAgent.gamma = 0.9", "JaxDQNAgent is not in rainbow_agent"),
        ("TrainRunner.num_iterations = 3", "Bind Runner.num_iterations"),
        ("JaxDQNAgent.gamma = 2", "JaxDQNAgent.gamma cannot be 2"),
        ("JaxDQNAgent.gamma = @identity_epsilon", "cannot be @identity_epsilon"),
        ("JaxDQNAgent.gamma = %gin.REQUIRED", "is required"),
        ("JaxDQNAgent.stack_size = %gym_lib.CARTPOL_STACK_SIZE", "Did you mean 'gym_lib.CARTPOLE_STACK_SIZE'"),
        ("JaxDQNAgent.gamma = %a\na = %b\nb = [%a]", "%a is defined by itself"),
        ("JaxDQNAgent.network = @NatureDQNNetwrk", "Did you mean 'NatureDQNNetwork'"),
        ("JaxDQNAgent.network = @ActorCriticNetwork", "cannot be @ActorCriticNetwork. Choose from: @NatureDQNNetwork"),
        ("JaxDQNAgent.network = @labs.redo.networks.ScalableNatureDQNNetwork", "labs that is not supported"),
        ("JaxDQNAgent.network = @NatureDQNNetwork", "JaxDQNAgent.network sets network"),
        ("JaxDQNAgent.epsilon_fn = None", "Choose from: @linearly_decaying_epsilon, @identity_epsilon"),
        ("JaxDQNAgent.preprocess_fn = @preprocess_atari_inputs", "only be None or @identity_preprocess_fn"),
        ("JaxDQNAgent.observation_shape = (6, 1)", r"the environment gives \(4,\)"),
        ("ClassicControlDQNNetwork.min_vals = (1, 2, 3, 4)", "Bind both min_vals and max_vals"),
        ("ReplayBuffer.max_capacity = 1", "ReplayBuffer.max_capacity sets replay_capacity"),
        ("create_agent.agent_name = 'jax_dqm'", "Did you mean 'jax_dqn'"),
        ("NatureDQNMoE.moe_type = 'EXPERTCHOICE'", "cannot be 'EXPERTCHOICE'"),
        ("create_agent.agent_name = jax_dqn", "Text needs quotes"),
        ("create_runner.schedule = 'train'", "'continuous_train_and_eval' or 'continuous_train'"),
        ("create_gym_environment.environment_name = 'Cartpole'", "Did you mean 'CartPole-v0'"),
        ("CollectorDispatcher.collectors = ['consol']", "Did you mean 'console'"),
        ("Runner.logging_file_prefix = '../log'", "should match pattern"),
        ("Runner.checkpoint_file_prefix = 'agent'", "that of saved agents"),
        ("eval/JaxDQNAgent.gamma = 0.9", "Scopes are not supported"),
        ("JaxDQNAgent.gamma 0.9", "not gin's syntax"),
        ("JaxDQNAgent.observation_shape = (4,", "a bracket or a quote is left open"),
        ("include 'nowhere.gin'", "There is no nowhere.gin"),
        ("include 'mine.gin'", "would include itself"),
        ("import no_such_module", "Cannot import no_such_module"),
        ("from __gin__ import dynamic_registration", "not supported"),
    ],
)
def test_a_mistake_fails_with_its_file_and_line_and_writes_nothing(line, message, resolve, tmp_path):
    (path := tmp_path / "mine.gin").write_text(CARTPOLE + line)
    with pytest.raises(UsageError, match=message) as caught:
        resolve(path)
    assert f"{path}:7: " in str(caught.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ([PONG], "Give --agent, or bind create_agent.agent_name"),
        ([CARTPOLE, "create_runner.schedule = 'continuous_train'"], "TrainRunner with the schedule"),
        ([PONG, "create_atari_environment.continuous_action_threshold = 1"], "less than 1"),
        ([PENDULUM, "create_continuous_agent.agent_name = 'jax_dqn'"], "needs discrete actions"),
    ],
)
def test_an_experiment_that_does_not_fit_together_is_refused(bindings, message, resolve):
    with pytest.raises(UsageError, match=message):
        resolve(*bindings)


def test_every_default_is_of_its_own_type():
    for name, configurable in CATALOG.items():
        for parameter, (kind, default) in configurable.parameters.items():
            assert default is REQUIRED or checked(f"{name}.{parameter}", default, kind) == default


def test_any_text_is_read_or_refused_with_its_place(load):
    @given(
        st.lists(st.sampled_from(["A.b", "=", " ", "\n", "1", "-", "'", "(", "]", "{", "}", ":", "@", "%", "\\", "\0"]))
    )
    def check(tokens):
        try:
            statements = list(read_binding(text := "".join(tokens)))
        except UsageError as error:
            assert str(error).startswith("the binding")
        else:
            assert bool(statements) or "=" not in text

    check()


def test_a_dry_run_prints_the_settings_and_writes_nothing(resolve, tmp_path, capsys):
    dopamine(
        tmp_path / "run", gin_bindings=[PENDULUM, "ContinuousRunner.num_iterations = 3"], agent="ppo", dry_run=True
    )
    settings = json.loads(capsys.readouterr().out)
    assert (settings["agent"]["name"], settings["runner"]["num_iterations"]) == ("ppo", 3)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("sample", [name for name in SAMPLES | LABS if name.startswith(("jax/", "atari_100k/"))])
def test_a_shipped_file_has_the_published_settings_and_no_idle_line(sample, resolve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, expected = Path(f"{sample.split('/')[1]}.gin"), (SAMPLES | LABS)[sample]
    if "fourier" in sample or sample == "jax/rainbow_mountaincar":
        with pytest.raises(UsageError, match=r"not in the current folder.* dqn_cartpole\.gin"):
            resolve(name)
    else:
        assert notices(resolve, name) == []
        settings = resolve(name)
        assert {key: settings.get(key) for key in expected} == expected


def test_a_file_in_the_current_folder_hides_a_shipped_one_and_may_include_another(resolve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dqn.gin").write_text("include 'dqn_acrobot.gin'\nJaxDQNAgent.gamma = 0.5")
    settings = resolve(Path("dqn.gin"))
    assert (settings["gamma"], settings["environment.name"]) == (0.5, "Acrobot-v1")
    with pytest.raises(UsageError, match="Cannot read"):
        resolve(Path("elsewhere/dqn_cartpole.gin"))
