"""A policy as an ONNX model: raw observations in, `action` and `q_values` out."""

import math
from typing import Any

import numpy as np

from fastdqn.config.env_name import short_name
from fastdqn.errors import missing_extra
from fastdqn.kernels.activations import ACTIVATIONS
from fastdqn.policy import columns, heads
from fastdqn.policy.policy import Policy
from fastdqn.version import __version__

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise missing_extra("onnx", error) from error

OPSET, IR_VERSION = 13, 7  # old enough for every runtime in use
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class _Graph:
    """Collects nodes. An operand is the name of a value, or numbers, which become a constant."""

    def __init__(self) -> None:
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


def _network(graph: _Graph, x: str, policy: Policy) -> str:
    for layer, parameters in zip(policy.network.layers, policy.layers, strict=True):
        x = graph("Gemm", x, *parameters)
        if layer.activation:
            x = graph(ACTIVATIONS[layer.activation].onnx, x)
    return x


def _without_bonus(graph: _Graph, learned: str, policy: Policy) -> str:
    """As `Policy.flat_q_values` does."""
    info, log_policy = policy.info, graph("Sub", learned, graph("ReduceMax", learned, axes=[1]))
    if info.temperature:
        temperature = info.temperature / info.reward_scale
        logs = graph("Mul", graph("LogSoftmax", graph("Div", log_policy, temperature)), temperature)
        log_policy = graph("Max", logs, heads.LOWEST_LOG_POLICY / info.reward_scale)
    return graph("Sub", learned, graph("Mul", log_policy, float(info.advantage)), output="q_values")


def encode(policy: Policy, name: str) -> bytes:
    """The model. It has an input for each array of the observation, with a leading batch axis."""
    graph, info, inputs, flats = _Graph(), policy.info, [], []
    for part in columns.parts(info.space, len(policy.center)):
        label = columns.joined("observation", part.name)
        kind = INT64 if part.columns[0].choices else FLOAT
        inputs.append(helper.make_tensor_value_info(label, kind, ["batch", *part.shape]))
        flats.append(_flattened(graph, label, part))
    x = graph("Mul", graph("Sub", graph("Concat", *flats, axis=1), policy.center), policy.scale)
    q = (_table if info.grid else _network)(graph, x, policy)
    _without_bonus(graph, q, policy)
    graph("Add", graph("ArgMax", q, axis=1, keepdims=0), info.first_action, output="action")
    results = [
        helper.make_tensor_value_info("action", INT64, ["batch"]),
        helper.make_tensor_value_info("q_values", FLOAT, ["batch", info.actions]),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, results, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fastdqn",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"env": short_name(info.env), "env_steps": str(info.env_steps)})
    return model.SerializeToString()
