import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steersman.beam import ares
from steersman.envs.registry import make
from steersman.envs.task import begin

LIMITS = np.array([72, 72, 6.1782, 72, 6.1782])
CENTRED = ares.Machine(np.float32([[0, 0], [0, 0], [200, 200], [20, 20]]), np.zeros((4, 2), np.float32))
KNOBS, SPOT = np.float32([10, -10, 1, 10, 1]), np.float32([450.0, 112.96, 1207.88, 374.43])
track, step = jax.jit(ares.track), jax.jit(ares.Ares.step)


def by_matrices(machine, knobs):
    """The textbook's way: 2 × 2 matrices and the covariance, one plane at a time."""
    spot = []
    for plane, sign in enumerate((1, -1)):
        position, angle, size, divergence = machine.incoming[:, plane].astype(float)
        centre, covariance = np.array([position, angle]), np.diag([size**2, divergence**2])
        q1, q2, cv, q3, ch = knobs.astype(float)
        o1, o2, o3, screen = machine.offsets[:, plane]
        line = [(0.17504,), (0.122, q1, o1), (0.428,), (0.122, q2, o2), (0.204,), (0.02, 0, 0, cv * plane), (0.204,)]
        line += [(0.122, q3, o3), (0.179,), (0.02, 0, 0, ch * (1 - plane)), (0.45,)]
        for length, k, offset, kick in ((*element, 0, 0, 0)[:4] for element in line):
            w = np.sqrt(complex(sign * k)) or 1e-9
            c, s = np.cos(w * length), np.sin(w * length)
            matrix = np.array([[c, s / w], [-w * s, c]]).real
            centre = matrix @ (centre - np.array([offset, 0])) + [offset, 1000 * kick]
            covariance = matrix @ covariance @ matrix.T
        spot += [centre[0] - screen, covariance[0, 0] ** 0.5]
    return spot


def shoot(target, action=(0,) * 5, held=0, knobs=KNOBS, **options):
    state = ares.State(CENTRED, knobs, np.float32(target), np.float32(100), np.int32(held))
    return step(make("ares", **options).task, jax.random.key(0), state, np.float32(action))


def test_the_spot_of_a_centred_beam():
    np.testing.assert_allclose(track(CENTRED, KNOBS), SPOT, atol=0.01)


@given(st.lists(st.floats(-1, 1), min_size=5, max_size=5), st.integers(0, 99))
def test_the_optics_are_those_of_transfer_matrices(shares, seed):
    rng, knobs = np.random.default_rng(seed), np.float32(LIMITS * shares)
    incoming = rng.uniform([[-1000], [-100], [10], [1]], [[1000], [100], [500], [50]], (4, 2))
    machine = ares.Machine(np.float32(incoming), np.float32(rng.uniform(-500, 500, (4, 2))))
    np.testing.assert_allclose(track(machine, knobs), by_matrices(machine, knobs), rtol=1e-4, atol=0.1)


def test_a_shot_moves_a_tenth_of_each_limit_and_stops_there():
    state, outcome = shoot(SPOT, [1, -9, 0.5, 1, 0], knobs=np.float32([0, 0, 0, 70, 1]))
    np.testing.assert_allclose(state.knobs, [7.2, -7.2, 0.30891, 72, 1], rtol=1e-5)
    np.testing.assert_allclose(
        outcome.observation, [*by_matrices(CENTRED, np.array(state.knobs)), *state.knobs, *SPOT], 1e-4
    )


@pytest.mark.parametrize(
    ("miss", "held", "after", "reward"), [(15, 1, 2, -0.17), (15, 2, 3, 9.83), (-21, 2, 0, -0.2247)]
)
def test_three_shots_within_20_microns_solve_it(miss, held, after, reward):
    state, outcome = shoot(SPOT + np.array([miss, 0, 0, 8]), held=held)
    assert (state.held, outcome.terminated, outcome.info["is_success"]) == (after, after == 3, after == 3)
    assert (outcome.reward, outcome.info["rms"]) == pytest.approx((reward, (abs(miss) + 8) / 4), abs=3e-3)


def test_noise_and_the_edge_spoil_only_the_reading():
    beside = np.float32([10, -10, 2.5, 10, 1])  # 3 mm up
    for knobs, reading in (KNOBS, SPOT), (beside, [4060, 4060, 2500, 2500]):
        plain, edged = shoot(SPOT, knobs=knobs)[1], shoot(SPOT, knobs=knobs, screen_edge=True, observe="error")[1]
        np.testing.assert_allclose(edged.observation, reading - SPOT, atol=0.01)
        assert edged.reward == pytest.approx(float(plain.reward), abs=1e-4)
    noisy = shoot(SPOT, noise=20)[1]
    assert noisy.info["rms"] < 0.01 < 5 < np.std(noisy.observation[:4] - SPOT) < 60


@pytest.mark.parametrize(("trials", "offset", "size"), [("test", 400, 500), ("training", 500, 2000), ("focus", 400, 0)])
def test_trials_fill_the_published_ranges(trials, offset, size):
    seeds = np.arange(3000, dtype=np.uint32)
    state = jax.jit(jax.vmap(begin, (None, 0)))(make("ares", trials=trials).task, seeds)[0].state
    far, start = 2000 * bool(size), [10, -10, 0, 10, 0]
    for drawn, low, high in [
        (state.machine.incoming, [[-1000], [-100], [10], [1]], [[1000], [100], [500], [50]]),
        (state.machine.offsets, -offset, offset),
        (state.target, [-far, 0] * 2, [far, size] * 2),
        (state.knobs, *((-LIMITS, LIMITS) if trials == "training" else (start, start))),
    ]:
        slack = 0.005 * np.subtract(high, low)
        assert (abs(np.min(drawn, 0) - np.array(low)) <= slack).all()
        assert (abs(np.max(drawn, 0) - np.array(high)) <= slack).all()
