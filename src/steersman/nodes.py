"""The base of every frozen dataclass that passes into compiled code."""

import dataclasses
import inspect
from typing import Any

import jax
from flax import struct

# Each step waits for its result at once, so handing it to another thread only costs time. JAX reads this before its
# first computation, and every task and algorithm imports this module.
jax.config.update("jax_cpu_enable_async_dispatch", False)


class Node(struct.PyTreeNode):
    """Carries its class as a static field.

    JAX 0.10 holds two dataclasses equal if their fields are, so `jit` would now and then run one's code for the other.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        cls.__annotations__ = {**inspect.get_annotations(cls), "_class": tuple}
        of_bases = [getattr(base, "__dataclass_fields__", {}) for base in reversed(cls.__mro__[1:])]
        for name, field in {name: field for fields in of_bases for name, field in fields.items()}.items():
            # A new default keeps what was declared of the field, but a seal. Unannotated, a dataclass would ignore it.
            default = vars(cls).get(name, field)
            if field.metadata.keys() - {"sealed"} and not isinstance(default, dataclasses.Field | property):
                cls.__annotations__[name] = field.type
                setattr(cls, name, dataclasses.field(default=default, metadata=field.metadata))
            elif isinstance(default, Node):
                cls.__annotations__.setdefault(name, field.type)
        cls._class = struct.field(pytree_node=False, default=(cls,), kw_only=True, repr=False)  # type: ignore[attr-defined]
        super().__init_subclass__(**options)
