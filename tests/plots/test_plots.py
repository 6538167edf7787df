import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from steersman.plots import study
from steersman.plots.curves import curves_figure, moving_mean, plot_curves
from steersman.plots.orbit import orbit_figure, plot_orbit, ticks

NOT_MATHS = r"costs $\oops^$"


def episodes(count, steering=True):
    length = np.arange(count) % 3 + 1
    columns = {"step": np.cumsum(length), "length": length, "return": -1.0 * length}
    lost = np.arange(count) == 1
    return columns | ({"is_success": ~lost, "beam_lost": lost, "rms": np.where(lost, 3, 0.1)} if steering else {})


def drawn(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}


def test_moving_mean_trails_and_skips_gaps():
    np.testing.assert_array_equal(moving_mean(np.array([np.nan, 2, 4, 8, np.inf, 1]), 2), [np.nan, 2, 3, 6, 8, 1])


def test_a_steering_run_shows_shots_rms_losses_and_convergence():
    shots, rms = map(drawn, curves_figure(episodes(3), "run", 6).axes)
    assert (shots["solved (2)"], shots["beam lost (1)"]) == ([[1, 1], [6, 3]], [[3, 2]])
    assert (rms["solved (2)"], rms["beam lost (1)"]) == ([[1, 0.1], [6, 0.1]], [[3, 3]])
    assert shots["converged after 6"][0][0] == 6


def test_another_run_shows_returns_and_their_mean():
    returns, lengths = map(drawn, curves_figure(episodes(8, steering=False), "run", None).axes)
    assert returns["mean of the last 8"][-1] == [15, -15 / 8]
    assert lengths["episodes (8)"][:2] == [[1, 1], [3, 2]]


def test_lengths_that_are_the_returns_are_not_drawn_again():
    run = episodes(8, steering=False)
    assert len(curves_figure(run | {"return": run["length"]}, "run", None).axes) == 1


def test_the_variants_of_a_task_are_drawn_on_one_scale():
    values, styles = [10, 50, -200], study.styles_of(["a"])
    names = {"task": ["awake, noise=0", "awake, noise=1", "other"], "agent": "a", "score": "S", "measure": "M"}
    columns = ("mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high", "low", "high")
    table = pd.DataFrame(names | dict.fromkeys(columns, values)).assign(step=1)
    for calm, noisy, other in (
        [axes.get_xlim() for axes in study.scores_figure("study", table, styles).axes],
        [axes.get_ylim() for axes in study.curves_figure("study", table, styles).axes],
    ):
        assert calm == noisy and 0 < calm[0] < 10 < 50 < calm[1] and other[1] < 0


def test_a_long_run_is_thinned_but_keeps_its_one_loss():
    shots = drawn(curves_figure(episodes(100_000), "run", None).axes[0])
    assert shots["beam lost (1)"] == [[3, 2]]
    assert sum(map(len, shots.values())) < 5000


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize(("count", "steering"), [(0, True), (0, False), (1, True), (1, False), (3000, True)])
def test_curves_are_written_for_any_number_of_episodes(tmp_path, count, steering):
    plot_curves(tmp_path / "curves.png", episodes(count, steering), NOT_MATHS, None)
    assert [path.name for path in tmp_path.iterdir()] == ["curves.png"]
    assert imread(tmp_path / "curves.png").std() > 0


def test_orbits_share_one_scale_and_state_their_rms():
    before, after = [[3, -3], [1, 1]], [[0.1, 0.1], [0.5, -0.5]]
    upper, lower = orbit_figure(np.array(before), np.array(after), 0.2, "cm", ["a", "b"], "run").axes
    assert [[line.get_ydata().tolist() for line in axes.lines] for axes in (upper, lower)] == [before, after]
    assert "mean RMS 2, 0 of 2" in upper.get_title("left")
    assert "mean RMS 0.3, 1 of 2" in lower.get_title("left")
    assert upper.get_ylim() == lower.get_ylim()
    assert [label.get_text() for label in lower.get_xticklabels()] == ["a", "b"]


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("monitors", [1, 200])
def test_an_orbit_is_written_whatever_its_labels_say(tmp_path, monitors):
    orbits = np.ones((1, monitors))
    plot_orbit(tmp_path / "orbit.png", orbits, 0 * orbits, 0.2, NOT_MATHS, [NOT_MATHS] * monitors, NOT_MATHS)
    assert imread(tmp_path / "orbit.png").std() > 0


@pytest.mark.parametrize(
    ("devices", "labels"),
    [
        (["BPM.430039", "BPM.430103"], ["430039", "430103"]),
        (["L4D.BPM.203-H-ST/Samples", "L4C.BPM.107-H-ST/Samples"], ["L4D.BPM.203", "L4C.BPM.107"]),
        (["BPM1", "BPM2"], ["BPM1", "BPM2"]),
        (["BPM.1"], ["BPM.1"]),
    ],
)
def test_labels_leave_out_the_words_that_all_names_share(devices, labels):
    assert ticks(devices) == (range(len(devices)), labels)
