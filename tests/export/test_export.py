"""Exported files against `Agent.predict`, on observations that the export's own trial has not seen."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal

import steersman
from steersman import UsageError
from steersman.agents.registry import AGENTS
from steersman.core.informed import Simulating
from steersman.envs.task import Devices
from steersman.export import sources, write_policy
from steersman.options import options_of
from steersman.run.settings import defaults

VECTOR, IMAGE = Box(-50, 50, (4,)), Box(0, 255, (2, 12, 10), np.uint8)
LEVERS, CHOICES = Box(np.float32([0, -1, -2]), np.float32([2, 1, 0.5])), Discrete(4, start=-1)
NETWORKS = [name for name in AGENTS if "hidden_sizes" in options_of(defaults(name))]


def stirred(name, observation_space=VECTOR, action_space=None, **options):
    """An agent with random weights and scaling, so that no bias is 0 and no statistic is at its start."""
    known, rng = options_of(defaults(name)), np.random.default_rng(0)
    action_space = action_space or (LEVERS if "continuous" in defaults(name).algorithm.handles else CHOICES)
    small = {key: value for key, value in {"hidden_sizes": (8, 6), "replay_capacity": 2000}.items() if key in known}
    spaces = {"observation_space": observation_space, "action_space": action_space}
    spaces = {"env": "awake"} if isinstance(defaults(name).algorithm, Simulating) else spaces
    agent = steersman.Agent(name, **spaces, **{**small, **options})

    def stir(spread):
        return lambda leaf: leaf if leaf.dtype != np.float32 else np.float32(leaf + spread(leaf.shape))

    session = agent.run
    state, scalers = jax.device_get(session.progress.policy)
    size = 0.5 if action_space is CHOICES else 0.05  # enough for the best choice to vary, too little to saturate
    state = jax.tree.map(stir(lambda shape: size * rng.normal(size=shape)), state)
    scalers = jax.tree.map(stir(lambda shape: rng.uniform(1, 9, shape)), scalers)
    scalers = scalers._replace(strides=jax.tree.map(lambda strides: 1 / strides, scalers.strides))  # at most 1
    session.progress = session.progress._replace(policy=session.progress.policy._replace(state=state, scalers=scalers))
    return agent


def observations(space, count=40):
    rng = np.random.default_rng(1)
    if space.dtype == np.uint8:
        lit = rng.uniform(size=(count, *space.shape)) < rng.uniform(size=(count, 1, 1, 1)) ** 4  # most are sparse
        return (lit * rng.integers(256, size=lit.shape)).astype(np.uint8)
    return rng.normal(5, 6, (count, *space.shape)).astype(np.float32)


def exported(agent, folder, format):
    """The file as a function of a batch."""
    path = folder / f"{format}.{'onnx' if format == 'onnx' else 'py'}"
    assert write_policy(agent, path, format) <= 1e-5
    if format == "onnx":
        session = sys.modules["onnxruntime"].InferenceSession(path)
        return lambda batch: session.run(["action"], {"observation": batch})[0]
    policy = runpy.run_path(path)["Policy"]()
    if format == "numpy":
        return lambda batch: policy.predict(batch)[0]
    return lambda batch: policy(sys.modules["torch"].tensor(batch)).detach().numpy()


def check_formats(agent, folder, formats=("numpy", "onnx", "torch")):
    batch = observations(agent.observation_space)
    expected, stacks = agent.predict(batch, deterministic=True)
    assert len(np.unique(expected, axis=0)) > 1
    for format in formats:
        inputs = batch
        if stacks is not None and format != "numpy":
            inputs = np.stack([0 * batch] * (stacks.shape[1] - 1) + [batch], 1)
        actions = exported(agent, folder, format)(inputs)
        assert actions.shape == expected.shape
        assert_allclose(actions, expected, rtol=0, atol=1e-5, err_msg=format)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("ppo", "numpy"),
        *(pytest.param("pqn", format, marks=pytest.mark.heavy) for format in ("numpy", "onnx", "torch")),
    ],
)
def test_a_memory_passes_from_step_to_step(name, format, tmp_path, request):
    if format != "numpy":
        request.getfixturevalue("extras")
    agent, path = stirred(name, memory="gru", memory_size=5), tmp_path / ("p.onnx" if format == "onnx" else "p.py")
    write_policy(agent, path, format)
    policy = sys.modules["onnxruntime"].InferenceSession(path) if format == "onnx" else runpy.run_path(path)["Policy"]()
    ours, theirs = None, np.zeros((8, 9), np.float32) if format == "onnx" else None
    for step, batch in enumerate(observations(VECTOR).reshape(5, 8, 4)):
        starts = np.arange(8) == (step if format == "numpy" else -1)
        expected, ours = agent.predict(batch, ours, starts, deterministic=True)
        if format == "onnx":
            actions, theirs = policy.run(["action", "next_memory"], {"observation": batch, "memory": theirs})
        elif format == "torch":
            actions, theirs = (x.detach() for x in policy(sys.modules["torch"].tensor(batch), theirs))
        else:
            actions, theirs = policy.predict(batch, theirs, starts)
        assert_allclose(actions, expected, atol=1e-5)
        assert_allclose(theirs, ours, atol=1e-5)
    assert abs(agent.predict(batch, deterministic=True)[1] - ours).max() > 0.01


@pytest.fixture
def extras(require):
    return [require(module) for module in ("onnx", "onnxruntime", "torch")]


@pytest.fixture(scope="module")
def naf():
    agent = stirred("per-naf2", preset="steering")
    names = ('K"1', "K2\n'''", "{{ 3 }}\\")
    devices = Devices(names, "µrad", (1, 2, 3), ("a", "b", "c", "d"), "mm", (1, 1, 1, 10), (0, 0, 1, 2))
    agent.run.recipe = agent.run.recipe._replace(devices=devices)
    return agent


@pytest.mark.heavy
@pytest.mark.parametrize("name", NETWORKS)
def test_every_agent_with_a_network_exports_in_every_format(name, tmp_path, extras):
    if getattr(options_of(defaults(name)).get("augment"), "value", False):  # which needs images
        check_formats(stirred(name, IMAGE, hidden_sizes=(8,)), tmp_path)
    else:
        check_formats(stirred(name), tmp_path)


class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.LayerNorm()(nn.Dense(6)(x))
        return jnp.concatenate([nn.gelu(x[:, ::-2]), nn.elu(x[:, :2]), nn.softplus(x), jnp.ones((len(x), 1))], 1)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "space", "options"),
    [
        ("naf2", IMAGE, {"network": "impala", "hidden_sizes": (8,)}),
        ("ppo", IMAGE, {"frame_stack": 2}),
        ("ppo", VECTOR, {"network": "fourier", "fourier_order": 1}),
        ("ppo", VECTOR, {"network": Own(), "activation": "silu"}),
        ("sac", IMAGE, {"network": "sac-ae"}),
        ("naf", VECTOR, {"mixture": "top-k", "num_experts": 3, "top_k": 2}),
        ("ppo", VECTOR, {"mixture": "simplicial", "num_experts": 2}),
        ("ppo", IMAGE, {"mixture": "soft", "num_experts": 2, "big_experts": True, "hidden_sizes": (8,)}),
        ("svd", VECTOR, {"matrix": [[1, 0, 0], [2, 1, 0], [0, 3, 1], [1, 1, 9]], "action_space": Box(-2, 2, (3,))}),
        ("naf", Box(-9, 9, (2, 2)), {"action_space": Box(-1, 1, (1,))}),
    ],
    ids=[
        "impala twins",
        "stacked images",
        "fourier",
        "own network",
        "pixel sac",
        "top-k",
        "simplicial",
        "big experts",
        "svd",
        "one action",
    ],
)
def test_other_torsos_and_shapes_export(name, space, options, tmp_path, extras):
    check_formats(stirred(name, space, **options), tmp_path)


@pytest.mark.heavy
@pytest.mark.parametrize("format", ["onnx", "torch"])
@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("dqn", MultiDiscrete([2, 3], start=[1, -1])),
        ("ppo", Dict(a=MultiDiscrete([2, 3]), b=Box(-1, 3, (2,)))),
        ("td3", Box(-200, 200, (2,), np.int32)),
    ],
    ids=["joint", "mixed", "rounded"],
)
def test_actions_of_several_parts_export(name, space, format, tmp_path, extras):
    agent, batch = stirred(name, VECTOR, space), observations(VECTOR)
    expected = np.column_stack(jax.tree.leaves(agent.predict(batch, deterministic=True)[0]))
    assert len(np.unique(expected, axis=0)) > 1
    assert_allclose(exported(agent, tmp_path, format)(batch), expected, atol=1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize("format", ["onnx", "torch"])
def test_a_picture_in_a_dict_and_a_mask_export(format, tmp_path, extras):
    agent, rng = stirred("dqn", Dict(camera=IMAGE, gauges=VECTOR), CHOICES), np.random.default_rng(0)
    batch = {"camera": observations(IMAGE), "gauges": observations(VECTOR)}
    masks = rng.permuted(np.tile([True, True, False, False], (40, 1)), axis=1)
    agent.act(first := {key: part[0] for key, part in batch.items()}, action_masks=masks[0])
    agent.observe(0, first, True, False)
    flat = np.column_stack([batch["camera"].reshape(40, -1), batch["gauges"], masks])
    actions = exported(agent, tmp_path, format)(flat)
    assert_array_equal(actions, agent.predict(batch, deterministic=True, action_masks=masks)[0])
    assert masks[np.arange(40), actions - CHOICES.start].all()


@pytest.mark.heavy
def test_an_image_and_a_mask_export_to_onnx(tmp_path, extras):
    agent, batch = stirred("dqn", IMAGE, CHOICES), observations(IMAGE)
    masks = np.random.default_rng(0).permuted(np.tile([True, True, False, False], (40, 1)), axis=1)
    agent.act(batch[0], action_masks=masks[0])
    actions = exported(agent, tmp_path, "onnx")(np.column_stack([batch.reshape(40, -1), masks]))
    assert_array_equal(actions, agent.predict(batch, deterministic=True, action_masks=masks)[0])


def test_the_numpy_file_predicts_as_the_agent_does(naf, tmp_path):
    check_formats(naf, tmp_path, ["numpy"])
    policy, one = runpy.run_path(tmp_path / "numpy.py")["Policy"](), observations(VECTOR)[0]
    action, state = policy.predict(one.tolist(), state=None, episode_start=None, deterministic=True)
    assert LEVERS.contains(action) and state is None
    assert_allclose(action, naf.predict(one, deterministic=True)[0], atol=1e-5)
    assert (tmp_path / "numpy.py").stat().st_size < 16_300  # no target network, optimiser or value head
    for wrong in ([1, 2, 3], [1, 2, 3, np.nan]):
        with pytest.raises(ValueError, match="finite numbers of shape"):
            policy.predict(wrong)


def test_the_numpy_file_knows_its_devices_and_their_names_stay_text(naf, tmp_path):
    write_policy(naf, tmp_path / "policy.py")
    make, knobs = runpy.run_path(tmp_path / "policy.py")["Policy"], naf.run.recipe.devices.knobs
    policy = make(knobs=knobs, readings="abcd")
    assert policy.observation({"d": 3, "c": 3, "b": 3, "a": 3, "other": 0}).tolist() == [3, 3, 2, 10]
    assert policy.changes([1, -1, 0.5]) == dict(zip(knobs, [1, -2, 1.5], strict=True))
    with pytest.raises(ValueError, match="trained on the readings"):
        make(readings="abdc")


def test_the_numpy_file_takes_nested_observations_and_carries_its_frame_stack(tmp_path):
    space = Dict(z=Box(-9, 9, (2,)), a=Tuple([Discrete(3, start=2), MultiDiscrete([2, 3])]))
    agent = stirred("ddpg", space, Box(-0.1, 0.1, (2, 1), np.float64), frame_stack=3)
    write_policy(agent, tmp_path / "policy.py")
    policy, own, theirs = runpy.run_path(tmp_path / "policy.py")["Policy"](), None, None
    space.seed(0)
    for step in range(6):
        action, own = policy.predict(observation := space.sample(), own, step == 4)
        expected, theirs = agent.predict(observation, theirs, step == 4, deterministic=True)
        assert agent.action_space.contains(action) and action.dtype == np.float64
        assert_allclose(action, expected, atol=1e-6)


@pytest.mark.heavy
def test_the_numpy_file_runs_where_there_is_only_numpy(naf, tmp_path):
    write_policy(naf, tmp_path / "policy.py")
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / package.name).symlink_to(package)
    script = (
        "import importlib.util, sys; sys.path.append(''); assert not importlib.util.find_spec('jax');"
        "from policy import Policy; print(Policy().predict([1, 2, 3, 4])[0].tolist())"
    )
    python = os.path.realpath(sys.executable)
    printed = subprocess.run([python, "-I", "-S", "-c", script], cwd=tmp_path, check=True, capture_output=True).stdout
    assert_allclose(json.loads(printed), naf.predict(np.float32([1, 2, 3, 4]), deterministic=True)[0], atol=1e-5)


def test_a_wrong_translation_is_not_written(naf, tmp_path, monkeypatch):
    monkeypatch.setitem(sources.SPELLINGS["numpy"], "tanh", "np.sin({0})")
    with pytest.raises(UsageError, match="differs from the agent"):
        write_policy(naf, tmp_path / "policy.py")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [("policy.py", "nunpy", "Did you mean 'numpy'"), ("policy.pt", "torch", "ends in .py")],
)
def test_a_mistake_is_named(naf, tmp_path, name, format, message):
    with pytest.raises(UsageError, match=message):
        write_policy(naf, tmp_path / name, format)


@pytest.mark.parametrize(("name", "operation"), [("response", "lu"), ("cobyla", ".*")])
def test_an_agent_that_iterates_or_searches_is_refused(tmp_path, name, operation):
    with pytest.raises(UsageError, match=f"cannot be exported.*'{operation}'"):
        write_policy(stirred(name, action_space=Box(-1, 1, (3,))), tmp_path / "policy.py")


@pytest.mark.heavy
def test_onnx_carries_the_devices(naf, tmp_path, extras):
    write_policy(naf, tmp_path / "policy.onnx", "onnx")
    notes = extras[1].InferenceSession(tmp_path / "policy.onnx").get_modelmeta().custom_metadata_map
    interface = json.loads(notes["interface"])
    assert (interface["devices"]["knob_unit"], interface["devices"]["step"]) == ("µrad", [1, 2, 3])
    assert interface["action"]["high"] == [2, 1, 0.5]


@pytest.mark.heavy
def test_the_exported_q_network_gives_the_agents_values_and_their_gradients(naf, tmp_path, require):
    torch = require("torch")
    write_policy(naf, tmp_path / "policy.py", "torch")
    names, batch = runpy.run_path(tmp_path / "policy.py"), observations(VECTOR)
    network, actions = names["Policy"](), np.random.default_rng(2).uniform(LEVERS.low, LEVERS.high, (40, 3))
    assert isinstance(network, names["QNetwork"])
    states = torch.tensor(batch)
    assert_allclose(network.forward_v(states).detach(), naf.value(batch), atol=1e-5)
    q = network.forward_q(states, torch.tensor(actions))
    assert_allclose(q.detach(), naf.q_value(batch, actions), rtol=1e-5, atol=1e-5)
    q.sum().backward()
    assert all(weights.grad.abs().max() > 0 for weights in network.parameters())
    inputs = (states[:2].double().requires_grad_(), torch.tensor(actions[:2], requires_grad=True))
    assert torch.autograd.gradcheck(network.double().forward_q, inputs)


@pytest.mark.heavy
def test_a_q_network_has_the_quadratic_form_and_can_be_trained(require):
    torch = require("torch")
    from steersman.export import QNetwork

    class Fixed(torch.nn.Module):
        def forward(self, observations):  # V = 5, μ = 0 and L = [[1, 0], [2, 3]]
            return torch.tensor([[[5.0, 0, 0, 1, 3, 2]]])

    assert_array_equal(QNetwork(1, 2, body=Fixed()).forward_q(torch.zeros(1, 1), torch.ones(1, 2)), [5 - 9])
    torch.manual_seed(0)
    network = QNetwork(2, 2, (16,), low=-2, high=2)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(300):
        states, actions = torch.rand(64, 2) * 2 - 1, torch.rand(64, 2) * 4 - 2
        loss = (network.forward_q(states, actions) + (actions + states).square().sum(1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert_allclose(network.forward_mu(states).detach(), -states, atol=0.15)


@pytest.mark.heavy
def test_a_policy_for_pytorch_works_where_its_default_is_double(naf, tmp_path, require, request):
    """Importing Xopt makes it so."""
    torch = require("torch")
    before = torch.get_default_dtype()
    request.addfinalizer(lambda: torch.set_default_dtype(before))
    torch.set_default_dtype(torch.float64)
    write_policy(naf, tmp_path / "policy.py", "torch")
    network, batch = runpy.run_path(tmp_path / "policy.py")["Policy"](), observations(VECTOR)
    actions = np.random.default_rng(2).uniform(LEVERS.low, LEVERS.high, (40, 3))
    q = network.forward_q(torch.tensor(batch), torch.tensor(actions))
    assert_allclose(q.detach(), naf.q_value(batch, actions), rtol=1e-5, atol=1e-5)
