"""Atari games, preprocessed as Machado et al. 2018 advise. Needs the extra `atari`; does not import JAX."""

import collections
import copy
import dataclasses
import re
import zlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.utils import EzPickle
from pydantic import Field

from steersman.envs.joystick import event_of, joystick_space
from steersman.errors import UsageError, check_no_options, import_extra, unknown
from steersman.options import NONZERO, Count, Share, Whole, checked, configure, option

STICKINESS = 0.25
MOST_NO_OPS = 30
LONGEST_GAME = 27_000  # steps: half an hour
STALLED_AFTER = 100  # steps that show no new screen
NOOP, FIRE = 0, 1  # in the games that can fire
TWO_PLAYERS_ONLY = ("combat", "joust", "maze_craze", "warlords")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    sticky_actions: bool = option(True, "on each frame, the previous action is repeated with a chance of 0.25")
    terminal_on_life_loss: bool = option(False, "a lost life is a terminal for learning", only_if={"ppo": False})
    ppo: bool = option(False, "as PPO's papers: no-ops at the start, FIRE before each life, and life loss terminal")
    frame_skip: Annotated[Count, Field(le=1000)] = option(4, "frames for which each action is held")
    screen_size: Annotated[Count, Field(ge=2, le=1000)] = option(84, "the side of the grey image, in pixels")
    max_episode_steps: Whole = option(LONGEST_GAME, "steps after which a game is truncated; 0 is never")
    no_ops: Annotated[Whole, Field(le=1000)] = option(0, "each game begins with up to so many idle steps, at random")
    continuous: bool = option(False, "an action is the joystick's radius and angle, and the push on its button")
    threshold: Annotated[Share, Field(lt=1)] = option(
        0.5, "the push that closes a contact", only_if={"continuous": True}
    )
    eval_epsilon: Share = option(0.001, "the chance of a random action in evaluation")
    stall_steps: Whole = option(
        STALLED_AFTER,
        "in evaluation, steps with no new screen after which actions are random; 0 is never",
        only_if={"eval_epsilon": NONZERO},
    )


