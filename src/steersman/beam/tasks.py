"""The five tasks of the steering benchmark, with the settings published with PER-NAF."""

from steersman.beam import awake, linac4
from steersman.beam.steering import Steering

AWAKE = Steering(
    beamline=awake.response, setting=awake.KICK, start="normal", spread=1.0, trim=1.0, threshold=0.2, horizon=40
)
AWAKE_NOISY = AWAKE.replace(noise=0.06)
AWAKE_NONLINEAR = AWAKE.replace(noise=0.01, nonlinearity=0.25)

LINAC4 = Steering(
    beamline=linac4.response,
    start="uniform",
    spread=0.6,
    trim=0.6,
    threshold=0.25,
    horizon=25,
    noise=0.005,
    nonlinearity=0.02,
)
LINAC4_NOISY = LINAC4.replace(noise=0.04, nonlinearity=0.05)
