"""What Dopamine's own gin files ask for, typed from its published table of hyperparameters."""

import math

BASE = {
    **{"gamma": 0.99, "n_step": 1, "warmup_steps": 20_000, "update_every": 4, "target_period": 8000},
    **{"epsilon": 0.01, "epsilon_eval": 0.001, "anneal_steps": 250_000, "epsilon_fraction": 1, "_epsilon_waits": True},
    **{"prioritized": False, "double": False, "dueling": False, "noisy": False, "updates_per_step": 1},
    **{"max_grad_norm": 0, "scale_rewards": False, "clip_rewards": False, "_rule": None, "_initializer": None},
}
PONG = {
    **{"replay_capacity": 1_000_000, "batch_size": 32, "frame_stack": 4, "network": "nature", "hidden_sizes": (512,)},
    **{"environment.name": "ALE/Pong-v5", "environment.sticky_actions": True, "environment.frame_skip": 4},
    **{"environment.terminal_on_life_loss": False, "runner.num_iterations": 200, "runner.training_steps": 250_000},
    **{"runner.max_steps_per_episode": 27_000, "runner.clip_rewards": True, "runner.evaluation_steps": None},
}
ATARI = BASE | PONG
TF_ATARI = ATARI | {"runner.evaluation_steps": 125_000}
PRIORITIES = {"prioritized": True, "priority_alpha": 0.5, "priority_beta": 0.5, "final_priority_beta": 0.5}
PRIORITIES |= {"_priority_is_cost": True, "n_step": 3}
SQUARED, HUBER = {"name": "dqn", "loss": "squared", "_cost_weight": 2}, {"name": "dqn", "loss": "huber"}
RMSPROP = {"_rule": "centered-rmsprop", "learning_rate": 2.5e-4, "_decay": 0.95, "_momentum": 0, "adam_epsilon": 1e-5}
FAN = {"_initializer": "fan-in"}
IQN = {"name": "iqn", "n_step": 3, "online_samples": 64, "target_samples": 64, "policy_samples": 32, "cosines": 64}
IQN |= {"kappa": 1, "_first_cosine": 1, **FAN}
OLD_PAPERS = {"warmup_steps": 50_000, "target_period": 10_000, "anneal_steps": 1_000_000}
OLD_PAPERS |= {"environment.sticky_actions": False, "environment.terminal_on_life_loss": True}
FOURIER = {"network": "fourier", "fourier_order": 3, "hidden_sizes": (), "_bias": False}
HIGH = {
    "CartPole-v0": (2.4, 5, math.pi / 12, 2 * math.pi),
    "Acrobot-v1": (1, 1, 1, 1, 5, 5),
    "MountainCar-v0": (0.6, 0.07),
}
CAPS = {"CartPole-v0": 200, "Acrobot-v1": 500, "MountainCar-v0": 600, "LunarLander-v3": 1000}
PPO = {"name": "ppo", "gamma": 0.99, "gae_lambda": 0.95, "_value_weight": 0.5, "max_grad_norm": 0.5}
PPO |= {"_clip_values": True, "_initializer": "orthogonal", "epsilon_eval": None}
PPO |= {"runner.max_steps_per_episode": None, "runner.evaluation_steps": None}


def adam(learning_rate, epsilon):
    return {"learning_rate": learning_rate, "adam_epsilon": epsilon, "_momentum": None, "_decay": None}


def atoms(count, v_max):
    return {"name": "c51", "atoms": count, "v_min": -v_max, "v_max": v_max}


def constant_epsilon(history):
    return {"warmup_steps": 0, "min_replay_size": history + 1, "epsilon_fraction": 0, "anneal_steps": 100_000}


def classic(env, evaluates=False):
    high = HIGH.get(env)
    low = (-1.2, -0.07) if env == "MountainCar-v0" else high and tuple(-bound for bound in high)
    return {
        **BASE | constant_epsilon(500) | adam(1e-3, 3.125e-4),
        **{"target_period": 100, "replay_capacity": 50_000, "batch_size": 128, "frame_stack": 1},
        **{"network": "mlp", "hidden_sizes": (512, 512), "observation_scaling": "bounds" if high else "none"},
        **{"observation_low": low, "observation_high": high, "_clip_observations": False, "environment.name": env},
        **{"runner.training_steps": 1000 if high else 4000, "runner.max_steps_per_episode": CAPS[env]},
        "runner.evaluation_steps": 1000 if evaluates else None,
    }


