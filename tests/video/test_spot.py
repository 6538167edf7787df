import numpy as np
import pytest
from matplotlib.figure import Figure

import steersman
from steersman import UsageError, video
from steersman.video import layout


def film_on(**options):
    observation = np.array([1000, 100, -500, 50, 10, -10, 0, 10, 0, 900, 0, -500, 250.0])
    moment = video.Moment(0, 0, 0, observation, None, None, 0, 0, {"rms": 100})
    return video.Film(None, steersman.make("ares", **options), 0, [moment])


def test_the_spot_and_its_target_are_drawn_in_millimetres():
    film, panel = film_on(), video.Spot()
    beam, target, caption = panel.begin(Figure().add_subplot(), film)
    panel.show(film.moments[0])
    shapes = [(*each.center, each.width, each.height) for each in (beam, target)]
    np.testing.assert_allclose(shapes, [(1, -0.5, 0.4, 0.2), (0.9, -0.5, 0, 1)])
    assert (caption.get_text(), layout.default_layout(film)[0]) == ("mean error 100 µm", "spot")


def test_the_spot_needs_the_whole_observation():
    with pytest.raises(UsageError, match="is for ares"):
        video.Spot().begin(Figure().add_subplot(), film_on(observe="error"))
