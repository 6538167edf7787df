"""The work that every library is given. This file is read in both environments, so it imports none of them."""

from typing import NamedTuple

DQN = {"batch_size": 64, "learning_rate": 1e-3, "gamma": 0.99, "capacity": 10_000, "warmup": 1000, "every": 4}
DQN |= {"target_period": 500, "epsilon": 0.05, "epsilon_steps": 5000}
PPO = {"batch_size": 64, "learning_rate": 3e-4, "gamma": 0.99, "rollout": 2048, "epochs": 10}
SAC = {"batch_size": 64, "learning_rate": 2e-3, "gamma": 0.98, "capacity": 10_000, "warmup": 100, "tau": 0.02}
MANY_PPO = PPO | {"rollout": 128, "copies": 16}
CROSSQ = {name: value for name, value in SAC.items() if name != "tau"} | {"learning_rate": 1e-3}
LARGE_SAC = SAC | {"batch_size": 256}

# Short iterations, which need short games, and a short wait for the first update. The return then says nothing.
PONG = ["Runner.training_steps = 100", "Runner.max_steps_per_episode = 100", "JaxDQNAgent.min_replay_history = 160"]


class Race(NamedTuple):
    """The first laps, with their warm-up, are untimed."""

    algorithm: str
    env: str
    settings: dict
    peers: tuple[str, ...]
    lap_steps: int
    laps: int
    untimed: int = 1
    width: int = 64
    pure_jax: bool = False


RACES = {
    "sac": Race("sac", "Pendulum-v1", SAC, ("sbx", "sb3"), 400, 12),
    "dqn": Race("dqn", "CartPole-v1", DQN, ("sbx", "sb3"), 2000, 12),
    "ppo": Race("ppo", "CartPole-v1", PPO, ("sbx", "sb3"), 2048, 10),
    "ppo-16": Race("ppo", "CartPole-v1", MANY_PPO, ("sbx", "sb3"), 2048, 10),
    "crossq": Race("crossq", "Pendulum-v1", CROSSQ, ("sbx",), 400, 12),
    "sac-jax": Race("sac", "Pendulum-v1", SAC, ("rejax",), 400, 12, pure_jax=True),
    "dqn-jax": Race("dqn", "CartPole-v1", DQN, ("rejax",), 2000, 12, pure_jax=True),
    "ppo-jax": Race("ppo", "CartPole-v1", PPO, ("rejax",), 4096, 12, pure_jax=True),
    "sac-large": Race("sac", "Pendulum-v1", LARGE_SAC, ("sbx",), 250, 14, width=256),
    "gin-cartpole": Race("gin", "dqn_cartpole.gin", {"bindings": []}, ("dopamine",), 1000, 12),
    "gin-pong": Race("gin", "dqn.gin", {"bindings": PONG}, ("dopamine",), 100, 8, untimed=2),
}
