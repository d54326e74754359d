"""A user's module as part of an ONNX graph, through torch's exporters."""

import contextlib
import importlib.util
import io
import warnings
from typing import Any

import numpy as np
import onnx
import onnx.compose
import torch
from torch.nn import functional

from fastdqn.errors import ConfigError
from fastdqn.kernels.torch import graph
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.policy.policy import Policy


def _rms_norm(x: Any, shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    squares = x.square().mean([*range(-len(shape), 0)], keepdim=True)
    x = x * torch.rsqrt(squares + (torch.finfo(x.dtype).eps if eps is None else eps))
    return x if weight is None else x * weight


class _SpeltOut(torch.overrides.TorchFunctionMode):
    """Replaces a common layer that the tracing exporter lacks."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_rms_norm if function is functional.rms_norm else function)(*args, **kwargs or {})


class _Values(torch.nn.Module):
    """From scaled flat inputs to each action's value."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        assert policy.network.module
        self._passes = graph.on_cpu(policy.network.module)
        self._state = [t.clone() for t in self._passes.state_in(torch.tensor(policy.layers[0][0]))]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with _SpeltOut() if torch.jit.is_tracing() else contextlib.nullcontext():
            return self._passes.values(x, self._state)


def _traced(module: _Values, x: torch.Tensor, opset: int) -> Any:
    """The ONNX model from torch's tracing exporter, which is quick and needs no other package."""
    data: Any = io.BytesIO()
    options: Any = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(module, (x,), data, opset_version=opset, **options)
    return onnx.load_from_string(data.getvalue())


def _exported(module: _Values, x: torch.Tensor, opset: int) -> Any:
    """The ONNX model from torch's newer exporter, which knows more operations."""
    if not importlib.util.find_spec("onnxscript"):
        raise ImportError("its other exporter may, after `pip install onnxscript`")
    options: Any = {"dynamic_shapes": [{0: "batch"}], "opset_version": opset, "verbose": False}
    program: Any = torch.onnx.export(module, (x,), **options)
    return program.model_proto


def _check(model: Any, module: _Values, x: torch.Tensor) -> None:
    """An exporter may take the batch size for a constant, so a runtime tries another."""
    if importlib.util.find_spec("onnxruntime"):
        import onnxruntime

        session = onnxruntime.InferenceSession(model.SerializeToString())
        (found,), expected = session.run(None, {model.graph.input[0].name: x.numpy()}), module(x)
        if not np.allclose(found, expected, 0, 1e-3 * float(expected.abs().max())):
            raise ValueError("what it wrote gives other values")


@pinned()
def converted(policy: Policy, opset: int) -> Any:
    """The ONNX graph of the policy's module, in which every name begins with "module."."""
    shares = np.random.default_rng(0).random((5, len(policy.center)))
    x = torch.tensor(shares + policy.info.layers[0]["recording"]["example"]).float()
    module, causes = _Values(policy).eval(), []
    for export in (_traced, _exported):
        try:
            quiet = warnings.catch_warnings(action="ignore")
            with quiet, contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
                _check(model := export(module, x[:3], opset), module, x)
            return onnx.compose.add_prefix_graph(model.graph, "module.")
        except Exception as error:
            causes.append(str(error).strip().partition("\n")[0])
    raise ConfigError(f"torch cannot write this policy's module as ONNX: {'; '.join(causes)}")
