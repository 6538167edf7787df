"""Checkpoints whose replay is saved in pieces, at a small size, and learning across lost lives."""

import os
import re
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import assert_same_run, drawn, rows

import steersman
from steersman import UsageError
from steersman.run import stepper
from steersman.storage import archive, checkpoint, pieces, tensor_file, trees
from steersman.storage.run_folder import RunFolder

pytestmark = pytest.mark.heavy

OPTIONS = {"network": "mlp", "hidden_sizes": (4,), "replay_capacity": 400, "frame_stack": 2, "batch_size": 4}


class Arcade(gymnasium.Env):
    """Each game pays 4, 7, 1, 1, 1 and loses a life on its second step. A corner shows the step, and one row noise."""

    metadata = {"replayable": True, "render_modes": []}
    observation_space, action_space = Box(0, 255, (8, 8), np.uint8), Discrete(2)

    def show(self):
        screen = np.full((8, 8), self.steps + 1, np.uint8)
        screen[-1] = self.np_random.integers(256, size=8)
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        return self.show(), {1: 4, 2: 7}.get(self.steps, 1), self.steps == 5, False, {"life_lost": self.steps == 2}


def new():
    return steersman.Agent("dqn", Arcade, clip_rewards=True, warmup_steps=20, **OPTIONS)


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    """Only the frames are large, and they make 41 pieces of 10."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trees, "LARGE_BYTES", 10_000)
        patch.setattr(pieces, "PIECE_BYTES", 640)
        yield


def learn(agent, steps, out):
    agent.learn(steps)
    RunFolder(out).write_checkpoint(agent.run.checkpoint())
    return {path.name: path.stat().st_ino for path in out.glob("checkpoints/blocks/*")}


def frames(agent):
    return np.array(agent.run.progress.store.ring.frames)


def test_a_lost_life_is_a_terminal_for_learning_but_the_log_has_whole_games_and_raw_rewards():
    own, env = new(), Arcade()
    for _ in range(2):
        observation, over = env.reset()[0], False
        while not over:
            observation, reward, over, truncated, info = env.step(own.act(observation))
            own.observe(reward, observation, over, truncated, info=info)
    for agent in (own, new().learn(10)):
        assert (agent.episodes["length"].tolist(), agent.episodes["return"].tolist()) == ([5, 5], [14, 14])
        batch = drawn(agent)
        assert rows(batch.obs[..., 0, 0], batch.reward, batch.discount, batch.next_obs[..., 0, 0]) == {
            (0, 1, 1, 0.99, 1, 2),
            (1, 2, 1, 0, 2, 3),
            (0, 3, 1, 0.99, 3, 4),
            (3, 4, 1, 0.99, 4, 5),
            (4, 5, 1, 0, 5, 6),
        }


def test_a_step_never_copies_a_replay_of_images():
    """A copy would make each step as slow as the replay is large."""
    inner = steersman.Agent("rainbow", Arcade, **OPTIONS | {"replay_capacity": 4112}).run
    arguments = inner._stepper._arguments(inner.frames, np.zeros((1, 4), np.float32), None)
    for move in (stepper._observe, stepper._begin):
        code = stepper.packed_call.lower(move, *arguments).compile().as_text()
        large = re.findall(r"= \w+\[(?:4112|4132|257,16)\b\S* ([\w-]+)\(", code)
        assert "parameter" in large
        assert "copy" not in large


def test_a_checkpoint_after_a_few_steps_reads_and_writes_only_what_changed(tmp_path, monkeypatch):
    before = learn(agent := new(), 500, tmp_path)
    fetched, piece = set(), pieces.Pieces.piece
    monkeypatch.setattr(pieces.Pieces, "piece", lambda self, start: fetched.add(start) or piece(self, start))
    after = learn(agent, 3, tmp_path)
    assert (len(before), len(after.items() - before.items()) in (1, 2), len(fetched) <= 2) == (41, True, True)
    agent = steersman.load(tmp_path, Arcade)
    fetched.clear()
    assert len(learn(agent, 3, tmp_path).items() - after.items()) in (1, 2)
    assert len(fetched) <= 2


@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 1, 2, 9, 150, 290, 410, "load", "abandon"]), max_size=4))
def test_a_checkpoint_holds_the_frames_that_the_agent_has(tmp_path_factory, events):
    learn(agent := new(), 270, out := tmp_path_factory.mktemp("run"))
    for event in events:
        if event == "load":
            agent = steersman.load(out, Arcade)
        elif event == "abandon":
            agent.act(np.full((8, 8), 99, np.uint8))
            agent.abandon_episode()
        learn(agent, event if isinstance(event, int) else 0, out)
        np.testing.assert_array_equal(frames(steersman.load(out)), frames(agent))


def test_a_damaged_block_is_not_used_again_and_a_copy_of_a_checkpoint_keeps_its_own(tmp_path):
    before = learn(agent := new(), 100, tmp_path)
    best = shutil.copy(RunFolder(tmp_path).checkpoints()[0], tmp_path / "checkpoints" / "best.safetensors")
    for name in learn(agent, 100, tmp_path).keys() - before.keys():
        (tmp_path / "checkpoints" / "blocks" / name).write_bytes(b"damaged")
    RunFolder(tmp_path).checkpoints()[-1].unlink()
    agent = steersman.load(tmp_path, Arcade)
    for steps in (100, 1, 300, 300):
        learn(agent, steps, tmp_path)
        np.testing.assert_array_equal(frames(steersman.load(tmp_path)), frames(agent))
    assert steersman.load(best).steps == 100


def test_a_run_resumes_exactly_from_a_folder_and_from_one_file(tmp_path):
    new().learn(432, out=tmp_path / "run", eval_episodes=0).save(tmp_path / "agent")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    for path in ("moved", "agent"):
        assert_same_run(steersman.load(tmp_path / path, Arcade).learn(68), new().learn(500))
    stored = [array for name, array in safetensors.numpy.load_file(tmp_path / "agent").items() if "piece" in name]
    assert len(stored) == 41
    assert sum(array.nbytes for array in stored) < 400 * 64 / 3


PEAK = """
import pathlib, sys
import jax, jax.numpy as jnp, numpy as np
from steersman.storage import checkpoint, trees

