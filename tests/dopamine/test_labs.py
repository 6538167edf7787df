"""The gin files of Dopamine's labs, and the runner of Atari 100k."""

import shutil

import gymnasium
import numpy as np
import pytest
from experiments import events_of, log_of, trained_weights
from gin_samples import LABS, path_of
from toys import weights

import steersman
from steersman import UsageError, dopamine
from steersman.dopamine.factories import create_either_runner

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:.*(has no effect|stands in|out of date)")]
PONG = "create_atari_environment.game_name = 'Pong'"


def test_the_agent_is_that_of_the_option_or_the_bindings_or_else_the_files_name(data, resolve, tmp_path):
    path = path_of("atari_100k/SPR", data)
    assert [resolve(path, agent=name)["jumps"] for name in (None, "DER", "spr", "drq-eps")] == [5, 0, 5, 0]
    assert resolve(path, "create_agent.agent_name = 'DrQ'")["jumps"] == 0
    with pytest.raises(UsageError, match="Give --agent"):
        resolve(shutil.copy(path, tmp_path / "mine.gin"))


@pytest.mark.parametrize(
    ("name", "sample", "bindings"),
    [
        ("der", "atari_100k/DER", ""),
        ("drq-eps", "atari_100k/DrQ_eps", ""),
        ("drq", "atari_100k/DrQ_eps", "JaxDQNAgent.epsilon_train = 0.1"),
        ("spr", "atari_100k/SPR", ""),
        ("soft-moe", "moes/dqn", ""),
        (
            "otrainbow",
            "atari_100k/DER",
            "JaxDQNAgent:\n  update_horizon = 3\n  min_replay_history = 20000\n  target_update_period = 500\n"
            "  epsilon_decay_period = 50000\nJaxFullRainbowAgent:\n  noisy = False\n  dueling = False\n"
            "  double_dqn = False\n  num_updates_per_train_step = 8\ncreate_optimizer.learning_rate = 6.25e-5",
        ),
    ],
)
def test_an_agent_on_a_game_has_the_settings_of_its_gin_file(name, sample, bindings, data, resolve):
    theirs, ours = resolve(path_of(sample, data), bindings), steersman.Agent(name, "ALE/Pong-v5").options
    idle = {"_epsilon_waits"} if name == "der" else set() if ours["prioritized"] else {"_priority_is_cost"}
    own = {"clip_rewards", "replay_capacity", "loop", *idle}  # the runner clips, and no run fills either capacity
    if name == "der":  # whose published runs are older than Dopamine's ε of 0
        own.add("_noisy_epsilon")
        assert "_noisy_epsilon" not in theirs
    assert {key for key, value in ours.items() if theirs.get(key) != value} <= own
    assert {key for key in theirs if key.startswith("_") and key not in ours} <= {"_keep_loss", "_inspect"}


@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        (
            "moe_type='MOE'; num_selected_experts=2; MoE.capacity_factor=0; TopKRouter.noisy_routing=True",
            {"mixture": "top-k", "top_k": 2, "capacity_factor": 0, "_router_noise": 1},
        ),
        (
            "moe_type='MOE'; MoE.router_cls=@RandomRouter; aux_loss.loss_fns=(@load_loss, @naive_entropy)",
            {"_random_router": True, "balance_load": 1, "_balance_entropy": 0.5, "balance_importance": 0},
        ),
        (
            "routing_type='PER_PATCH'; use_avg_pool_for_tokens=True; SoftMoE.normalization=True",
            {"tokens": "patch", "_patch_channels": 0, "_unit_logits": True},
        ),
        ("expert_type='BIG'; use_extra_linear_layer=True", {"big_experts": True, "_extra_layer": 512}),
        (
            "moe_type='BASELINE'; scale_hidden_layer=True",
            {"mixture": "none", "hidden_sizes": (4096,), "_inspect": True},
        ),
        ("moe_type='SIMPLICIAL_EMBEDDING_V1'; tau=1", {"_simplicial_features": True, "_temperature": 1}),
        ("moe_type='SIMPLICIAL_EMBEDDING_V2'", {"mixture": "simplicial", "num_experts": 8, "hidden_sizes": (512,)}),
    ],
)
def test_the_kinds_of_mixture(bindings, expected, resolve):
    given = [text if text[0].isupper() or "aux" in text else f"ImpalaMoE.{text}" for text in bindings.split("; ")]
    settings = resolve(PONG, "JaxDQNAgent.network = @ImpalaMoE", *given, agent="moe_dqn")
    assert {name: settings.get(name) for name in expected} == expected


def test_the_pixel_file_says_which_task_stands_in_unless_one_is_bound(data, resolve):
    path = path_of("sac_from_pixels/sac_pixels", data)
    with pytest.warns(UserWarning, match=r"sac_pixels.gin:\d+: DM-HalfCheetah is no task, so cheetah run stands in"):
        resolve(path)
    task = "create_deepmind_control_environment:\n  domain_name = 'ball_in_cup'\n  task_name = 'catch'"
    assert resolve(path, task)["environment.name"] == "dmc/ball_in_cup-catch"


