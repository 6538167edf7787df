"""What the study `methods` does not measure of the agents built on a model: python -m benchmarks.controllers SUITE"""

import numpy as np

from benchmarks.scores import Case, main
from steersman import Agent


def evaluated(case, agents):
    steps, solved = np.mean([(scores["steps"], scores["solved"]) for scores in map(Agent.evaluate, agents)], axis=0)
    return [f"{steps:.2f}", f"{solved:.1%}"]


SUITES = {
    "curves": (
        [
            Case("linac4", "svd", "linac4", 100, seeds=10, curve=True),
            Case("linac4", "response", "linac4", 100, seeds=10, curve=True),
            Case("awake", "cobyla", "awake", 100, seeds=5, curve=True),
            Case("awake", "gp-mpc", "awake", 100, seeds=5, curve=True),
            Case("fel", "ae-dyna", "fel", 450, seeds=3, curve=True),
        ],
        ("Evaluation steps", "Solved"),
        evaluated,
    ),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
