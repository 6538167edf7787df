"""The runner of the Atari 100k benchmark."""

from collections.abc import Iterator
from typing import Any

from steersman.dopamine.adapter import AgentAdapter
from steersman.dopamine.classes.front import Front
from steersman.dopamine.config import Arguments
from steersman.dopamine.env_adapter import Environment, innermost
from steersman.dopamine.phases import Player
from steersman.dopamine.records import Statistics
from steersman.dopamine.runner import Runner
from steersman.envs.atari import AtariEnv
from steersman.envs.atari_scores import human_normalized, reference_scores
from steersman.hooks.collectors import StatisticsInstance
from steersman.options import configure


class DataEfficientAtariRunner(Runner):
    """Trains for exactly `training_steps`, and then plays `num_eval_episodes` whole games on a second environment.

    Each game begins with fewer than `max_noops` idle steps. `log_normalized_scores` adds shares of a human's score.
    """

    _configurable, _evaluates = "DataEfficientAtariRunner", False  # not for a number of steps

    def _new_environment(self, given: Arguments) -> Any:
        made = super()._new_environment(given)
        if isinstance(inner := innermost(made), Environment) and isinstance(inner.raw, AtariEnv):
            no_ops = {"no_ops": max(_setting(given, "max_noops") - 1, 0)}
            inner.raw.preprocessing = configure(inner.raw.preprocessing, no_ops, inner.raw.name)
            inner.description.get("options", {}).update(no_ops)
        return made

    def _new_player(self, given: Arguments) -> Player:
        self._plan["num_eval_episodes"] = _setting(given, "num_eval_episodes")
        self._game = self.settings["environment"]["name"] if given["log_normalized_scores"] else None
        if self._game and not reference_scores(self._game):
            raise given.error("log_normalized_scores", f"{self._game} has no human score to normalise by.")
        rules = given["max_steps_per_episode"], given["clip_rewards"]
        second = self._new_environment(given)
        if isinstance(second, Environment) and second.ppo and not second.rewrapped:
            second.preprocess(self.environment.ppo)  # the agent may have taken some of it over
        self._examiner = Player(self.agent, second, *rules, whole_episodes=True)
        return Player(self.agent, self.environment, *rules, whole_episodes=False)

    def _iterate(self, iteration: int) -> Statistics:
        statistics = self._run_phase("train", self._train(iteration))
        if self._plan["num_eval_episodes"]:
            statistics |= self._run_phase("eval", self._examine(iteration))
        for phase in ("train", "eval"):
            if self._game and statistics.get(f"{phase}_episode_returns"):
                score = human_normalized(self._game, statistics[f"{phase}_average_return"][0])
                statistics[f"{phase}_average_normalized_score"] = [score]
        return statistics

    def _train(self, iteration: int) -> Iterator[tuple[int, float]]:
        # Ours keeps the game under way apart from those of evaluation. Another agent might mix up their frames.
        spans = isinstance(self.agent, AgentAdapter | Front) or not self._plan["num_eval_episodes"]
        steps = self._plan["training_steps"]
        for length, score in self._player.play(steps, self._seed("train", iteration), may_span=spans):
            step, tags = iteration * steps + self._player.steps, {"Length": length, "Return": score}
            self._records.write([StatisticsInstance(f"Train/Episode{tag}", value, step) for tag, value in tags.items()])
            yield length, score

    def _examine(self, iteration: int) -> Iterator[tuple[int, float]]:
        for game in range(self._plan["num_eval_episodes"]):
            yield from self._examiner.play(1, (self._seed("eval", iteration) + game) % 2**32, may_span=False)


def _setting(given: Arguments, name: str) -> Any:
    """Dopamine's files bind an older runner's settings, which count where this one's are not set."""
    return (given if given.is_set(name) else Arguments("MaxEpisodeEvalRunner"))[name]
