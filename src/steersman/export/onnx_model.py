"""A graph as an ONNX model, with the input `observation` and the output `action`, and any memory."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from steersman.errors import import_extra
from steersman.export.graph import Graph, Step

OPSET, IR_VERSION = 18, 8
INPUTS, OUTPUTS = ("observation", "memory"), ("action", "next_memory")
NAMES = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}  # or capitalised


def model(graph: Graph, interface: Mapping[str, Any]) -> bytes:
    onnx = import_extra("onnx", "onnx")
    helper, constants = onnx.helper, dict(graph.constants)

    def kind(dtype: str) -> int:
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    nodes, given, gives = [], [], []
    for label, dtype, value in zip(INPUTS, (interface["input_dtype"], "float32"), graph.inputs, strict=False):
        nodes.append(helper.make_node("Cast", [label], [value.name], to=kind(value.dtype)))
        given.append(helper.make_tensor_value_info(label, kind(dtype), ["batch", *value.shape]))
    for step in graph.steps:
        name, inputs, attributes = _node(step, kind(step.output.dtype))
        if not isinstance(inputs[-1], str):  # a shape or axes, which ONNX takes as an input
            constants[label := f"{step.output.name}_sizes"] = np.array(inputs[-1], np.int64)
            inputs[-1] = label
        nodes.append(helper.make_node(name, inputs, [step.output.name], **attributes))
    for label, value in zip(OUTPUTS, graph.outputs, strict=False):
        nodes.append(helper.make_node("Identity", [value.name], [label]))
        gives.append(helper.make_tensor_value_info(label, kind(value.dtype), ["batch", *value.shape]))
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    made = helper.make_model(
        helper.make_graph(nodes, "policy", given, gives, weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="steersman",
    )
    helper.set_model_props(made, {"interface": json.dumps(interface)})
    onnx.checker.check_model(made)
    return made.SerializeToString()


def run(content: bytes, *inputs: np.ndarray) -> list[np.ndarray]:
    session = import_extra("onnxruntime", "onnx").InferenceSession(content, providers=["CPUExecutionProvider"])
    return session.run(None, dict(zip(INPUTS, inputs, strict=False)))


def _node(step: Step, kind: int) -> tuple[str, list[Any], dict[str, Any]]:
    inputs, details = list(step.inputs), step.details
    match step.operation:
        case "select_n":
            return "Where", [inputs[0], inputs[2], inputs[1]], {}
        case "cast":
            return "Cast", inputs, {"to": kind}
        case "reshape":
            return "Reshape", [*inputs, details["shape"]], {}
        case "broadcast":
            return "Expand", [*inputs, (1, *details["shape"])], {}
        case "transpose":
            return "Transpose", inputs, {"perm": details["axes"]}
        case "concatenate" | "take":
            return "Gather" if step.operation == "take" else "Concat", inputs, {"axis": 1}
        case "reduce_sum" | "reduce_max":
            return step.operation.title().replace("_", ""), [*inputs, details["axes"]], {"keepdims": 0}
        case "argmax":
            return "ArgMax", inputs, {"axis": details["axes"][0], "keepdims": 0}
        case "convolve" | "pool":
            shared = {
                "strides": details["strides"],
                "pads": [details[side] for side in ("top", "left", "bottom", "right")],
            }
            if step.operation == "pool":
                return "MaxPool", inputs, {"kernel_shape": details["window"], **shared}
            return "Conv", inputs, {"dilations": details["dilations"], "group": details["groups"], **shared}
    return NAMES.get(step.operation, step.operation.capitalize()), inputs, details