CLASSIC_RAINBOW = PRIORITIES | atoms(201, 10) | adam(0.09, 3.125e-4)
RAINBOW = PRIORITIES | atoms(51, 10) | adam(6.25e-5, 1.5e-4) | FAN
# None stands for a setting that must be absent.
SAMPLES = {
    "jax/dqn": ATARI | SQUARED | adam(6.25e-5, 1.5e-4),
    "jax/c51": ATARI | atoms(51, 10) | adam(2.5e-4, 3.125e-4) | FAN,
    "jax/rainbow": ATARI | RAINBOW,
    "jax/full_rainbow": {
        **ATARI | RAINBOW | constant_epsilon(20_000),
        **{"name": "rainbow", "double": True, "dueling": True, "noisy": True, "_first_noise": 0.1},
        **dict.fromkeys(("epsilon", "epsilon_fraction", "_epsilon_waits", "_initializer")),
    },
    "jax/quantile": ATARI | PRIORITIES | {"name": "qr-dqn", "atoms": 200, "kappa": 1} | adam(5e-5, 3.125e-4) | FAN,
    "jax/implicit_quantile": ATARI | IQN | adam(5e-5, 3.125e-4),
    "jax/dqn_cartpole": classic("CartPole-v0") | SQUARED,
    "jax/dqn_lunarlander": classic("LunarLander-v3") | SQUARED,
    "jax/dqn_fourier_acrobot": classic("Acrobot-v1") | SQUARED | FOURIER,
    "jax/dqn_fourier_mountaincar": classic("MountainCar-v0") | SQUARED | FOURIER,
    "jax/c51_cartpole": {
        **classic("CartPole-v0") | atoms(201, 100) | adam(1e-5, 3.90625e-6),
        **{"update_every": 1, "target_period": 1, "epsilon_eval": 0},
    },
    "jax/rainbow_acrobot": classic("Acrobot-v1") | CLASSIC_RAINBOW,
    "jax/rainbow_mountaincar": classic("MountainCar-v0") | CLASSIC_RAINBOW,
    "jax/ppo": {
        **PPO | adam(3e-4, 1e-5),
        **{"rollout_steps": 2048, "epochs": 10, "batch_size": 64, "clip_range": 0.2, "entropy_weight": 0},
        **{"_anneal_updates": 160_000, "hidden_sizes": (64, 64), "activation": "tanh", "_joint": "optimizer"},
        **{"observation_scaling": "each", "scale_rewards": True, "_return_spread": True, "_reward_limit": 10},
        **{"environment.name": "HalfCheetah-v5", "runner.num_iterations": 500, "runner.training_steps": 2048},
        **{"runner.clip_rewards": False, "frame_stack": 1},
    },
    "jax/ppo_atari": {
        **PPO | adam(2.5e-4, 1e-5),
        **{"rollout_steps": 1024, "epochs": 3, "batch_size": 256, "clip_range": 0.1, "entropy_weight": 0.01},
        **{"_anneal_updates": 117_600, "network": "nature", "_padding": "VALID", "hidden_sizes": (512,)},
        **{"activation": "relu", "_joint": "torso", "frame_stack": 4, "scale_rewards": False, "clip_rewards": True},
        **{"environment.ppo": True, "runner.num_iterations": 980, "runner.training_steps": 10_240},
    },
    "jax/sac": {
        **{"name": "sac", "gamma": 0.99, "_reward_scale": 0.1, "warmup_steps": 10_000, "update_every": 1, "n_step": 1},
        **{"replay_capacity": 1_000_000, "batch_size": 256, "hidden_sizes": (256, 256), "_initializer": "xavier"},
        **{"tau": 0.005, "initial_temperature": 1, "target_entropy": -0.5, "max_grad_norm": 0, "scale_rewards": False},
        **{"observation_scaling": "none", "environment.name": "HalfCheetah-v5", "runner.clip_rewards": False},
        **{"runner.num_iterations": 3200, "runner.training_steps": 1000, "runner.evaluation_steps": 10_000},
        **adam(3e-4, 1e-8),
    },
    "tf/dqn": TF_ATARI | HUBER | RMSPROP,
    "tf/dqn_nature": TF_ATARI | HUBER | RMSPROP | OLD_PAPERS | {"epsilon": 0.1, "epsilon_eval": 0.05},
    "tf/c51_icml": TF_ATARI | atoms(51, 10) | adam(2.5e-4, 3.125e-4) | FAN | OLD_PAPERS,
    "tf/rainbow": TF_ATARI | RAINBOW,
    "tf/rainbow_profiling": ATARI | RAINBOW | constant_epsilon(100) | {"epsilon": 0, "epsilon_eval": 0},
    "tf/implicit_quantile": TF_ATARI | IQN | adam(5e-5, 3.125e-4),
    "tf/dqn_cartpole": classic("CartPole-v0", evaluates=True) | HUBER,
    "tf/dqn_mountaincar": classic("MountainCar-v0", evaluates=True) | HUBER,
    "tf/c51_acrobot": classic("Acrobot-v1", evaluates=True) | atoms(51, 10) | adam(0.1, 3.125e-4),
}

