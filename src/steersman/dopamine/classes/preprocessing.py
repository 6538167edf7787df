"""Dopamine's wrappers, for environments that the user has made."""

import collections
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from steersman.dopamine.config import Arguments
from steersman.dopamine.env_adapter import Environment
from steersman.dopamine.overrides import refuse_overrides
from steersman.envs.atari import AtariEnv, pooled
from steersman.errors import UsageError, import_extra


class GymPreprocessing(Environment):
    """A Gymnasium `environment` with Dopamine's interface. Its time limit sets `game_over`, but is not terminal."""

    def __init__(self, environment: Any, use_legacy_gym: bool = False) -> None:
        super().__init__(_checked(environment, use_legacy_gym))

    @property
    def metadata(self) -> dict[str, Any]:
        """That of the environment inside."""
        return self.environment.metadata


class AtariPreprocessing:
    """Holds each action for `frame_skip` frames of an `environment` of ale-py, and gives grey, square images.

    They are `screen_size` pixels wide. With `terminal_on_life_loss`, a lost life is terminal although the game goes on.
    What is left at None comes from the gin files, or else is 4 frames, 84 pixels and lives that are not terminal.
    """

    def __init_subclass__(cls) -> None:
        refuse_overrides(cls, ("_fetch_grayscale", "_pool_and_resize"), "Override reset and step.")

    def __init__(
        self,
        environment: Any,
        frame_skip: int | None = None,
        terminal_on_life_loss: bool | None = None,
        screen_size: int | None = None,
        use_legacy_gym: bool = False,
    ) -> None:
        given = Arguments.unless_none(
            "AtariPreprocessing",
            frame_skip=frame_skip,
            terminal_on_life_loss=terminal_on_life_loss,
            screen_size=screen_size,
        )
        self.frame_skip, self.screen_size = given["frame_skip"], given["screen_size"]
        self.terminal_on_life_loss = given["terminal_on_life_loss"]
        self.environment, self.game_over, self.lives = _checked(environment, use_legacy_gym), False, 0
        self._game: Any = getattr(environment, "unwrapped", getattr(environment, "env", None))
        if isinstance(self._game, AtariEnv) or not hasattr(self._game, "ale"):
            raise UsageError(f'{environment} is no raw game. Give gymnasium.make("ALE/Pong-v5", frameskip=1) or such.')
        import_extra("cv2", "atari")
        self.observation_space = Box(0, 255, (self.screen_size, self.screen_size, 1), np.uint8)
        self._screens: collections.deque[np.ndarray] = collections.deque(maxlen=min(self.frame_skip, 2))
        self._seeding: dict[str, int] = {}

    def __getattr__(self, name: str) -> Any:
        if name in ("action_space", "metadata", "spec", "close", "render"):
            return getattr(self.environment, name)
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def seed(self, seed: int) -> None:
        """The `seed` decides the games from the next one on."""
        self._seeding = {"seed": seed}

    def reset(self) -> np.ndarray:
        """Begins a game, and gives its first image."""
        self.environment.reset(**self._seeding)
        self._seeding, self.game_over = {}, False
        self._screens.clear()
        self._look()
        return pooled(self._screens, self.screen_size)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, Any]:
        """Holds `action`. Gives the image, the sum of the rewards, whether the step is terminal, and the info."""
        total, lives = 0.0, self.lives
        for _ in range(self.frame_skip):
            _, reward, terminated, truncated, info = self.environment.step(action)
            self._look()
            total, self.game_over = total + reward, bool(terminated or truncated)
            terminal = bool(terminated or (self.terminal_on_life_loss and self.lives < lives))
            if terminal or self.game_over:
                break
        return pooled(self._screens, self.screen_size), total, terminal, info

    def _look(self) -> None:
        self._screens.append(np.empty(self.environment.observation_space.shape[:2], np.uint8))
        self._game.ale.getScreenGrayscale(self._screens[-1])
        self.lives = self._game.ale.lives()


def _checked(environment: Any, use_legacy_gym: bool) -> Any:
    if use_legacy_gym:
        raise UsageError("The old Gym is not supported. Make the environment with Gymnasium, without use_legacy_gym.")
    if isinstance(environment, Environment | AtariPreprocessing):
        raise UsageError("This environment has Dopamine's interface already. Use it as it is.")
    return environment
