"""A learner at work: its progress on the device, its log on the host, and the checks on what passes between them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import Space

from steersman.agents.algorithm import Algorithm
from steersman.envs import spaces
from steersman.errors import NonFiniteError, UsageError
from steersman.replay.pieces import Pieces
from steersman.training.compiling import compiled, compiled_hastily, keep_compiled_code
from steersman.training.episodes import REPORTS, EpisodeLog
from steersman.training.informed import is_off_policy
from steersman.training.learner import Learner, Progress
from steersman.training.memory import LARGE_STORE, check_memory, release_freed_memory, size_of
from steersman.training.trees import from_arrays, to_arrays

Answer = tuple[Any, Any, Any, Any, Mapping[str, Any]]  # what `gymnasium.Env.step` returns
LARGEST = float(np.finfo(np.float32).max)
FRAMES = "store.ring.frames"  # a replay's frames, as `to_arrays` names them


class SavedFrames(NamedTuple):
    """A large replay's frames as they were last saved or loaded, so that the next save need not read them all."""

    rows: int
    digests: dict[int, str]
    cursor: np.ndarray
    steps: int


def _begin(learner: Learner, progress: Progress, frames: jax.Array, fresh: jax.Array) -> Progress:
    return learner.choose(learner.restart(progress, frames, fresh))


def _observe(learner: Learner, progress: Progress, frames: jax.Array, numbers: jax.Array) -> Progress:
    rewards, terminated, ended = numbers.T
    return learner.observe(progress, frames, rewards, terminated > 0, ended > 0)


def _step(learner: Learner, progress: Progress, frames: jax.Array, numbers: jax.Array) -> Progress:
    return learner.choose(_observe(learner, progress, frames, numbers))


init = compiled_hastily(Learner.init)
init_but_store = compiled_hastily(lambda learner, frames: learner.init(frames)._replace(store=None))
init_store = compiled(lambda learner, frames: learner.init(frames).store)  # hasty code takes 6 s to clear a GB
begin = compiled(_begin, donate=("progress",))
observe = compiled(_observe, donate=("progress",))
step = compiled(_step, donate=("progress",))


def step_in_two(learner: Learner, progress: Progress, frames: np.ndarray, numbers: np.ndarray) -> Progress:
    """`step` for images on a CPU. In one call, choosing would page in the update's large scratch memory every time."""
    return begin(learner, observe(learner, progress, frames, numbers), frames, np.zeros(len(frames), bool))


def non_finite(quantity: str, at_step: int) -> NonFiniteError:
    if quantity in ("loss", "action"):
        advice = "Learning has diverged: lower learning_rate, or scale observations and rewards."
    else:
        advice = "That step was not stored. Mend the environment or its readings, and go on."
    return NonFiniteError(f"The {quantity} at step {at_step} is NaN or infinite. {advice}")


