"""The agents of the labs on tasks that suit a CPU, beside a random policy: python -m benchmarks.labs_learning SUITE"""

from functools import partial

import steersman
from benchmarks.scores import Case, evaluations, main, random_returns

CATCH = {"network": "mlp", "hidden_sizes": [64, 64], "warmup_steps": 200, "learning_rate": 5e-4}
CATCH |= {"replay_capacity": 4000}
SOON, SHIFT = {"anneal_steps": 800}, {"image_shift": 1}
MIXTURE = {**SOON, "num_experts": 4, "update_every": 1, "batch_size": 32, "target_period": 50}
SMALL_SAC = {"hidden_sizes": [64, 64], "batch_size": 64, "learning_rate": 1e-3, "replay_capacity": 10_000}
FROM_PIXELS = {"batch_size": 32, "frame_stack": 2, **SHIFT, "warmup_steps": 375, "gamma": 0.8, "tau": 0.05}
CAMERA = {"pixels": True, "screen_size": 20, "shadows": False}


def catch(agent, options, variant=""):
    return Case(f"catch{variant}", agent, "catch", 3000, CATCH | options, seeds=3, curve=not variant, curve_points=15)


def control(task, steps, options, **camera):
    return Case(task, "sac", partial(steersman.make, task, action_repeat=8, **camera), steps, SMALL_SAC | options, 3)


def returns(case, agents, episodes):
    each_seed = ", ".join(f"{value:.2f}" for value in evaluations(agents, episodes)["return"])
    env = case.env() if callable(case.env) else steersman.make(case.env)
    return [f"{case.steps:,}", each_seed, f"{random_returns(env, episodes).mean():.2f}"]


COLUMNS = ("Steps", "Return of each seed", "Random policy")
SUITES = {
    "catch": (
        [
            catch("der", {}),
            catch("otrainbow", SOON),
            catch("drq", SOON | SHIFT),
            catch("drq-eps", SOON | SHIFT),
            catch("spr", SHIFT),
            catch("spr", SHIFT | {"network": "grid", "hidden_sizes": [64]}, ", convolutions"),
            catch("soft-moe", MIXTURE),
            catch("dqn", MIXTURE | {"mixture": "top-k", "top_k": 2}, ", top 2 experts"),
            catch("iqn", MIXTURE | {"mixture": "soft"}, ", soft mixture"),
        ],
        COLUMNS,
        partial(returns, episodes=200),
    ),
    "state": ([control("dmc/cartpole-swingup", 6000, {"warmup_steps": 500})], COLUMNS, partial(returns, episodes=5)),
    "pixels": ([control("dmc/finger-spin", 5625, FROM_PIXELS, **CAMERA)], COLUMNS, partial(returns, episodes=3)),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
