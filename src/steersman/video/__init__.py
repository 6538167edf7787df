"""Videos of a trained agent, made of panels that you can arrange and write yourself. Needs the extra `video`."""

from steersman.video.beam import Correctors, Orbit, OrbitRMS
from steersman.video.distribution import ReturnDistribution
from steersman.video.film import Film, Moment
from steersman.video.lines import CumulativeReward, Lines, QValues
from steersman.video.panel import Panel
from steersman.video.recording import record
from steersman.video.screen import Screen
from steersman.video.spot import Spot

__all__ = [
    "Correctors",
    "CumulativeReward",
    "Film",
    "Lines",
    "Moment",
    "Orbit",
    "OrbitRMS",
    "Panel",
    "QValues",
    "ReturnDistribution",
    "Screen",
    "Spot",
    "record",
]
