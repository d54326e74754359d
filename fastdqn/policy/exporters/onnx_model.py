"""A policy as an ONNX model: raw observations and any `mask` in, `action` and `q_values` out."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastdqn.errors import missing_extra
from fastdqn.kernels.activations import ACTIVATIONS
from fastdqn.kernels.layers import Convolution, LayerNorm, MaxPool, Parameters, Sliding
from fastdqn.policy import actions, columns, heads
from fastdqn.policy.info import PolicyInfo
from fastdqn.policy.policy import Policy
from fastdqn.policy.spaces import Description
from fastdqn.version import __version__

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise missing_extra("onnx", error) from error

OPSET, IR_VERSION = 13, 7  # old enough for every runtime in use
MODULE_OPSET, MODULE_IR_VERSION = 18, 8  # the lowest that both of torch's exporters write
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class _Graph:
    """Collects nodes. An operand is the name of a value, or numbers, which become a constant."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _operand(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, op: str, *operands: Any, output: str = "", **attributes: Any) -> str:
        output = output or f"{op.lower()}_{len(self.nodes)}"
        if self.opset >= 18 and "axes" in attributes:
            operands += (attributes.pop("axes"),)
        inputs = [self._operand(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output


def _flattened(graph: _Graph, name: str, part: columns.Part) -> str:
    rows = graph("Reshape", name, [-1, len(part.columns)])
    if not part.columns[0].choices:
        return rows
    pairs = [(place, n) for place, column in enumerate(part.columns) for n in column.choices]
    places, choices = zip(*pairs, strict=True)
    return graph("Cast", graph("Equal", graph("Gather", rows, places, axis=1), choices), to=FLOAT)


def _table(graph: _Graph, x: str, policy: Policy) -> str:
    """As `encoding.cell` does."""
    grid = policy.info.grid
    if len(grid) < len(policy.center):
        x = graph("MatMul", x, np.arange(len(policy.center), dtype=float)[:, None])
    cells = graph("Floor", graph("Min", graph("Max", x, 0.0), np.array(grid) - 1.0))
    strides = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    offsets = graph("Mul", graph("Cast", cells, to=INT64), strides)
    rows = graph("ReduceSum", offsets, [1], keepdims=0)
    return graph("Gather", policy.layers[0][0], rows, axis=0)


def _layer_norm(graph: _Graph, x: str, layer: LayerNorm, parameters: Parameters) -> str:
    """Opset 13 has no operator for it. Runtimes know this pattern, and fuse it."""
    runs = graph("Reshape", x, [-1, layer.outputs])
    runs = graph("Sub", runs, graph("ReduceMean", runs, axes=[1]))
    variance = graph("ReduceMean", graph("Pow", runs, 2.0), axes=[1])
    runs = graph("Div", runs, graph("Sqrt", graph("Add", variance, float(layer.eps))))
    if layer.affine:
        runs = graph("Add", graph("Mul", runs, parameters[0][0]), parameters[1])
    return graph("Reshape", runs, [-1, layer.units])


def _sliding(graph: _Graph, x: str, layer: Sliding, parameters: Parameters) -> str:
    window, (weights, biases) = layer.window, parameters
    sizes: Any = {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding}
    planes = graph("Transpose", graph("Reshape", x, [-1, *window.shape]), perm=[0, 3, 1, 2])
    if isinstance(layer, Convolution):
        filters = weights.reshape(*window.kernel, -1, layer.outputs).transpose(3, 2, 0, 1)
        planes = graph("Conv", planes, filters, biases, **sizes)
    elif isinstance(layer, MaxPool):
        planes = graph("MaxPool", planes, **sizes)
    else:
        planes = graph("AveragePool", planes, count_include_pad=1, **sizes)
    return graph("Flatten", graph("Transpose", planes, perm=[0, 2, 3, 1]))


def _network(graph: _Graph, inputs: str, policy: Policy) -> str:
    """As `Network.apply` does."""
    network, x = policy.network, inputs
    if network.module:
        from fastdqn.policy.exporters import onnx_module  # it imports torch

        inner = onnx_module.converted(policy, graph.opset)
        graph("Identity", inputs, output=inner.input[0].name)
        graph.nodes += inner.node
        graph.constants += inner.initializer
        return inner.output[0].name
    if network.picture:
        x = graph("Gather", inputs, network.picture.places.ravel(), axis=1)
    for number, (layer, parameters) in enumerate(zip(network.layers, policy.layers, strict=True)):
        if network.bypass and number == network.picture_layers:
            x = graph("Concat", x, graph("Gather", inputs, network.bypass_places, axis=1), axis=1)
        if isinstance(layer, LayerNorm):
            x = _layer_norm(graph, x, layer, parameters)
        elif isinstance(layer, Sliding):
            x = _sliding(graph, x, layer, parameters)
        else:
            x = graph("Gemm", x, *parameters)
        if layer.activation:
            x = ACTIVATIONS[layer.activation].onnx(graph, x)
    return x


def _without_bonus(graph: _Graph, learned: str, policy: Policy) -> str:
    """As `Policy.flat_q_values` does."""
    info, log_policy = policy.info, graph("Sub", learned, graph("ReduceMax", learned, axes=[1]))
    if info.temperature:
        temperature = info.temperature / info.reward_scale
        logs = graph("Mul", graph("LogSoftmax", graph("Div", log_policy, temperature)), temperature)
        log_policy = graph("Max", logs, heads.LOWEST_LOG_POLICY / info.reward_scale)
    return graph("Sub", learned, graph("Mul", log_policy, float(info.advantage)))


def _digits(graph: _Graph, numbers: str, space: Description) -> str:
    """Each part's choice, counted from 0, in the joint actions `[n]`: `[n, parts]`."""
    column = graph("Unsqueeze", numbers, [1])
    return graph("Mod", graph("Div", column, actions.strides(space)), np.ravel(space["nvec"]))


def _legal(graph: _Graph, mask: str, form: actions.Form | None, info: PolicyInfo) -> str:
    """As `actions.joint_mask` does, for floats `[batch, size]`. No `form` means by its width."""
    if not (space := info.action_space) or form == "joint":
        return graph("Greater", mask, 0.0)
    nvec, numbers = np.ravel(space["nvec"]), graph("Range", 0, info.actions, 1)
    if form == "bits":
        forbidden = graph("Equal", graph("Unsqueeze", mask, [2]), [1.0, 0.0])
        mask = graph("Flatten", graph("Cast", graph("Not", forbidden), to=FLOAT))
    places = graph("Add", _digits(graph, numbers, space), nvec.cumsum() - nvec)
    if not form:
        by_part = graph("Equal", graph("Gather", graph("Shape", mask), 1), nvec.sum())
        shape = graph("Where", by_part, [0, nvec.sum()], [0, info.actions])
        mask = graph("Reshape", mask, shape)  # which fails at any other width
        places = graph("Where", by_part, places, graph("Unsqueeze", numbers, [1]))
    least = graph("ReduceMin", graph("Gather", mask, places, axis=1), axes=[2], keepdims=0)
    return graph("Greater", least, 0.0)


def _action(graph: _Graph, q: str, legal: str | None, info: PolicyInfo) -> Any:
    """Adds the output `action`, and describes it. With no legal action, it is below the space."""
    space, choice = info.action_space, graph("ArgMax", q, axis=1, keepdims=0)
    start = np.array(space["start"] if space else info.first_action)
    if space:
        choice = _digits(graph, choice, space)
    if legal:
        most = graph(
            "ReduceMax", graph("Cast", legal, to=FLOAT), axes=[1], keepdims=int(bool(space))
        )
        choice = graph("Where", graph("Greater", most, 0.0), choice, -1)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(space["dtype"])) if space else INT64
    shaped = graph("Reshape", choice, [-1, *start.shape])
    graph("Cast", graph("Add", shaped, start), to=kind, output="action")
    return helper.make_tensor_value_info("action", kind, ["batch", *start.shape])


def _text(value: Any) -> str:
    """Text as it is, and anything else as JSON. Half of a surrogate pair is no UTF-8."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()


def encode(policy: Policy, name: str, note: str, facts: Mapping[str, Any]) -> bytes:
    """The model. It has an input for each array of the observation, with a leading batch axis."""
    module = policy.network.module
    graph, info, inputs, flats = _Graph(MODULE_OPSET if module else OPSET), policy.info, [], []
    for part in columns.parts(info.space, len(policy.center)):
        label = columns.joined("observation", part.name)
        kind = INT64 if part.columns[0].choices else FLOAT
        inputs.append(helper.make_tensor_value_info(label, kind, ["batch", *part.shape]))
        flats.append(_flattened(graph, label, part))
    flat, legal = graph("Concat", *flats, axis=1), None
    if info.masked and (start := info.mask_start) is not None:
        shape = actions.observed_mask_shape(info)
        mask = graph("Slice", flat, [start], [start + math.prod(shape)], [1])
        legal = _legal(graph, mask, actions.form_of(shape, info.actions, info.action_space), info)
    elif info.masked:
        width = "mask_size" if info.action_space else info.actions
        inputs.append(helper.make_tensor_value_info("mask", TensorProto.BOOL, ["batch", width]))
        legal = _legal(graph, graph("Cast", "mask", to=FLOAT), None, info)

    def only_legal(values: str) -> str:
        return graph("Where", legal, values, -np.inf) if legal else values

    x = graph("Mul", graph("Sub", flat, policy.center), policy.scale)
    q = only_legal((_table if info.grid else _network)(graph, x, policy))
    graph("Identity", only_legal(_without_bonus(graph, q, policy)), output="q_values")
    results = [
        _action(graph, q, legal, info),
        helper.make_tensor_value_info("q_values", FLOAT, ["batch", info.actions]),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid("", graph.opset)],
        ir_version=MODULE_IR_VERSION if module else IR_VERSION,
        doc_string=note,
        producer_name="fastdqn",
        producer_version=__version__,
    )
    helper.set_model_props(model, {key: _text(value) for key, value in facts.items()})
    return model.SerializeToString()