class Pong(gymnasium.Env):
    """Seven steps that show their number and pay 2 each."""

    metadata = {"replayable": True, "render_modes": []}
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(4), {}

    def step(self, action):
        self.count += 1
        return np.full(4, self.count), 2.0, self.count == 7, False, {}


def test_training_stops_on_the_count_and_its_game_goes_on_after_evaluation_and_after_a_stop(load, tmp_path):
    def run(name, iterations, games, game=Pong):
        load()
        plan = {"num_iterations": iterations, "training_steps": 5, "num_eval_episodes": games}
        agent = steersman.Agent("dqn", Pong(), hidden_sizes=[], replay_capacity=50, warmup_steps=2, frame_stack=2)
        runner = dopamine.DataEfficientAtariRunner(
            tmp_path / name, lambda _: dopamine.AgentAdapter(agent), game, log_normalized_scores=True, **plan
        )
        runner.run_experiment()
        return runner.agent.agent

    run("cut", 2, games=3)
    agent, log = run("cut", 3, games=3), dopamine.load_statistics(tmp_path / "cut" / "logs", verbose=False)[0]
    assert (agent.steps, agent.episodes["length"].tolist()) == (15, [7, 7])
    np.testing.assert_array_equal(weights(agent), weights(run("unevaluated", 3, games=0)))
    assert [part["train_episode_returns"] for part in log.values()] == [[], [14], [14]]
    assert [part["eval_episode_returns"] for part in log.values()] == [[14] * 3] * 3
    assert log["iteration_2"]["eval_average_normalized_score"] == pytest.approx([34.7 / 35.3])
    assert "Eval/NormalizedScore = 0.98" in (tmp_path / "cut" / "metrics" / "console" / "console.log").read_text()
    with pytest.raises(UsageError, match="Squash has no human score"):
        run("other", 1, 1, type("Squash", (Pong,), {}))


def test_evaluation_shows_the_agent_the_same_frames_as_training(load, resolve, tmp_path):
    load(PONG, "create_atari_environment.use_ppo_preprocessing = True")
    runner = create_either_runner(tmp_path, "DER")
    assert runner._examiner._environment.observation_space == runner.agent.agent.observation_space


SUBSEQUENCES = "PrioritizedJaxSubsequenceParallelEnvReplayBuffer"
SHORT = [
    "JaxDQNAgent.min_replay_history = 2\nSACAgent.min_replay_history = 2",
    *(f"{name}.replay_capacity = 64" for name in ("OutOfGraphReplayBuffer", "OutOfGraphPrioritizedReplayBuffer")),
    f"{SUBSEQUENCES}.replay_capacity = 64\nPPOAgent.update_period = 2\nPPOAgent.batch_size = 2",
    "MaxEpisodeEvalRunner.num_eval_episodes = 1",
    "SACCALEAgent.log_action_distributions = True\nPPOCALEAgent.log_action_distributions = True",
    *(
        f"{runner}.{key} = 2"
        for runner in ("Runner", "ContinuousRunner")
        for key in ("num_iterations", "training_steps", "max_steps_per_episode")
    ),
]


@pytest.mark.parametrize("sample", LABS)
def test_a_sample_file_trains_saves_and_resumes_exactly(sample, load, data, require, tmp_path, monkeypatch):
    path = path_of(sample, data).resolve()
    monkeypatch.chdir(tmp_path)
    require({"sac_from_pixels/sac_pixels": "dm_control", "moes/dqn_cartpole_moe": "gymnasium"}.get(sample, "ale_py"))
    short = [*SHORT, *["ReplayBuffer.max_capacity = 64"] * ("\nReplayBuffer.max_capacity" in path.read_text())]
    short += ["JaxDQNAgent.summary_writing_frequency = 4"] * (sample == "moes/dqn_cartpole_moe")

    load(path, *short)
    first = trained_weights((whole := create_either_runner(tmp_path, None)).agent.agent)
    whole.run_experiment()
    last = trained_weights(whole.agent.agent)
    assert np.isfinite(last).all()
    assert not np.array_equal(first, last)

    load(path, *short, "get_latest_checkpoint_number.override_number = 0")
    (resumed := create_either_runner(tmp_path, None)).run_experiment()
    np.testing.assert_array_equal(trained_weights(resumed.agent.agent), last)
    assert ("eval_average_return" in log_of(tmp_path)[1]) == ("runner.num_eval_episodes" in LABS[sample])
    if sample.startswith("cale/"):
        counts = np.load(tmp_path / "checkpoints" / "action_distributions_1.npy")
        assert (counts.shape, counts.sum()) == ((18,), 4)
    if sample == "moes/dqn_cartpole_moe":
        events = events_of(tmp_path, require)
        assert sum(events.Scalars(f"Stats/selected_expert{e}")[0].value for e in range(4)) == pytest.approx(16)
        assert {"CombinedLoss", "TDLoss", "Stats/dormant_percentage"} < set(events.Tags()["scalars"])
    shutil.rmtree(tmp_path / "checkpoints")  # or pytest would keep gigabytes of them
