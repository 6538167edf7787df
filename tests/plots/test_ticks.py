import pytest

from steersman.plots.orbit import ticks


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
