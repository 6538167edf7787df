"""The agents of the labs on tasks that suit a CPU, beside a random policy: python -m benchmarks.labs_learning CASE ...

Prints the returns of the deterministic policy after training. --curves also writes the curves of the agents' pages.
"""

import argparse
import json
import time
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

import steersman
from steersman.cli.assignments import gather
from steersman.envs.catch import Catch
from steersman.envs.source import Source
from steersman.explain.chart import CURVES

POINTS = 15


class JoystickCatch(Catch):
    """The paddle moves where the stick is pushed beyond a third, so a random policy does as it does in `catch`."""

    action_space = Box(-1, 1, (1,))

    def step(self, key, state, action):
        return super().step(key, state, 1 + (action[0] > 1 / 3).astype(int) - (action[0] < -1 / 3))


class Case(NamedTuple):
    agent: str
    env: str | Catch
    steps: int
    episodes: int  # of evaluation
    options: dict


CATCH = {
    "network": "mlp",
    "hidden_sizes": [64, 64],
    "warmup_steps": 200,
    "learning_rate": 5e-4,
    "replay_capacity": 4000,
}
SOON, SHIFT = {"anneal_steps": 800}, {"image_shift": 1}
SMALL_SAC = {"hidden_sizes": [64, 64], "batch_size": 64, "learning_rate": 1e-3, "replay_capacity": 10_000}
MIXTURE = {**CATCH, **SOON, "num_experts": 4, "update_every": 1, "batch_size": 32, "target_period": 50}
PIXELS = {
    **{"batch_size": 32, "frame_stack": 2, "image_shift": 1, "warmup_steps": 375, "gamma": 0.8, "tau": 0.05},
    **{"env.pixels": True, "env.screen_size": 20, "env.shadows": False, "env.action_repeat": 8},
}
SAC_CATCH = {"network": "sac-ae", "share_encoder": True, "augment": True, "batch_size": 32, "warmup_steps": 200}
CASES = {
    "der": Case("der", "catch", 3000, 200, CATCH),
    "otrainbow": Case("otrainbow", "catch", 3000, 200, CATCH | SOON),
    "drq": Case("drq", "catch", 3000, 200, CATCH | SOON | SHIFT),
    "drq-eps": Case("drq-eps", "catch", 3000, 200, CATCH | SOON | SHIFT),
    "spr": Case("spr", "catch", 3000, 200, CATCH | SHIFT),
    "soft-moe": Case("soft-moe", "catch", 3000, 200, MIXTURE),
    "top-k": Case("dqn", "catch", 3000, 200, MIXTURE | {"mixture": "top-k", "top_k": 2}),
    "soft-iqn": Case("iqn", "catch", 3000, 200, MIXTURE | {"mixture": "soft"}),
    "joystick": Case("sac", JoystickCatch(), 3000, 200, SMALL_SAC | SAC_CATCH | SHIFT | {"tau": 0.05}),
    "state": Case("sac", "dmc/cartpole-swingup", 6000, 5, SMALL_SAC | {"env.action_repeat": 8, "warmup_steps": 500}),
    "pixels": Case("sac", "dmc/finger-spin", 5625, 3, SMALL_SAC | PIXELS),
}


def random_return(env, episodes):
    env.action_space.seed(0)
    total = 0.0
    for episode in range(episodes):
        env.reset(seed=episode)
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += reward
    return total / episodes


def curve_of(agent):
    episodes = agent.episodes
    points = (episodes["step"] - 1) * POINTS // agent.steps
    return [round(float(episodes["return"][points == at].mean()), 2) for at in range(POINTS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--curves", action="store_true")
    given = parser.parse_args()
    for name in given.cases:
        case, began, runs, scores = CASES[name], time.process_time(), [], []
        sets = [f"{option}={json.dumps(value)}" for option, value in case.options.items()] + given.set
        steps, (options, of_env, _) = given.steps or case.steps, gather(None, sets)
        for seed in given.seeds:
            source = Source.named(case.env, of_env) if isinstance(case.env, str) else Source.of(case.env)
            agent = steersman.Agent(case.agent, source, seed=seed, **options).learn(steps)
            runs.append(curve_of(agent))
            scores.append(round(agent.evaluate(case.episodes)["return"], 2))
            print(f"{name}, seed {seed}: {scores[-1]} after a curve of {runs[-1]}", flush=True)
        seconds = (time.process_time() - began) / len(given.seeds)
        at_random = random_return(source.another(), case.episodes)
        print(f"{name}: {np.mean(scores):.2f}, at random {at_random:.2f}; {seconds:.0f} CPU-seconds a seed", flush=True)
        if given.curves and name == case.agent:
            command = f"steersman train {name} {case.env} --steps {steps} --seed {given.seeds[0]}"
            curve = {"env": case.env, "measure": "Return per episode"}
            curve |= {"command": " --set ".join([command, *sets]), "seeds": given.seeds}
            curve |= {"steps": [steps * (at + 1) // POINTS for at in range(POINTS)], "runs": runs}
            (CURVES / f"{name}.json").write_text(json.dumps(curve) + "\n")


if __name__ == "__main__":
    main()
