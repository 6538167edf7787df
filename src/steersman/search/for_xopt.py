"""`Bayes` as one of Xopt's own generators, the only kind that its registry, and so Badger, can list and save."""

from typing import Any, ClassVar

from pydantic import Field, PrivateAttr
from xopt.generator import Generator, StateOwner

from steersman.errors import UsageError
from steersman.search.generator import USUAL_STEP, Bayes, Point


class BayesGenerator(Generator, StateOwner):
    """Local, safe Bayesian optimisation of one noisy objective, from steersman. It goes on from the last initial point.

    max_travel: the largest move from one point to the next, as a share of each variable's range.
    seed: of its random choices.
    """

    name: ClassVar[str] = "bayes"
    supports_single_objective: bool = Field(True, frozen=True, exclude=True)
    supports_constraints: bool = Field(True, frozen=True, exclude=True)
    supports_batch_generation: bool = Field(True, frozen=True, exclude=True)

    max_travel: float = Field(USUAL_STEP, gt=0, le=1, description="the largest move, as a share of each range")
    seed: int = Field(0, ge=0, description="of its random choices")

    _search: Bayes | None = PrivateAttr(None)
    _basis: Any = PrivateAttr(None)  # what `_search` was made from

    def set_data(self, data: Any) -> None:
        """Without this, a routine that is loaded would add its data twice."""
        self.data, self._search = data, None

    def generate(self, n_candidates: int) -> list[Any]:
        rows: list[Point] = [] if self.data is None else self.data.to_dict("records")
        # Badger marks the data that was loaded from earlier runs, since which the machine may have moved.
        earlier, shots = [row for row in rows if row.get("live") == 0], [row for row in rows if row.get("live") != 0]
        if not shots:
            raise UsageError("bayes starts from the present settings. Add them to the initial points.")
        basis = self.vocs.model_dump(), self.max_travel, self.seed, len(earlier)  # all may change after it is made
        if self._search is None or basis != self._basis or len(shots) < len(self._search.results):
            steps = {name: self.max_travel * (high - low) for name, (low, high) in self._ranges().items()}
            self._search, self._basis = Bayes(self.vocs, seed=self.seed, max_step=steps, prior=earlier or None), basis
        self._search.ingest(shots[len(self._search.results) :])
        return self._search.suggest(n_candidates)

    def _ranges(self) -> dict[str, list[float]]:
        return {name: variable.domain for name, variable in self.vocs.variables.items()}