class Session:
    def __init__(
        self,
        algorithm: Algorithm,
        seed: int,
        copies: int,
        observation_space: Space,
        action_space: Space,
        snapshot: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        keep_compiled_code()
        self.observation_space, self.action_space, self.copies = observation_space, action_space, copies
        self.learner = jax.device_put(Learner(algorithm, np.uint32(seed)))  # type: ignore[arg-type]
        self.log, self.off_policy = EpisodeLog(copies), is_off_policy(algorithm)
        self.borrowed = 0  # the steps on the clock that a warm start brought, and that were not this agent's to spend
        self.frames = np.stack([spaces.blank_frame(observation_space)] * copies)  # the latest of each copy
        shapes = init.eval_shape(self.learner, self.frames)
        check_memory(shapes)
        self._step = step_in_two if self.frames.dtype == np.uint8 and jax.default_backend() == "cpu" else step
        large = size_of(shapes.store) >= LARGE_STORE
        self._compile_ahead = large and self._step is step_in_two
        self.fresh = np.ones(copies, bool)  # the copies that need a new episode
        # Each episode has a seed of its own, so that it can be replayed without those before it.
        self.seeds = np.random.SeedSequence(seed).generate_state(1) + np.arange(copies, dtype=np.uint32)
        self._saved: SavedFrames | None = None
        if snapshot is None and not large:
            self.progress: Progress = init(self.learner, self.frames)
        elif snapshot is None:
            store = init_store(self.learner, self.frames)
            self.progress = init_but_store(self.learner, self.frames)._replace(store=store)
        else:
            self.progress = from_arrays(snapshot["progress"], shapes)
            self.fresh, self.seeds = snapshot["session"]["fresh"].copy(), snapshot["session"]["seeds"].copy()
            self.frames = np.array(self.progress.stack)[:, -1]
            self.log.restore(snapshot["log"])
            self.borrowed = int(self.progress.clock.steps) - self.log.steps
            self._note_saved(snapshot["progress"].get(FRAMES))

    def frame(self, observation: Any) -> np.ndarray:
        """A private copy of `observation` as networks will get it, if it is finite."""
        with np.errstate(over="ignore"):
            frame = spaces.to_frame(self.observation_space, observation)
        if frame.dtype != np.uint8 and not np.isfinite(frame).all():
            raise non_finite(spaces.non_finite_part(self.observation_space, observation), self.log.steps + 1)
        return frame

    def read(self, answer: Answer) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        """The frame, reward, termination, end and reports in an answer, if they are all in order."""
        if not isinstance(answer, tuple) or len(answer) != 5 or not isinstance(answer[4], Mapping):
            raise UsageError(
                "The environment's step must return (observation, reward, terminated, truncated, info), "
                "with a dict as info, as in Gymnasium."
            )
        observation, reward, terminated, truncated, info = answer
        frame, reward = self.frame(observation), _number("reward", reward)
        if not abs(reward) <= LARGEST:
            raise non_finite("reward", self.log.steps + 1)
        terminated, truncated = bool(_number("terminated", terminated)), bool(_number("truncated", truncated))
        reports = {name: _number(f"info[{name!r}]", info[name]) for name in REPORTS if info.get(name) is not None}
        return frame, reward, terminated, terminated or truncated, reports

    def take_seed(self, copy: int) -> int:
        """The seed of a copy's next episode."""
        seed = int(self.seeds[copy])
        self.seeds[copy] = (seed + self.copies) % 2**32
        return seed

    def begin(self, frames: Mapping[int, np.ndarray]) -> None:
        """Starts the given copies from these frames."""
        self.frames, chosen = self.frames.copy(), np.zeros(self.copies, bool)  # JAX may still be reading the old array
        for copy, frame in frames.items():
            self.frames[copy], chosen[copy] = frame, True
        self.progress = begin(self.learner, self.progress, self.frames, chosen)
        self.fresh = self.fresh & ~chosen

    def actions(self) -> np.ndarray:
        """The next action of each copy, in the environment's terms."""
        actions = np.array(self.progress.choice.action)
        if not np.isfinite(actions).all():
            raise non_finite("action", self.log.steps + 1)
        return spaces.to_env_action(self.action_space, actions)

    def observe(self, answers: Sequence[Answer], applied: np.ndarray | None = None) -> None:
        """Learns from each copy's answer to its action, or to the `applied` ones. Stores nothing if any is faulty.

        Those are otherwise read from `info["applied_action"]`, unless the algorithm can learn only from its own.
        A lost life ends an episode for learning, and the next starts from the same frame. The logged one goes on.
        """
        observed, rewards, terminated, ended, reports = zip(*map(self.read, answers), strict=True)
        frames = np.array(observed)
        if applied is None and self.off_policy:
            applied = self._reported_actions(answers)
        if applied is not None:
            self.progress = self.progress._replace(choice=self.progress.choice._replace(action=jax.device_put(applied)))
        numbers = np.array(list(zip(rewards, terminated, ended, strict=True)), np.float32)
        lost = [copy for copy, answer in enumerate(answers) if life_lost(answer)]
        for copy in lost:
            numbers[copy, 1:] = True
        if self._compile_ahead:  # so that the compiler's memory is gone before an update needs its own
            for function, last in ((begin, self.fresh), (observe, numbers)):
                release_freed_memory()
                function.lower(self.learner, self.progress, frames, last).compile()
            release_freed_memory()
            self._compile_ahead = False
        self.progress = self._step(self.learner, self.progress, frames, numbers)  # alg: learn
        self.frames, self.fresh = frames, np.array(ended)
        if goes_on := {copy: frames[copy] for copy in lost if not ended[copy]}:
            self.begin(goes_on)
        self.log.record(rewards, ended, reports)
        self.progress.choice.action.copy_to_host_async()  # so that one wait for the device brings both it and the loss
        if not math.isfinite(np.asarray(self.progress.loss)):
            raise non_finite("loss", self.log.steps)

    def abandon(self) -> None:
        """Ends the episodes under way, as a time limit would, but leaves them out of the log."""
        self.fresh = np.ones(self.copies, bool)
        self.log.abandon()

    def sound(self) -> bool:
        """Whether it is worth saving: neither diverged, nor torn by an interrupt in the middle of a step."""
        if self.progress.loss.is_deleted() or self.progress.clock.steps != self.log.steps + self.borrowed:
            return False
        return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((self.progress.policy, self.progress.loss)))

    def snapshot(self) -> dict[str, dict[str, Any]]:
        arrays = to_arrays(self.progress)
        if (saved := self._saved) and isinstance(frames := arrays[FRAMES], Pieces) and frames.rows == saved.rows:
            written = self.progress.store.ring.frames_written(
                saved.cursor, int(self.progress.clock.steps) - saved.steps
            )
            frames.digests = {
                at: known for at, known in saved.digests.items() if not written[at : at + saved.rows].any()
            }
        self._note_saved(arrays.get(FRAMES))
        return {
            "progress": arrays,
            "session": {"fresh": self.fresh, "seeds": self.seeds},
            "log": self.log.snapshot(),
        }

    def _reported_actions(self, answers: Sequence[Answer]) -> np.ndarray | None:
        reported = [answer[4].get("applied_action") for answer in answers]
        if all(action is None for action in reported):
            return None
        actions = np.array(self.progress.choice.action)
        for copy, action in enumerate(reported):
            if action is not None:
                actions[copy] = spaces.from_env_action(self.action_space, action)[0]
        return actions

    def _note_saved(self, frames: Any) -> None:
        if isinstance(frames, Pieces):  # whose digests are filled in as they are written
            release_freed_memory()
            cursor, steps = np.array(self.progress.store.ring.cursor), int(self.progress.clock.steps)
            self._saved = SavedFrames(frames.rows, frames.digests, cursor, steps)


def life_lost(answer: Answer) -> bool:
    lost = answer[4].get("life_lost")
    return lost is not None and bool(_number("info['life_lost']", lost))


def _number(name: str, value: Any) -> float:
    try:
        return float(value if isinstance(value, float | int) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise UsageError(f"The environment's {name} must be one number, but it is {value!r}.") from None
