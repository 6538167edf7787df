"""Dopamine's networks, as options of our agents."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn

from steersman.dopamine.catalog import parts as catalog
from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.translation.mixtures import mixture

Network = Callable[[Arguments], Options]  # from the agent's arguments
TAKE_WHOLE_NETWORKS = ("JaxDQNAgent", "JaxRainbowAgent", "JaxQuantileAgent")


def _nature(details: Options, _: Arguments) -> Options:
    return {"network": "nature", "hidden_sizes": (512,), **details}


def _impala(_: Arguments) -> Options:
    return {"network": "impala", "hidden_sizes": (512,), "_width": Arguments("ImpalaDQNNetwork")["nn_scale"]}


def _dense(sizes: Arguments) -> Options:
    layers = sizes.get("num_layers", 2)
    return {"network": "mlp", "hidden_sizes": (sizes.get("hidden_units", 512),) * layers if layers else ()}


def _bounds(network: Arguments, agent: Arguments) -> Options:
    if agent.get("preprocess_fn"):  # which stands in for the network's own scaling
        return {}
    if task := {**catalog.LEGACY_DENSE, **catalog.LEGACY_FOURIER}.get(network.name):
        low, high = catalog.BOUNDS.get(task, (None, None))
    else:
        low, high = network["min_vals"], network["max_vals"]
    if (low is None) != (high is None):
        raise network.error("max_vals" if high else "min_vals", "Bind both min_vals and max_vals, or neither.")
    return {"observation_scaling": "bounds", "observation_low": low, "observation_high": high} if low else {}


def _classic(name: str, agent: Arguments) -> Options:
    return {**_dense(Arguments(name)), **_bounds(Arguments(name), agent), "_clip_observations": False}


def _fourier(name: str, agent: Arguments) -> Options:
    """Without bounds of its own, it takes the environment's."""
    network = Arguments(name)
    basis = {"network": "fourier", "fourier_order": network["fourier_basis_order"], "hidden_sizes": (), "_bias": False}
    return {**basis, "observation_scaling": "bounds", **_bounds(network, agent), "_clip_observations": False}


def _ppo_dense(agent: Arguments) -> Options:
    layers = _dense(agent)
    activation = {"activation": agent["activation"]} if layers["hidden_sizes"] else {}
    return {**layers, **activation, "_initializer": "orthogonal", "_joint": "optimizer"}


def _convolutional_mixture(name: str, _: Arguments) -> Options:
    network = Arguments(name)
    nature = network.get("encoder_type", "CNN" if name == "NatureDQNMoE" else "IMPALA") == "CNN"
    encoder = {"network": "nature" if nature else "impala", "_width": network.get("nn_scale", 1)}
    return {**encoder, **mixture(network)}


def _classic_mixture(agent: Arguments) -> Options:
    """The mixture takes the place of the last of the layers."""
    classic = _classic("ClassicControlMoE", agent)
    return {**classic, **mixture(Arguments("ClassicControlMoE"), classic["hidden_sizes"][:-1])}


def _encoder(name: str) -> str:
    return {"SAC": "sac-ae", "NatureDQN": "nature", "Impala": "impala"}[Arguments(name).get("encoder_name", "SAC")]


def _sac_dense(agent: Arguments) -> Options:
    return {**_dense(agent), "_initializer": "xavier"}


def _sac_pixels(name: str, agent: Arguments) -> Options:
    return {**_sac_dense(agent), "network": _encoder(name), "share_encoder": True}


def _ppo_pixels(agent: Arguments) -> Options:
    return {**_ppo_dense(agent), "network": _encoder("PPOCALEConvNetwork"), "_joint": "encoder"}


CLASSIC = ("ClassicControlDQNNetwork", "ClassicControlRainbowNetwork", *catalog.LEGACY_DENSE)
MIXTURES = ("NatureDQNMoE", "ImpalaMoE", "FullRainbowMoENetwork")
Q_NETWORKS: dict[str, Network] = {
    **dict.fromkeys((*catalog.XAVIER_NATURE, "SPRNetwork"), functools.partial(_nature, {})),
    **dict.fromkeys(catalog.FAN_IN_NATURE, functools.partial(_nature, {"_initializer": "fan-in"})),
    "ImpalaDQNNetwork": _impala,
    **{name: functools.partial(_classic, name) for name in CLASSIC},
    **{name: functools.partial(_fourier, name) for name in ("JaxFourierDQNNetwork", *catalog.LEGACY_FOURIER)},
    **{name: functools.partial(_convolutional_mixture, name) for name in MIXTURES},
    "ClassicControlMoE": _classic_mixture,
}
PPO_NETWORKS: dict[str, Network] = {
    "PPOActorCriticNetwork": _ppo_dense,
    "PPOCALEConvNetwork": _ppo_pixels,
    "PPODiscreteActorCriticNetwork": functools.partial(
        _nature, {"activation": "relu", "_padding": "VALID", "_initializer": "orthogonal", "_joint": "torso"}
    ),
}
SAC_NETWORKS: dict[str, Network] = {
    "ActorCriticNetwork": _sac_dense,
    **{name: functools.partial(_sac_pixels, name) for name in ("SACConvNetwork", "SACCALEConvNetwork")},
}


def is_whole(network: Any) -> bool:
    """Whether it is what makes a network, and not yet a module or a name."""
    return callable(network) and not isinstance(network, nn.Module)


def network(agent: Arguments, table: Mapping[str, Network]) -> Options:
    if isinstance(module := agent["network"], nn.Module):
        layers = _dense(agent) if "num_layers" in agent else {"hidden_sizes": ()}
        return {**layers, "network": module}
    if is_whole(module) and agent.name in TAKE_WHOLE_NETWORKS:
        return {"hidden_sizes": (), "network": module}
    advice = "Or give a Flax module of your own, as @Yours(), that turns a batch of observations into features."
    return agent.pick("network", table, advice)(agent)
