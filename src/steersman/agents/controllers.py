"""The agents that are built on a model, by name: the fields of their entries in the registry."""

from typing import Any

CONTROLLERS: dict[str, tuple[Any, ...]] = {
    "svd": ("steersman.control.svd:SVD", "correctors", "Inverts a given or measured response matrix"),
    "response": ("steersman.control.response:Response", "correctors", "Fits the response matrix while it steers"),
    "cobyla": ("steersman.control.cobyla:COBYLA", "correctors", "SciPy's search, afresh in every episode"),
    "gp-mpc": ("steersman.control.gp_mpc:GPMPC", "planners", "Plans ahead in a Gaussian-process model"),
    "ae-dyna": ("steersman.control.ae_dyna:AEDyna", "planners", "Trains SAC inside an ensemble of models"),
    "apg": ("steersman.control.apg:APG", "apg", "Trains a policy by differentiating through a pure-JAX task"),
}
