"""A policy for an environment with units of its own, and the manual's provider beside cernml-coi."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import steersman
from steersman.envs.task import Devices
from steersman.export import write_policy

MATRIX = np.array([[0.01, 0], [0.02, 0.03], [-0.01, 0.02]])  # mm per µrad
STEP, WEIGHT = np.array([100, 200]), np.array([0.1, 0.1, 0.5])
MANUAL = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8").partition("## GeOFF")[2]

# The environment has metres, and 50 µrad for an action of 1. The calls are those that GeOFF makes.
HOST = f"""
import importlib.metadata, importlib.util, json
import gymnasium, numpy as np
from cernml import coi

class Line(gymnasium.Env):
    metadata = {{"render_modes": [], "cern.machine": coi.Machine.NO_MACHINE}}
    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        self.kicks = np.array([120.0, -60.0])
        return self.step(np.zeros(2, np.float32))[0], {{}}

    def step(self, action):
        assert action in self.action_space
        self.kicks += 50 * action
        return np.float32(np.dot({MATRIX.tolist()}, self.kicks) / 1000), 0.0, False, False, {{}}

assert not importlib.util.find_spec("jax") and gymnasium.__version__ < "1"
coi.register("MyLine-v0", entry_point=Line)
env = coi.make("MyLine-v0")
(entry,) = importlib.metadata.entry_points(group="cernml.custom_policies", name=env.spec.id)
provider = entry.load()()
policy = provider.load_policy(*provider.get_policy_names())
assert isinstance(provider, coi.CustomPolicyProvider) and isinstance(policy, coi.Policy)
observation, state, kicks = env.reset()[0], None, []
for _ in range(3):
    action, state = policy.predict(observation, state, deterministic=True)
    observation = env.step(action)[0]
    kicks.append(env.unwrapped.kicks.tolist())
print(json.dumps(kicks))
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Its policy undoes any kick in one step, if it can. It was trained around another orbit than the environment's."""
    spaces = {"observation_space": Box(-9, 9, (3,)), "action_space": Box(-1, 1, (2,))}
    agent = steersman.Agent("svd", **spaces, matrix=(WEIGHT[:, None] * MATRIX * STEP).tolist(), gain=1)
    devices = Devices(("A", "B"), "µrad", tuple(STEP.tolist()), tuple("xyz"), "mm", tuple(WEIGHT.tolist()), (1, 2, 3))
    agent.run.recipe = agent.run.recipe._replace(devices=devices)
    write_policy(agent, path := tmp_path_factory.mktemp("export") / "policy.py")
    return path


def test_an_adapted_policy_undoes_a_kick_in_the_environments_units(file):
    golden, sizes = np.array([500, -200, 0]), np.array([1e-3, 1e-3, -1e-3])  # µm, and the last monitor is flipped
    policy = runpy.run_path(file)["Policy"]().adapted(reference=golden, observation_scale=sizes, action_scale=[40, 20])
    seen = golden + np.array([[10, -5], [80, 10]]) @ MATRIX.T / sizes
    assert_allclose(policy.predict(seen)[0], [[-0.25, 0.25], [-1, -0.25]], atol=1e-4)
    assert_allclose(policy.predict(seen[0].tolist())[0], [-0.25, 0.25], atol=1e-4)
    for wrong in ([1.0], [1, 2, np.nan]):
        with pytest.raises(ValueError, match="The observation must be"):
            policy.predict(wrong)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"reference": [0, 0]}, "each of the 3 readings"), ({"reference": None}, "a number"), ({"action_scale": 0}, "0")],
)
def test_a_wrong_scale_is_refused(file, wrong, message):
    with pytest.raises(ValueError, match=message):
        runpy.run_path(file)["Policy"]().adapted(**{"reference": 0, "observation_scale": 1, "action_scale": 1} | wrong)


@pytest.mark.heavy
def test_the_manuals_provider_steers_an_environment_of_cernml_coi(file, tmp_path, missing):
    numpy = "numpy==1.26.4" if sys.version_info < (3, 13) else "numpy"  # GeOFF's, where it has a wheel
    packages = [numpy, "cernml-coi==0.9.6", "gymnasium==0.29.1", "cloudpickle", "farama-notifications"]
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path]
    if (installed := subprocess.run([*pip, *packages, "typing-extensions"], capture_output=True, text=True)).returncode:
        missing(f"cernml-coi cannot be installed: {installed.stderr}")
    provider, project = (re.search(rf"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "toml"))
    ((group, entries),) = tomllib.loads(project)["project"]["entry-points"].items()
    ((name, target),) = entries.items()
    for path, text in {
        "my_line/policy.py": file.read_text("utf-8"),
        "my_line/provider.py": provider,
        "my_line-1.dist-info/METADATA": "Name: my_line\nVersion: 1\n",
        "my_line-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {target}\n",
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text, "utf-8")
    command = [os.path.realpath(sys.executable), "-E", "-S", "-c", HOST]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_allclose(json.loads(done.stdout), [[70, -35], [20, -10], [0, 0]], atol=0.01)
