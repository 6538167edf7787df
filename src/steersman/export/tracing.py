"""From a JAX function of one observation to a `Graph` for batches.

No network is written a second time: the function's own operations are translated. Whatever does not depend on the
observation is computed here, so targets, critics and the unpacking of weights leave no trace.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from steersman.errors import UsageError
from steersman.export import operations
from steersman.export.graph import DTYPES, Graph, Known, Operand

SAME = {"copy", "name", "optimization_barrier", "stop_gradient"}
CALLS = {"checkpoint", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "remat2"}
# These only move numbers about. Of the last two, all operands but the first say where to.
MOVES = {"concatenate", "pad", "rev", "slice", "split", "stack", "tile", "unstack", "dynamic_slice", "gather"}


def _top_k(x: jax.Array, k: int, axis: int = -1) -> list[jax.Array]:
    x, values, places = jnp.moveaxis(x, axis, -1), [], []
    for _ in range(k):
        values.append(x.max(-1))
        places.append(x.argmax(-1))
        x = jnp.where(places[-1][..., None] == jnp.arange(x.shape[-1]), -jnp.inf, x)
    return [jnp.stack(each, axis) for each in (values, places)]


def _cumsum(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    earlier = np.tri(x.shape[axis], dtype=np.float32)
    return jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ (earlier if reverse else earlier.T), -1, axis).astype(x.dtype)


# Operations in terms of simpler ones, which spares each format its own spelling of them.
REWRITES: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "cumsum": _cumsum,
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "integer_pow": lambda x, y: functools.reduce(jnp.multiply, [x if y > 0 else 1 / x] * abs(y), jnp.ones((), x.dtype)),
    "is_finite": lambda x: abs(x) < jnp.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "logistic": lambda x, **_: (1 + jnp.tanh(x / 2)) / 2,
    "ne": lambda x, y: ~(x == y),
    "reduce_min": lambda x, axes, **_: -jnp.max(-x, axes),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
    "top_k": _top_k,
}


def trace(function: Callable[..., Any], weights: Any, *examples: np.ndarray) -> Graph:
    """The graph of `function(weights, *examples)`."""
    graph, closed = Graph(*map(np.shape, examples)), jax.make_jaxpr(function)(weights, *examples)
    learned = [Known(leaf, learned=True) for leaf in jax.tree.leaves(weights)]
    outputs: list[Any] = _run(graph, closed, [*learned, *graph.inputs])
    if isinstance(outputs[0], Known):
        raise UsageError("This agent's action does not depend on the observation, so it has no policy to export.")
    graph.end(outputs)
    return graph


def _run(graph: Graph, closed: Any, arguments: Sequence[Operand]) -> list[Operand]:
    jaxpr = getattr(closed, "jaxpr", closed)
    given = [*map(Known, getattr(closed, "consts", ())), *arguments]
    found = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))
    needed, live = {var for var in jaxpr.outvars if not isinstance(var, Literal)}, []
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(equation.outvars):
            needed.update(var for var in equation.invars if not isinstance(var, Literal))
            live.append(equation)

    def operand(var: Any) -> Operand:
        return Known(np.asarray(var.val, cast(Any, var.aval).dtype)) if isinstance(var, Literal) else found[var]

    for equation in reversed(live):
        outputs = _translate(graph, equation, [operand(var) for var in equation.invars])
        found.update(zip(equation.outvars, outputs, strict=True))
    return [operand(var) for var in jaxpr.outvars]


def _only_repeats(scan: JaxprEqn) -> bool:
    """Whether it neither slices its inputs nor stacks its outputs, as a `fori_loop` of a fixed count."""
    body = scan.params["jaxpr"]
    outer: list[Any] = [var.aval for var in (*scan.invars, *scan.outvars)]
    return [each.shape for each in outer] == [each.shape for each in (*body.in_avals, *body.out_avals)]


def _translate(graph: Graph, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Operand]:
    name, params = equation.primitive.name, equation.params
    results: list[Any] = [var.aval for var in equation.outvars]
    if name in CALLS:
        return _run(graph, params.get("jaxpr", params.get("call_jaxpr")), inputs)
    if name in SAME or (name == "reduce_precision" and params == {"exponent_bits": 8, "mantissa_bits": 23}):
        return inputs
    if all(isinstance(each, Known) for each in inputs):
        learned = any(each.learned for each in inputs)
        return [Known(array, learned) for array in operations.evaluated(equation, [each.array for each in inputs])]
    if not any(result.size for result in results):
        return [Known(np.zeros(result.shape, result.dtype)) for result in results]
    if name == "scan" and _only_repeats(equation):
        fixed, carried = inputs[: -len(results)], inputs[-len(results) :]
        for _ in range(params["length"]):
            carried = _run(graph, params["jaxpr"], [*fixed, *carried])
        return carried
    if name in REWRITES:
        shapes = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in cast(Any, equation.invars)]
        return _run(graph, jax.make_jaxpr(functools.partial(REWRITES[name], **params))(*shapes), inputs)
    if name in MOVES and (moved := operations.moved(graph, equation, inputs)):
        return moved
    dtype = DTYPES.get(getattr(results[0].dtype, "kind", ""))
    if dtype and (output := operations.single(graph, name, params, inputs, results[0].shape, dtype)):
        return [output]
    raise UsageError(
        f"This agent cannot be exported: its policy uses JAX's operation {name!r} in a way that has no translation. "
        "Networks of dense layers, convolutions, normalisation and the usual activations can be; "
        "agents that search or iterate for each action cannot."
    )