FEW_STEPS = {
    **ATARI | adam(1e-4, 1.5e-4) | {"n_step": 10, "update_every": 1, "double": True, "dueling": True},
    **{"environment.sticky_actions": False, "environment.terminal_on_life_loss": True, "environment.no_ops": 29},
    **{"runner.num_iterations": 10, "runner.training_steps": 10_000, "runner.num_eval_episodes": 100},
}
NOISY = {"name": "rainbow", "noisy": True, "epsilon": None, "epsilon_fraction": None}
DER = {
    **FEW_STEPS | PRIORITIES | atoms(51, 10) | constant_epsilon(1600) | NOISY,
    **{"n_step": 10, "target_period": 2000, "_first_noise": 0.1, "_epsilon_waits": None, "augment": False},
}
SOFT = {"mixture": "soft", "num_experts": 4, "tokens": "position", "capacity_factor": 1, "big_experts": False}
JOYSTICK = {
    **{"environment.name": "ALE/Asterix-v5", "environment.continuous": True, "environment.threshold": 0.5},
    **{"network": "sac-ae", "frame_stack": 4, "runner.clip_rewards": False, "runner.max_steps_per_episode": 27_000},
}
LABS = {
    "atari_100k/DER": DER,
    "atari_100k/DrQ_eps": {
        **FEW_STEPS | HUBER | {"warmup_steps": 1600, "target_period": 1, "anneal_steps": 5000},
        **{"augment": True, "image_shift": 4, "intensity_noise": 0.05, "jumps": 0},
    },
    "atari_100k/SPR": {
        **DER | {"warmup_steps": 2000, "min_replay_size": 0, "updates_per_step": 2, "target_period": 1},
        **{"augment": True, "jumps": 5, "spr_weight": 5, "_first_noise": None},
        **{"_epsilon_waits": True, "_noisy_epsilon_steps": 2001, "runner.keep_every": 1},
    },
    "moes/DER": DER | SOFT,
    "moes/dqn": SAMPLES["jax/dqn"] | SOFT | {"num_experts": 8},
    "moes/dqn_cartpole_moe": SAMPLES["jax/dqn_cartpole"] | SOFT,
    "moes/full_rainbow": SAMPLES["jax/full_rainbow"] | SOFT | {"network": "impala"},
    "cale/ppo_cale": {
        **PPO | adam(2.5e-4, 1e-5) | JOYSTICK,
        **{"rollout_steps": 1024, "epochs": 3, "batch_size": 256, "clip_range": 0.1, "entropy_weight": 0.01},
        **{"_anneal_updates": 117_600, "hidden_sizes": (64, 64), "activation": "tanh", "_joint": "encoder"},
        **{"_squash": True, "epsilon_greedy": False, "runner.num_iterations": 200, "runner.training_steps": 250_000},
    },
    "cale/sac_cale_100k": {
        **JOYSTICK | adam(1e-4, 1.5e-4) | {"name": "sac", "share_encoder": True, "hidden_sizes": (512,)},
        **{"_reward_scale": 0.1, "n_step": 10, "warmup_steps": 1600, "update_every": 1, "batch_size": 32},
        **{"epsilon_greedy": True, "epsilon": 0.1, "epsilon_eval": 0.05, "epsilon_steps": 5000},
        **{"environment.sticky_actions": False, "environment.terminal_on_life_loss": True},
        **{"runner.num_iterations": 10, "runner.training_steps": 10_000, "runner.evaluation_steps": None},
    },
    "sac_from_pixels/sac_pixels": {
        **SAMPLES["jax/sac"] | {"network": "sac-ae", "share_encoder": True, "hidden_sizes": (1024, 1024)},
        **{"frame_stack": 3, "environment.name": "dmc/cheetah-run", "environment.action_repeat": 4},
        **{"environment.pixels": True, "runner.max_steps_per_episode": 250, "runner.evaluation_steps": None},
    },
}


def path_of(sample, data):
    framework, name = sample.split("/")
    if sample in LABS:
        return next(data("dopamine/gin").glob(f"dopamine/labs/{framework}/**/{name}.gin"))
    return next(data("dopamine/gin").glob(f"dopamine/{framework}/agents/*/configs/{name}.gin"))