def peak():
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

def write_and_read(rows, path, blocks):
    frames = jnp.broadcast_to(jnp.arange(rows, dtype=jnp.int32).view(jnp.uint8).reshape(-1, 4, 1), (rows, 4, 1764))
    checkpoint.write(path, checkpoint.Checkpoint({}, {"progress": trees.to_arrays([frames])}), blocks)
    like = [jax.ShapeDtypeStruct(frames.shape, frames.dtype)]
    del frames
    [frames] = trees.from_arrays(checkpoint.read(path).groups["progress"], like)
    assert (np.array(frames[:, :, -1]).view(np.int32).ravel() == np.arange(rows)).all()

folder = pathlib.Path(sys.argv[1])
write_and_read(2000, folder / "small", None)
before = peak()
write_and_read(60_000, folder / "file", None)
write_and_read(60_000, folder / "shared", folder / "blocks")
print((peak() - before) / (60_000 * 7056))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_saving_and_restoring_make_no_second_copy_in_memory(tmp_path):
    copies = subprocess.run([sys.executable, "-c", PEAK, tmp_path], check=True, stdout=subprocess.PIPE).stdout
    assert 0.7 < float(copies) < 1.3


def test_blocks_that_no_kept_checkpoint_uses_are_deleted(tmp_path):
    agent = new()
    assert [len(learn(agent, 500, tmp_path)) for _ in range(3)] == [41, 82, 82]
    blocks = tmp_path / "checkpoints/blocks"
    (blocks / "notes.txt").touch()
    older, newer = sorted(tmp_path.glob("checkpoints/step-*"))
    older.write_bytes(b"damaged")
    checkpoint.prune(blocks, [older, newer])
    assert len(list(blocks.iterdir())) == 83
    checkpoint.prune(blocks, [newer])
    assert len(list(blocks.iterdir())) == 42
    np.testing.assert_array_equal(frames(steersman.load(newer)), frames(agent))


def test_a_kill_at_any_point_leaves_the_old_or_the_new_checkpoint_whole(tmp_path, monkeypatch):
    """Copies the folder as it is before and after every change to it."""
    agent, run, copies, whole = new(), tmp_path / "run", [], {}
    for steps in (400, 20):
        learn(agent, steps, run)
        whole[agent.steps] = frames(agent)

    def watched(function):
        def call(*arguments, **keywords):
            copies.append(shutil.copytree(run, tmp_path / str(len(copies))))
            return function(*arguments, **keywords)

        return call

    with monkeypatch.context() as patch:
        for module, name in [(os, "replace"), (os, "unlink"), (archive, "write_tensors")]:
            patch.setattr(module, name, watched(getattr(module, name)))
        learn(agent, 20, run)
    whole[agent.steps] = frames(agent)
    loaded = [steersman.load(folder) for folder in copies]
    assert {one.steps for one in loaded} == {420, 440}
    for one in loaded:
        np.testing.assert_array_equal(frames(one), whole[one.steps])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda block, other: block.unlink(), "needs .* which is missing"),
        (lambda block, other: block.write_bytes(block.read_bytes()[:-9]), "cut short"),
        (lambda block, other: block.write_bytes(block.read_bytes()[:-9] + b"\x55" * 9), "damaged"),
        (lambda block, other: shutil.copy(other, block), "damaged"),
    ],
)
def test_a_damaged_block_is_named(damage, message, tmp_path):
    learn(new(), 30, tmp_path)
    block, other, *_ = tmp_path.glob("checkpoints/blocks/*")
    damage(block, other)
    with pytest.raises(UsageError, match=message) as raised:
        steersman.load(tmp_path)
    assert block.name in str(raised.value)


@given(
    st.dictionaries(
        st.text(max_size=4), st.tuples(st.sampled_from("?bBhiIlLefd"), st.lists(st.integers(0, 3), max_size=3))
    )
)
def test_the_safetensors_library_reads_what_we_write(tmp_path_factory, forms):
    arrays = {name: np.arange(np.prod(shape)).astype(kind).reshape(shape) for name, (kind, shape) in forms.items()}
    later = np.arange(5, dtype=np.uint8)
    tensor_file.write_tensors(path := tmp_path_factory.mktemp("file") / "a", arrays, {"later": lambda: later}, {})
    read = safetensors.numpy.load_file(path)
    assert read.keys() == {*arrays, "later"}
    for name, array in {**arrays, "later": later}.items():
        np.testing.assert_array_equal(read[name], array, strict=True)
