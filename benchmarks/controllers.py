"""What the study `methods` does not measure of the agents built on a model: python -m benchmarks.controllers SUITE"""

from benchmarks.naf_learning import COLUMNS, steering_scores
from benchmarks.scores import Case, main

SUITES = {
    "curves": (
        [
            Case("linac4", "svd", "linac4", 100, seeds=10, curve=True),
            Case("linac4", "response", "linac4", 100, seeds=10, curve=True),
            Case("awake", "cobyla", "awake", 100, seeds=5, curve=True),
        ],
        COLUMNS,
        steering_scores,
    ),
}

if __name__ == "__main__":
    main(__doc__, SUITES)
