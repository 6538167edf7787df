"""A recipe at work: all that it has learnt, its log, and the episodes under way."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from steersman.beam.scores import steering_scores
from steersman.core.feed import Clock
from steersman.core.informed import Informed, Simulating, heeds_room, manner_of
from steersman.core.learner import Learner, Learnt, Progress
from steersman.core.optimizer import is_trained
from steersman.envs import spaces
from steersman.envs.actions import ActionMap
from steersman.envs.answers import HALTED, Starts, Steps, all_finite, non_finite
from steersman.envs.masks import allowed_by
from steersman.envs.room import Room
from steersman.envs.source import Source
from steersman.errors import UsageError
from steersman.run.annealing import check_budget, idle_notice, spent_notice
from steersman.run.batching import stepper_for
from steersman.run.compiling import check_32_bits
from steersman.run.episodes import EpisodeLog
from steersman.run.ignored import check_options_are_read
from steersman.run.memory import first_progress
from steersman.run.metrics import Metrics
from steersman.run.own_parts import check_whole
from steersman.run.policy import Policy
from steersman.run.precision import PrecisionWatch
from steersman.run.recipe import Recipe
from steersman.run.stored import FrameDigests, stored_progress
from steersman.storage.checkpoint import Checkpoint
from steersman.storage.trees import is_used_up


class Run:
    """An `Actor` that learns."""

    def __init__(self, recipe: Recipe, saved: Checkpoint | None = None) -> None:
        check_32_bits()
        if recipe.restored or not (saved or recipe.vetted):
            check_options_are_read(recipe)
        self.recipe, self.copies = recipe, (copies := recipe.settings.num_envs)
        self.learner = jax.device_put(Learner(recipe.algorithm(), np.uint32(recipe.seed)))  # type: ignore[arg-type]
        self.log = EpisodeLog(copies, recipe.columns)
        self.frames = np.stack([spaces.blank_frame(recipe.observation_space)] * copies)  # the latest of each copy
        self.fresh = np.ones(copies, bool)
        # Each episode has a seed of its own, so that it can be replayed without those before it.
        self.seeds = np.random.SeedSequence(recipe.seed).generate_state(1) + np.arange(copies, dtype=np.uint32)
        self.loop: Any = None  # once it has had one
        self.in_loop = False  # whether the episodes under way are a loop's, and not those of the user's own
        self.suspended: dict[str, np.ndarray] | None = None  # a loop's snapshot, until a loop takes it up
        self.action_map, self._digests = ActionMap(recipe.action_space, self.learner.algorithm.handles), FrameDigests()
        self.reads_masks = recipe.settings.use_action_masks and self.action_map.mask_size > 0
        self.evaluations: list[dict[str, float]] = []  # those of `eval_every`
        self.best: Policy | None = None  # at the best of them
        self.busy = False  # whether `learn` is at work
        self._machine: Source | None = None  # the last that it has steered
        self._metrics = Metrics(self.learner)
        self._precision = None if saved else PrecisionWatch(recipe.observation_space)
        self._frozen: tuple[Progress, tuple[Learnt, Clock]] | None = None
        self._told_idle, self._none_idle = False, [False] * copies
        if saved is None:
            progress = first_progress(self.learner, self.frames)
        else:
            progress = stored_progress(self.learner, self.frames, saved.groups["progress"])
            self.fresh, self.seeds = (saved.groups["session"][name].copy() for name in ("fresh", "seeds"))
            self.frames = np.array(progress.stack)[:, -1]
            self.log.restore(saved.groups["log"])
            self._digests.note(progress, saved.groups["progress"])
            if saved.header["in_loop"]:
                self.in_loop = True
                self.suspended = saved.groups.get("loop", {}) if recipe.has_env(saved.header["env"]) else {}
        self._stepper, self.masked = stepper_for(self.learner, progress, self.frames), progress.masks is not None
        self.borrowed = int(progress.clock.steps) - self.log.steps  # the steps on the clock that a warm start brought
        if recipe.source and not recipe.restored:
            recipe.checked_source()

    def __reduce__(self) -> NoReturn:
        raise UsageError("An agent cannot be copied or pickled. Use its save, and steersman.load.")

    @property
    def progress(self) -> Progress:
        """Its large arrays are used up by the next step."""
        return self._stepper.progress

    @progress.setter
    def progress(self, progress: Progress) -> None:
        self._stepper.progress = progress

    @property
    def policy(self) -> Policy:
        if self._frozen is None or self._frozen[0] is not self.progress:
            learnt = self.progress.policy
            if room := self._room:  # which says nothing of the observations that it will be asked about
                learnt = learnt._replace(state=learnt.state._replace(room=room.opened()))
            self._frozen = self.progress, jax.tree.map(jnp.copy, (learnt, self.progress.clock))
        (learnt, clock), recipe, masks = (
            self._frozen[1],
            self.recipe,
            (self.reads_masks, self.masked and self.reads_masks),
        )
        return Policy(self.learner, learnt, clock, recipe.observation_space, self.action_map, recipe.devices, *masks)

    @property
    def clock_steps(self) -> int:
        return self.log.steps + self.borrowed

    def take_seeds(self, copies: list[int]) -> list[int]:
        seeds = self.seeds[copies].tolist()
        self.seeds[copies] += np.uint32(self.copies)
        return seeds

    def expect_masks(self) -> None:
        if not self.masked:
            progress = self.learner.with_masks(self.progress)
            self._stepper, self.masked = stepper_for(self.learner, progress, self.frames), True

    def adopt(self, learnt: Learnt) -> None:
        """Acts by `learnt` from the very next step."""
        self.progress = self.progress._replace(policy=learnt)
        if not self.fresh.all():
            self._stepper.choose_again(self.frames)

    def begin(self, starts: Starts) -> None:
        chosen, allowed = np.zeros(self.copies, bool), self._allowed(starts.infos)
        if room := self._room:
            self._move_to((room.opened() if self.fresh[0] else room).told(starts.infos[0], self.action_map))
        self.frames[starts.copies], chosen[starts.copies] = starts.frames, True
        self._stepper.begin(self.frames, chosen, None if allowed is None else allowed[chosen.cumsum() - 1])
        self.fresh = self.fresh & ~chosen

    def allow(self, allowed: np.ndarray) -> None:
        """Chooses again, under these masks."""
        self.expect_masks()
        if not np.array_equal(self._stepper.allowed, allowed):
            masks: Any = self.progress.masks
            self.progress = self.progress._replace(masks=masks._replace(allowed=allowed))
            self.adopt(self.progress.policy)

    def actions(self) -> Any:
        if not all_finite(actions := self._stepper.actions):
            raise non_finite("action", self.log.steps + 1)
        return self.action_map.each(actions)

    def observe(self, steps: Steps, applied: np.ndarray | None = None) -> None:
        """Learns from each copy's answer to its action, or to the `applied` ones. Stores nothing if any is faulty.

        Those are otherwise read from `info["applied_action"]`, unless the algorithm can learn only from its own.
        """
        if self._machine and steps.infos[0].get(HALTED):
            self.fresh = np.ones(self.copies, bool)
            self.log.abandon()
            return
        reports, allowed = [self.log.read(info) for info in steps.infos], self._allowed(steps.infos, steps.ended)
        if self._precision:
            self._precision.check(steps.observations[0], steps.rewards[0])
        if applied is None and self.learner.algorithm.off_policy:
            applied = self._reported_actions(steps.infos)
        if room := self._room:
            room = room if applied is None else room.after(self._stepper.actions[0], applied[0])
            self._move_to(room.told(steps.infos[0], self.action_map))
        if applied is not None:
            self._stepper.apply(applied)
        terminated, ended = steps.terminated, steps.ended
        if lives_lost := any(steps.lives_lost):
            terminated, ended = np.logical_or((terminated, ended), steps.lives_lost)
        columns = steps.rewards, terminated, ended, steps.idle or self._none_idle
        loss = self._stepper.step(steps.frames, columns, allowed)  # alg: learn
        self.frames, self.fresh = steps.frames, np.array(steps.ended)
        if lives_lost and (goes_on := steps.lives_lost & ~self.fresh).any():  # from the same frame
            self._stepper.begin(self.frames, goes_on, allowed)
        self.log.record(steps.rewards, steps.ended, reports, steps.idle)
        if not math.isfinite(loss):
            raise non_finite("loss", self.log.steps)

    def abandon(self) -> None:
        """Ends the episodes under way, as a time limit would, but leaves them out of the log."""
        self.fresh, self.in_loop, self.suspended = np.ones(self.copies, bool), False, None
        self.log.abandon()

    def begin_learning(self, steps: int = 0) -> None:
        """Refuses an agent that can only play, or a new one for which some of the next `steps` could change nothing."""
        algorithm, recipe = self.learner.algorithm, self.recipe
        check_whole(algorithm.optimizer)
        if self.busy:
            raise UsageError(
                "This agent is learning already. A callback may ask it questions, but cannot make it learn."
            )
        if isinstance(algorithm, Simulating):
            algorithm.check_task(recipe.agent)
        if steps and not (self.log.steps or recipe.vetted):
            check_budget(recipe.settings.algorithm.optimizer, self.clock_steps + steps)
        elif steps:
            self.tell_if_idle(steps)
        if source := recipe.present_source:
            self.recipe = recipe._replace(devices=source.devices)
            if source.listen_to(self) and source is not self._machine:
                self._machine = source
                self.take_as_prior()
            source.expect(manner_of(algorithm, "learning" if self.log.steps or recipe.warm_start else "blind"))

    def take_as_prior(self) -> None:
        """Tells an agent with a model that its shots so far are of another run."""
        if isinstance(algorithm := self.learner.algorithm, Informed):
            learnt = self.progress.policy
            self.progress = self.progress._replace(policy=learnt._replace(state=algorithm.as_prior(learnt.state)))

    def tell_if_idle(self, steps: int = 0, by_updates: bool = True) -> None:
        """Warns once, if some of the next `steps` can change nothing."""
        optimizer = self.recipe.settings.algorithm.optimizer
        notice = idle_notice(optimizer, self.clock_steps + steps)
        if by_updates:  # too slow for every step
            notice = notice or spent_notice(optimizer, self.progress.policy.state)
        if notice and not self._told_idle:
            self._told_idle = True
            warnings.warn(notice, stacklevel=4)

    def sound(self) -> bool:
        """Whether it is worth saving: neither diverged, nor torn by an interrupt in the middle of a step."""
        if is_used_up(self.progress) or self.progress.clock.steps != self.clock_steps:
            return False
        # An optimiser of the user's may keep random keys, or an infinite loss as the best so far.
        parts = jax.tree.leaves((self.progress.policy, self.progress.loss), is_trained)
        numbers = jax.tree.leaves([part.weights if is_trained(part) else part for part in parts])
        return all(np.isfinite(leaf).all() for leaf in numbers)

    def diagnostics(self) -> dict[str, float]:
        return self._metrics(self.progress)

    def summary(self) -> dict[str, Any]:
        model = getattr(self.progress.store, "model", None)
        imagined = {"imagination": "trusted" if model.trusted else "distrusted"} if model else {}
        return self.recipe.names() | imagined | self.scores()

    def scores(self) -> dict[str, Any]:
        log = self.log
        counts = {"steps": log.steps, "episodes": len(log), "recent_return": log.recent("return")}
        return counts | steering_scores(log.steps, log.table())

    def checkpoint(self) -> Checkpoint:
        check_whole(self.learner.algorithm.optimizer)
        loop = self._loop_snapshot()
        groups = {
            "progress": self._digests.arrays(self.progress),
            "session": {"fresh": self.fresh, "seeds": self.seeds},
        }
        header = {**self.recipe.header(), "in_loop": loop is not None}
        return Checkpoint(header, {**groups, "log": self.log.snapshot(), "loop": loop or {}})

    def close(self) -> None:
        """Suspends the loop as a checkpoint does, so that learning can go on in environments that are made anew."""
        if self.recipe.source:
            self.recipe.source.close()
        self.loop, self.suspended = None, self._loop_snapshot() if self.sound() else None
        self.in_loop = self.suspended is not None

    @property
    def _room(self) -> Room | None:
        return self.progress.policy.state.room if heeds_room(self.learner.algorithm) else None

    def _move_to(self, room: Room) -> None:
        learnt = self.progress.policy
        self.progress = self.progress._replace(policy=learnt._replace(state=learnt.state._replace(room=room)))

    def _loop_snapshot(self) -> dict[str, np.ndarray] | None:
        return self.loop.snapshot() if self.in_loop and self.suspended is None else self.suspended

    def _allowed(self, infos: Sequence[Any], ended: Sequence[bool] | None = None) -> np.ndarray | None:
        allowed = allowed_by(self.action_map, infos, ended) if self.reads_masks else None
        if allowed is not None:
            self.expect_masks()
        return allowed

    def _reported_actions(self, infos: Sequence[Any]) -> np.ndarray | None:
        actions = None
        for copy, info in enumerate(infos):
            if (action := info.get("applied_action")) is not None:
                actions = self._stepper.actions.copy() if actions is None else actions
                actions[copy] = self.action_map.rows(action)[0]
        return actions
