"""Running a small function as one kernel, as XLA does with its small loops.

XLA's CPU runtime otherwise schedules each operation by itself, and wakes a second thread once nine are ready. For a
small network on one observation, that takes longer than all the arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

# What XLA writes out itself. It leaves all else to libraries, which no kernel can call.
_WRITTEN_OUT = """
    jit cond custom_jvp_call custom_vjp_call copy stop_gradient reduce_precision convert_element_type
    bitcast_convert_type broadcast_in_dim concatenate dynamic_slice gather iota pad reshape slice split squeeze stack
    transpose unstack abs add add_any ceil clamp div floor integer_pow max min mul neg pow rem round sign square sub
    cos erf_inv exp expm1 log log1p logistic rsqrt sin sqrt tanh and eq ge gt is_finite le lt ne not or select_n xor
    shift_left shift_right_arithmetic shift_right_logical
    random_bits random_fold_in random_split random_unwrap random_wrap
"""
WRITTEN_OUT = frozenset(_WRITTEN_OUT.split())
REDUCTIONS = frozenset(("argmax", "argmin", "reduce_and", "reduce_max", "reduce_min", "reduce_or", "reduce_sum"))
LONGEST_REDUCTION = 1024  # a longer one goes to a library
LARGEST_RESULT = 2**15  # a larger one may be shared among threads
KNOWN = jax.__version_info__ < (0, 13)  # these limits are XLA's own, and it fails to compile what passes them


def in_one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which must be one array, within compiled code. Where it cannot be one, it is many."""
    jitted = jax.jit(function)
    fits, result = KNOWN and _fits(jitted.trace(*arguments).jaxpr.jaxpr), jitted(*arguments)
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false") if fits else result


def _fits(jaxpr: Jaxpr) -> bool:
    return all(_is_written_out(each) and all(map(_fits, jaxprs_in_params(each.params))) for each in jaxpr.eqns)


def _is_written_out(equation: JaxprEqn) -> bool:
    name, operands = equation.primitive.name, list[Any](each.aval for each in equation.invars)
    if any(each.aval.size > LARGEST_RESULT for each in list[Any](equation.outvars)):
        return False
    if name == "dot_general":  # of a vector with a matrix, or else a reduction
        summed = math.prod(operands[0].shape[axis] for axis in equation.params["dimension_numbers"][0][0])
        vectors = [each.size for each in operands].count(summed)
        return vectors == 1 or (vectors == 2 and summed <= LONGEST_REDUCTION)
    return operands[0].size <= LONGEST_REDUCTION if name in REDUCTIONS else name in WRITTEN_OUT
