"""How well the standard agents learn with the shipped presets: python -m benchmarks.standard_learning SUITE"""

import numpy as np

from benchmarks.scores import Case, main, spread

Q_LEARNING = ("dqn", "c51", "qr-dqn", "iqn", "rainbow")


def returns(case, agents):
    rows = [(*(agent.evaluate(n)["return"] for n in (100, 25)), agent.summary()["recent_return"]) for agent in agents]
    evaluation, *others = np.transpose(rows)
    return [f"{case.steps:,}", spread(evaluation), f"{evaluation.min():.1f}", *(f"{x.mean():.1f}" for x in others)]


def cases(env, steps, agents, seeds=5, curve=False, **options):
    return [Case(env, agent, env, steps, options, seeds, curve) for agent in agents]


COLUMNS = ("Steps", "Evaluation return", "Worst seed", "First 25 starts", "Last 20 in training")
SUITES = {
    "classic": (
        [
            *cases("CartPole-v1", 200_000, ("reinforce", "actor-critic", "a2c", "ppo", "pqn"), curve=True),
            *cases("CartPole-v1", 100_000, Q_LEARNING, curve=True),
            *cases("Acrobot-v1", 200_000, ("ppo", "pqn", "qr-dqn", "rainbow")),
            *cases("Acrobot-v1", 100_000, ("dqn", "c51", "iqn")),
            *cases("Pendulum-v1", 20_000, ("ddpg", "td3", "sac", "crossq"), curve=True),
            *cases("Pendulum-v1", 200_000, ("ppo",)),
        ],
        COLUMNS,
        returns,
    ),
    "one-hot": (
        [
            Case(f"{env}, {label}", "dqn", env, 60_000, options, seeds=5)
            for env in ("Taxi-v4", "FrozenLake-v1")
            for label, options in (("defaults", {}), ("no scaling", {"observation_scaling": "none"}))
        ],
        COLUMNS,
        returns,
    ),
    "mujoco": (
        [
            *cases("HalfCheetah-v5", 51_000, ("sac",), seeds=3, preset="mujoco"),
            *cases("Hopper-v5", 1_000_000, ("ppo",), seeds=3, preset="mujoco", num_envs=8, rollout_steps=256),
        ],
        COLUMNS,
        returns,
    ),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