class AtariEnv(gymnasium.Env, EzPickle):
    """One episode is one whole game, with raw rewards. Its seed and actions decide all of it.

    The emulator is deterministic: the randomness of sticky actions and no-ops is this class's own.
    """

    metadata = {"replayable": True, "render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, name: str, preprocessing: Preprocessing, render_mode: str | None = None) -> None:
        EzPickle.__init__(self, name, preprocessing, render_mode)
        ale_py, _ = import_extra("ale_py", "atari"), import_extra("cv2", "atari")
        roms = {_name(rom): rom for rom in ale_py.roms.get_all_rom_ids() if rom not in TWO_PLAYERS_ONLY}
        if name not in roms:
            raise unknown("Atari game", name, roms)
        self.name, self.preprocessing = name, preprocessing
        self.render_mode = checked("render_mode", render_mode, Literal["rgb_array"] | None)
        self.metadata = {**self.metadata, "render_fps": max(60 // preprocessing.frame_skip, 1)}
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.loadROM(ale_py.roms.get_rom_path(roms[name]))
        self._switched_on = self.ale.cloneState(include_rng=True)
        self._actions = self.ale.getLegalActionSet() if preprocessing.continuous else self.ale.getMinimalActionSet()
        self.action_space = joystick_space() if preprocessing.continuous else Discrete(len(self._actions))
        self.observation_space = Box(0, 255, (preprocessing.screen_size,) * 2 + (1,), np.uint8)
        # Some games draw their sprites on alternate frames.
        self._screens: collections.deque[np.ndarray] = collections.deque(maxlen=min(preprocessing.frame_skip, 2))
        self._held, self._steps = (NOOP, 1.0), 0

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        check_no_options(self.name, options)
        super().reset(seed=seed)
        # The console's reset keeps its memory. Loading the game afresh would clear it too, but takes 20 times as long.
        self.ale.restoreState(self._switched_on)
        self.ale.reset_game()
        self._held, self._steps = (NOOP, 1.0), 0
        self._screens.clear()
        self._screens.append(self.ale.getScreenGrayscale())
        if most := self.preprocessing.no_ops:
            self._hold(NOOP, self.preprocessing.frame_skip * int(self.np_random.integers(most + 1)))
        if self.preprocessing.ppo:
            self._hold(NOOP, int(self.np_random.integers(1, MOST_NO_OPS + 1)))
            self._serve()
        return self._image(), {"lives": self.ale.lives()}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if not self._screens:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        settings, lives = self.preprocessing, self.ale.lives()
        if settings.continuous and (numbers := np.asarray(action)).dtype.kind in "iuf":
            action = numbers.astype(np.float32)
        if not self.action_space.contains(action):
            raise UsageError(f"The action {action!r} is not in {self.action_space}.")
        event, strength = (event_of(action, settings.threshold), action[0]) if settings.continuous else (action, 1)
        reward = self._hold(int(event), settings.frame_skip, float(strength))
        life_lost = (settings.terminal_on_life_loss or settings.ppo) and self.ale.lives() < lives
        # Some games show their last life gone a little before they are over.
        if life_lost and settings.ppo and self.ale.lives():
            reward += self._hold(NOOP, settings.frame_skip) + self._serve()
        self._steps += 1
        over, info = self.ale.game_over(), {"lives": self.ale.lives()}
        if life_lost and not over:
            info["life_lost"] = True
        if settings.continuous:
            info["event"] = event
        return self._image(), reward, over, not over and 0 < settings.max_episode_steps <= self._steps, info

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def _hold(self, action: int, frames: int, strength: float = 1.0) -> float:
        """The reward of so many frames, or of those until the game is over or a life that is terminal is lost.

        In the games that are played with a paddle, it turns at a speed in proportion to `strength`.
        """
        settings, lives, reward = self.preprocessing, self.ale.lives(), 0.0
        for chance in self.np_random.random(frames):
            if not settings.sticky_actions or chance >= STICKINESS:
                self._held = action, strength
            reward += self.ale.act(self._actions[self._held[0]], self._held[1])
            self._screens.append(self.ale.getScreenGrayscale())
            if self.ale.game_over() or (settings.terminal_on_life_loss and self.ale.lives() < lives):
                break
        return reward

    def _serve(self) -> float:
        """Presses FIRE and then the next button, for the games that wait for one of them."""
        if self._actions[FIRE].name != "FIRE":
            return 0.0
        return sum(self._hold(action, self.preprocessing.frame_skip) for action in (FIRE, FIRE + 1))

    def _image(self) -> np.ndarray:
        return pooled(self._screens, self.preprocessing.screen_size)


def pooled(screens: Sequence[np.ndarray], size: int) -> np.ndarray:
    """The brighter of the first and the last of the grey `screens` at each pixel, as a square image."""
    cv2 = import_extra("cv2", "atari")
    return cv2.resize(np.maximum(screens[0], screens[-1]), (size, size), interpolation=cv2.INTER_AREA)[..., None]


class Nudged(gymnasium.Wrapper):
    """A game for evaluation: a random action now and then, and at once where the game has stalled.

    A policy that never serves would otherwise wait thousands of steps for the random action that does.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._game: Any = env.unwrapped
        self._random = copy.deepcopy(env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._random.seed(None if seed is None else seed + 2**32)  # not the numbers that make actions stick
        self._seen: set[int] = set()
        self._idle = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        settings = self._game.preprocessing
        if 0 < settings.stall_steps <= self._idle or self._random.np_random.random() < settings.eval_epsilon:
            action = self._random.sample()
        answer, screen = self.env.step(action), zlib.crc32(self._game.ale.getScreen())
        self._idle = self._idle + 1 if screen in self._seen else 0
        self._seen.add(screen)
        return answer


def for_evaluation(env: gymnasium.Env) -> gymnasium.Env:
    """`env` as a deterministic policy should meet it: nudged if it is a game, and else as it is."""
    game = env.unwrapped
    return Nudged(env) if isinstance(game, AtariEnv) and game.preprocessing.eval_epsilon else env


def make_game(name: str, /, render_mode: str | None = None, **options: Any) -> AtariEnv:
    if other := re.fullmatch(r"(?:ale_py:)?(?:ALE/)?(\w+?)(?:NoFrameskip|Deterministic)?-v([04])", name):
        how = " with sticky_actions=false" if other[2] == "4" else ""
        raise UsageError(f"{name} is an old name, with its own way to skip frames. Use ALE/{other[1]}-v5{how}.")
    if options.get("max_episode_steps", 0) is None:
        options["max_episode_steps"] = 0
    if options.get("ppo") is True and options.get("terminal_on_life_loss") is False:
        del options["terminal_on_life_loss"]  # its default, as a saved agent records it
    return AtariEnv(name.removeprefix("ale_py:"), configure(Preprocessing(), options, name), render_mode)


def is_atari(name: str) -> bool:
    """Whether `name` can only mean an Atari game, be it one that `make_game` accepts or not."""
    if spec := gymnasium.registry.get(name):
        return str(spec.entry_point).startswith("ale_py.")
    return bool(re.fullmatch(r"(ALE/|ale_py:).*|\w+(NoFrameskip|Deterministic)-v\d", name))


def _name(rom: str) -> str:
    return f"ALE/{rom.title().replace('_', '')}-v5"
