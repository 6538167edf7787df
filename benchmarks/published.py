"""Scores beside published ones: python -m benchmarks.published --out FOLDER [--only TEXT] [--seeds 100 101 102]

The same command resumes. Several processes may share a folder if they run different cases or seeds.
"""

import argparse
import json
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.scores import print_heading, print_row
from steersman.agent import agent_of
from steersman.envs.source import Source
from steersman.files import write_text
from steersman.run.loading import resume
from steersman.run.recipe import Recipe

GAMES = [f"MinAtar/{game}-v0" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")]
ATARI_GAMES = ("Alien", "Asterix", "Breakout")  # on which random play is worse than any published run
ATARI_100K = {"sticky_actions": False, "terminal_on_life_loss": True, "no_ops": 29, "stall_steps": 0}
SMALL = {"network": "data-efficient", "hidden_sizes": [256]}
VARIANTS = {
    "paper": {**SMALL, "_noisy_epsilon": 0.0},
    "small": SMALL,
    "unpadded": {"_padding": "VALID"},  # the Nature network as Mnih et al. have it, at half the cost of Dopamine's
    "faster": {"learning_rate": 2**-11},  # Young and Tian chose a step size for each game
}


class Case(NamedTuple):
    name: str  # the agent's, and after a dot that of a variant
    env: str
    steps: int
    preset: str | None = None
    env_options: dict = {}
    episodes: int = 100  # of the evaluation, and the last ones of training

    def folder(self, out, seed):
        return out / f"{self.name.replace('.', '-')}-{self.env.rpartition('/')[2]}-{seed}"


CASES = [
    *(Case("dqn", game, 1_000_000) for game in GAMES),
    Case("dqn.faster", GAMES[4], 1_000_000),
    *(Case("rainbow", GAMES[index], 1_000_000) for index in (0, 1, 4)),
    *(Case("pqn", game, 5_000_000) for game in GAMES),
    *(Case(agent, "Walker2d-v5", 100_000, "mujoco", episodes=20) for agent in ("sac", "crossq")),
    *(Case("der.paper", f"ALE/{game}-v5", 100_000, None, ATARI_100K) for game in ATARI_GAMES),
    *(Case(name, "ALE/Breakout-v5", 100_000, None, ATARI_100K) for name in ("der.small", "der.unpadded")),
]


def measure(case, seed, folder):
    source = Source.named(case.env, case.env_options)
    name, _, variant = case.name.partition(".")
    agent = agent_of(resume(Recipe.new(name, source, seed, case.preset, VARIANTS[variant] if variant else {}), folder))
    steps, started = case.steps - agent.steps, time.process_time()
    agent.learn(steps, out=folder, eval_episodes=0)
    minutes = (time.process_time() - started) / 60 * case.steps / steps if steps else float("nan")
    training = float(agent.episodes["return"][-case.episodes :].mean())
    return {"training": training, "evaluation": agent.evaluate(case.episodes)["return"], "minutes": minutes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", default="", help="run the cases whose agent and environment contain this text")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    print_heading("Agent", "Environment", "Steps", "End of training", "Evaluation", "Processor minutes")
    for case in (case for case in CASES if arguments.only in f"{case.name} {case.env}"):
        results = []
        for seed in arguments.seeds:
            folder = case.folder(arguments.out, seed)
            if not (path := folder.with_suffix(".json")).exists():
                write_text(path, json.dumps(measure(case, seed, folder)))
            results.append(json.loads(path.read_text()))
        cells = (", ".join(f"{result[name]:.1f}" for result in results) for name in results[0])
        print_row(f"`{case.name}`", case.env, f"{case.steps:,}", *cells)


if __name__ == "__main__":
    main()
