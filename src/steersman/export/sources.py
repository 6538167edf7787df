"""A graph as one Python file, weights included, for NumPy or for PyTorch."""

import base64
import io
import pprint
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from steersman.export.graph import Graph

SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "and": "&", "or": "|"}
SIGNS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}
SHARED = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in SIGNS.items()},
    **{name: f"{{xp}}.{name}({{0}})" for name in ("abs", "sign", "exp", "log", "sqrt", "sin", "cos", "tanh", "floor")},
    "asinh": "{xp}.arcsinh({0})",
    "neg": "-{0}",
    "not": "~{0}",
    "max": "{xp}.maximum({0}, {1})",
    "min": "{xp}.minimum({0}, {1})",
    "select_n": "{xp}.where({0}, {2}, {1})",
    "reshape": "{0}.reshape({shape})",
    "broadcast": "{xp}.broadcast_to({0}, {0}.shape[:1] + {shape})",
    "concatenate": "{xp}.concatenate([{all}], 1)",
    "take": "{0}[:, {1}]",
    "einsum": '{xp}.einsum("{equation}", {0}, {1})',
    "reduce_sum": "{0}.sum({axes})",
    "reduce_max": "{xp}.amax({0}, {axes})",
    "argmax": "{0}.argmax({axes[0]})",
}
PADDED = "functional.pad({0}, ({left}, {right}, {top}, {bottom})"
SPELLINGS = {
    "numpy": {
        **SHARED,
        "transpose": "{0}.transpose({axes})",
        "cast": '{0}.astype("{dtype}")',
        "convolve": "_convolve({0}, {1}, ({top}, {bottom}), ({left}, {right}), {strides}, {dilations}, {groups})",
        "pool": "_windows({0}, {window}, ({top}, {bottom}), ({left}, {right}), {strides}, (1, 1), -np.inf).max((4, 5))",
    },
    "torch": {
        **SHARED,
        "transpose": "{0}.permute({axes})",
        "cast": "{0}.to(torch.{dtype})",
        "convolve": f"functional.conv2d({PADDED}), {{1}}, None, {{strides}}, 0, {{dilations}}, {{groups}})",
        "pool": f"functional.max_pool2d({PADDED}, value=-torch.inf), {{window}}, {{strides}})",
    },
}


def source(library: str, graph: Graph, interface: Mapping[str, Any], quadratic: bool) -> str:
    """Names and units enter the file only as literals of the `interface`."""
    spellings, lines = SPELLINGS[library], []
    module, constant = ("np", 'WEIGHTS["{}"]') if library == "numpy" else ("torch", "self.{}")
    for operation, inputs, output, details in graph.steps:
        names = [constant.format(name) if name in graph.constants else name for name in inputs]
        lines.append(
            f"{output.name} = {spellings[operation].format(*names, all=', '.join(names), xp=module, **details)}"
        )
    np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **graph.constants)
    files = resources.files("steersman.export")
    return jinja2.Template(
        (files / "templates" / f"{library}.py.jinja").read_text("utf-8"), keep_trailing_newline=True, trim_blocks=True
    ).render(
        interface=pprint.pformat(dict(interface), width=116, compact=True, sort_dicts=False),
        lines=lines,
        convolves=any(step.operation in ("convolve", "pool") for step in graph.steps),
        inputs=", ".join(value.name for value in graph.inputs),
        outputs=", ".join(value.name for value in graph.outputs),
        remembers="memory" in interface,
        weights=base64.encodebytes(packed.getvalue()).decode(),
        q_network=quadratic and "class " + (files / "torch_naf.py").read_text("utf-8").partition("\nclass ")[2],
    )
