"""Dopamine's replay buffers, as options of our agents."""

from steersman.dopamine.catalog.labs import SUBSEQUENCES
from steersman.dopamine.config import Arguments, Options

# The first that is bound counts. Before Dopamine 4.1, the JAX agents had the buffers that come second.
BUFFERS = {
    "DQNAgent": ("WrappedReplayBuffer",),
    **dict.fromkeys(("RainbowAgent", "ImplicitQuantileAgent"), ("WrappedPrioritizedReplayBuffer",)),
    **dict.fromkeys(
        ("JaxRainbowAgent", "JaxQuantileAgent", "JaxFullRainbowAgent", "Atari100kRainbowAgent"),
        ("ReplayBuffer", "OutOfGraphPrioritizedReplayBuffer"),
    ),
}


def replay(agent: Arguments) -> Options:
    """A file may size several buffers, and only the agent's own counts."""
    names = BUFFERS.get(agent.name, ("ReplayBuffer", "OutOfGraphReplayBuffer"))
    if agent.name == "SPRAgent":
        names = ("Prioritized" * (agent["replay_scheme"] == "prioritized") + SUBSEQUENCES,)
    buffers = [Arguments(name) for name in names]
    sizes = ("max_capacity", "replay_capacity", "batch_size")
    buffer = next((buffer for buffer in buffers if any(map(buffer.binding, sizes))), buffers[0])
    capacity = buffer["max_capacity" if "max_capacity" in buffer else "replay_capacity"]
    options = {"replay_capacity": capacity, "batch_size": buffer["batch_size"], "prioritized": False}
    sampler = Arguments("PrioritizedSamplingDistribution")
    sampler.settle("max_capacity", capacity)
    if agent.get("replay_scheme") == "prioritized":
        exponent = 1.0 if "tf_device" in agent else sampler["priority_exponent"]  # of the square root of the loss
        options |= {"prioritized": True, "priority_alpha": exponent / 2, "_priority_is_cost": True}
        options |= {"priority_beta": 0.5, "final_priority_beta": 0.5}
    return options
