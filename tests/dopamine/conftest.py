from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete


@pytest.fixture
def load(require, monkeypatch):
    """`load_gin_configs` for bindings alone. Whatever the test loads or registers is forgotten afterwards."""
    from steersman.dopamine import factories, load_gin_configs
    from steersman.dopamine.config import Config

    gin = require("gin")
    require("tensorboardX")
    monkeypatch.setattr(Config, "current", Config())
    with mock.patch.dict(factories.REGISTERED):
        yield lambda *given: load_gin_configs(
            [path for path in given if isinstance(path, Path)], [text for text in given if isinstance(text, str)]
        )
    gin.clear_config()


@pytest.fixture
def resolve(load, monkeypatch, tmp_path):
    """The flat settings of an experiment, built with stand-ins for the compiled learner and the heavy simulators."""
    from steersman.dopamine.factories import create_either_runner
    from steersman.envs.atari import AtariEnv
    from steersman.envs.dmc import ControlEnv
    from steersman.envs.joystick import joystick_space

    def game(self, name, preprocessing, render_mode=None):
        self.name, self.preprocessing = name, preprocessing
        self.observation_space = Box(0, 255, (84, 84, 1), np.uint8)
        self.action_space = joystick_space() if preprocessing.continuous else Discrete(6)

    def control(self, name, preprocessing, render_mode=None):
        self.name, self.preprocessing, self.action_space = name, preprocessing, Box(-1, 1, (6,))
        self.observation_space = Box(0, 255, (84, 84, 3), np.uint8) if preprocessing.pixels else Box(-9, 9, (17,))

    def simulator(name, **options):
        shapes = {"HalfCheetah-v5": (17, Box(-1, 1, (6,))), "LunarLander-v3": (8, Discrete(4))}
        if name not in shapes:
            return make(name, **options)
        env = gymnasium.Env()
        env.observation_space, env.action_space = Box(-9, 9, shapes[name][:1]), shapes[name][1]
        return env

    make = gymnasium.make
    monkeypatch.setattr(gymnasium, "make", simulator)
    monkeypatch.setattr(AtariEnv, "__init__", game)
    monkeypatch.setattr(ControlEnv, "__init__", control)
    monkeypatch.setattr("steersman.run.run.first_progress", mock.MagicMock())
    monkeypatch.setattr("steersman.run.run.stepper_for", mock.Mock())

    def settings(*given, agent=None):
        load(*given)
        parts = create_either_runner(tmp_path / "run", agent).settings
        return parts["agent"] | {f"{part}.{name}": parts[part][name] for part in parts for name in parts[part]}

    return settings
