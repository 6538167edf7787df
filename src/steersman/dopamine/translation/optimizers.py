"""Dopamine's optimisers, and TensorFlow's, as options of our agents."""

from steersman.dopamine.config import Arguments, Options


def _jax_optimizer(rule: str) -> Options:
    given = Arguments("create_optimizer")
    given.settle("name", rule)
    options = {"learning_rate": given["learning_rate"], "_momentum": given["beta1"] if rule == "adam" else 0.0}
    if rule != "sgd":
        options |= {"adam_epsilon": given["eps"], "_decay": given["beta2"]}
    if given["anneal_learning_rate"]:
        options["_anneal_updates"] = given["anneal_steps"]
    return {**options, "_rule": "centered-rmsprop" if rule == "rmsprop" and given["centered"] else rule}


TF_RULES = {
    "AdamOptimizer": "adam",
    "RMSPropOptimizer": "rmsprop",
    "MomentumOptimizer": "sgd",
    "GradientDescentOptimizer": "sgd",
}
TF_NAMES = {"epsilon": "adam_epsilon", "beta1": "_momentum", "momentum": "_momentum", "beta2": "_decay"}
TF_NAMES |= {"decay": "_decay", "learning_rate": "learning_rate"}
TF_DQN = {"learning_rate": 2.5e-4, "decay": 0.95, "momentum": 0.0, "epsilon": 1e-5, "centered": True}
TF_RAINBOW = {"learning_rate": 2.5e-4, "epsilon": 3.125e-4, "beta1": 0.9, "beta2": 0.999}


def _tf_optimizer(agent: Arguments) -> Options:
    if agent["optimizer"] is None:  # the class's own, which no binding reaches
        own = ("RMSPropOptimizer", TF_DQN) if agent.name == "DQNAgent" else ("AdamOptimizer", TF_RAINBOW)
        given = Arguments(*own)
    else:
        given = Arguments(agent.pick("optimizer", {name: name for name in TF_RULES}))
    rule = TF_RULES[given.name]
    options = {"_rule": "centered-rmsprop" if given.get("centered") else rule, "_momentum": 0.0}
    options |= {ours: given[theirs] for theirs, ours in TF_NAMES.items() if theirs in given}
    return {**options, "_first_square": 1.0} if rule == "rmsprop" else options


def optimizer(agent: Arguments) -> Options:
    options = _tf_optimizer(agent) if "tf_device" in agent else _jax_optimizer(agent["optimizer"])
    return {**options, "max_grad_norm": agent.get("max_gradient_norm", 0.0), "_keep_loss": True}
