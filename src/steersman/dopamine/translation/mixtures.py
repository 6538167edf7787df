"""Dopamine's mixtures of experts, as options of our agents."""

from steersman.dopamine.config import Arguments, Options
from steersman.dopamine.gin_files import Reference

TOKENS = {"PER_PIXEL": "position", "PER_FEATUREMAP": "channel", "PER_SAMPLE": "whole", "PER_PATCH": "patch"}
BALANCING = {
    "naive_entropy": {"_balance_entropy": 0.5},
    "importance_loss": {"balance_importance": 1.0},
    "load_loss": {"balance_load": 1.0},
}


def mixture(network: Arguments, before: tuple[int, ...] = ()) -> Options:
    """What stands in the last hidden layer's place, after the layers `before`."""
    kind, width = network["moe_type"], network["expert_hidden_units"]
    if kind in ("SOFTMOE", "MOE"):
        network.settle("scale_hidden_layer", False)
        options = {**(_soft if kind == "SOFTMOE" else _top_k)(network), **_tokens(network), **_balance()}
        options["num_experts"] = network["num_experts"]
    elif kind == "SIMPLICIAL_EMBEDDING_V2":
        options = {"mixture": "simplicial", "num_experts": network["num_experts"], "_temperature": network["tau"]}
    else:
        width *= network["num_experts"] if network["scale_hidden_layer"] else 1
        options = {}
        if kind != "BASELINE":
            options = {"mixture": "simplicial", "_simplicial_features": True, "_temperature": network["tau"]}
    network.settle("expert_type", "SMALL")
    return {**options, "hidden_sizes": (*before, width), "_extra_layer": 512 * network["use_extra_linear_layer"]}


def _soft(network: Arguments) -> Options:
    given = Arguments("SoftMoE")
    options = {"mixture": "soft", "capacity_factor": given["capacity_factor"]}
    options |= {"big_experts": network["expert_type"] == "BIG"}
    return {**options, "_unit_logits": given["normalization"], "_random_router": given["use_random_phi"]}


def _top_k(network: Arguments) -> Options:
    given, router = Arguments("MoE"), Arguments("TopKRouter")
    options = {"mixture": "top-k", "top_k": network["num_selected_experts"]}
    options |= {"capacity_factor": given["capacity_factor"]}
    if given.pick("router_cls", {"TopKRouter": False, "RandomRouter": True}):
        return {**options, "_random_router": True}
    return {**options, "_router_noise": router["noise_std"] if router["noisy_routing"] else 0.0}


def _tokens(network: Arguments) -> Options:
    options: Options = {"tokens": TOKENS[network["routing_type"]]}
    if options["tokens"] == "patch":
        size = 0 if network["use_avg_pool_for_tokens"] else network["embedding_size"]
        options |= {"_patch": network["patch_size"], "_patch_channels": size}
    return options


def _balance() -> Options:
    given, options = Arguments("aux_loss"), Options()
    for loss in given["loss_fns"]:
        if not isinstance(loss, Reference) or loss.name not in BALANCING:
            choices = ", ".join(f"@{name}" for name in BALANCING)
            raise given.error("loss_fns", f"aux_loss.loss_fns cannot hold {loss!r}. Choose from: {choices}.")
        options |= BALANCING[loss.name]
    return options
