"""Runs a user's module from its *recording*: plain values that list the torch calls it made.

A recording has these keys:

    state      [name, shape] of each tensor in the flat parameters. The first `trained` get a
               gradient, the next `changing` are changed by the calls, and the rest are fixed.
    literals   [values, dtype] of each other tensor
    example    its inputs may be up to 1 above this number, or these numbers
    floats     how many it computes for one observation
    random     whether it draws random numbers in training
    graphs     by mode: "learn", "act" and, for a module with noise to explore by, "explore"

A graph has `calls`, each [function, arguments, keywords, whether it passes gradients]; its
`output`; and `updates`, the new value of each changing tensor. An argument is a plain value, a
list, or one of the dicts in `Graph.argument`. A call can name only torch's operations on tensors,
so a recording holds no code.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..layers import Module
from ..network import Network
from ..torch_defaults import pinned

Tensor = torch.Tensor
Values = dict[Any, Any]
"""Of one run: results by number (0 is the input), state by name, and the `BATCH` size."""

BATCH = None

_ALSO = """arange as_tensor empty eye full linspace logspace normal ones rand rand_like randint
    randint_like randn randn_like randperm zeros _weight_norm Tensor.new_empty Tensor.new_full
    Tensor.new_ones Tensor.new_zeros Tensor.unflatten nn.functional.hardsigmoid
    nn.functional.hardswish nn.functional.sigmoid nn.functional.tanh nn.functional.upsample
    nn.functional.elu_ nn.functional.leaky_relu_ relu_ sigmoid_ tanh_ tril_indices triu_indices
    nn.init.normal_ nn.init.uniform_"""
_NEVER = re.compile(
    "apply_|autocast|backward|cuda|data_ptr|file|grad($|_fn)|^map|memory|module_load|numpy|"
    "register|resize|set_|sparse|storage|stream"
)
_OPERATORS = """abs add and div floordiv getitem eq ge gt invert le lshift lt matmul mod mul ne neg
    or pos pow rshift setitem sub truediv xor"""


def operation(name: str) -> str:
    """The bare word in a function's name: "relu" for `torch.Tensor.relu_`."""
    return name.removesuffix(".__get__").rpartition(".")[2].strip("_")


@functools.cache
def functions() -> dict[str, Callable[..., Any]]:
    """The torch functions that a graph may call, by name."""
    operators = {f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")}
    found: dict[str, Any] = {}
    for group in torch.overrides.get_overridable_functions().values():
        for function in group:
            name = torch.overrides.resolve_name(function) or "_"
            last = name.removesuffix(".__get__").rpartition(".")[2]
            if last in operators or (last[0] != "_" and not _NEVER.search(last)):
                found[name] = function
    for name in _ALSO.split():
        found[f"torch.{name}"] = functools.reduce(getattr, name.split("."), torch)
    return found


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in a call's result or arguments, in order."""
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, Tensor) else []


def _constant(name: str) -> Any:
    value = vars(torch).get(name)
    if not isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        raise ValueError(f"torch has no type named {name!r}")
    return value


class Graph:
    """One mode of a recording, on one device."""

    @torch.inference_mode(False)  # autograd may keep the literals
    def __init__(self, recording: Mapping[str, Any], mode: str, device: torch.device) -> None:
        self._device, self._names = device, [name for name, _ in recording["state"]]
        self._literals = [
            torch.from_numpy(np.array(values)).to(device, _constant(dtype))
            for values, dtype in recording["literals"]
        ]
        graph = recording["graphs"].get(mode) or recording["graphs"]["act"]
        self._calls = [
            (self.call(name, arguments, keywords), passes)
            for name, arguments, keywords, passes in graph["calls"]
        ]
        self._results = self.argument([graph["output"], graph["updates"]])

    def argument(self, given: Any) -> Callable[[Values], Any]:
        """An argument, as a function of the values so far."""
        if isinstance(given, list):
            parts = [self.argument(part) for part in given]
            return lambda values: [part(values) for part in parts]
        if not isinstance(given, dict):
            return lambda _: given
        ((kind, content),) = given.items()
        if kind == "value":
            return lambda values: values[content]
        if kind == "batch":
            factor, more = map(int, content)
            return lambda values: values[BATCH] * factor + more
        if kind in ("tuple", "slice"):
            items = self.argument(content)
            return lambda values: tuple(items(values)) if kind == "tuple" else slice(*items(values))
        if kind == "literal":
            return lambda _: self._literals[content]
        value = {"device": self._device, "ellipsis": ...}.get(kind) or _constant(content)
        return lambda _: value

    def call(
        self, name: str, arguments: list[Any], keywords: Mapping[str, Any]
    ) -> Callable[[Values], Any]:
        """One call, as a function of the values before it."""
        if not (function := functions().get(name)):
            raise ValueError(f"a network may not call {name!r}")
        listed = self.argument(arguments)
        named = [(key, self.argument(value)) for key, value in keywords.items()]
        return lambda values: function(*listed(values), **{k: v(values) for k, v in named})

    def __call__(self, x: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The outputs for `x` `[batch, inputs]`, and the `updates`. It may change its arguments."""
        values: Values = dict(zip(self._names, state, strict=True))
        values[BATCH], values[0], count = x.shape[0], x, 1
        for call, passes in self._calls:
            if passes:
                result = call(values)
            else:
                with torch.no_grad():
                    result = call(values)
            for tensor in tensors_in(result):
                values[count], count = tensor, count + 1
        outputs, updates = self._results(values)
        return outputs.reshape(x.shape[0], -1), updates


class ModuleError(RuntimeError):
    """A call of a user's module has failed."""


class ModulePasses:
    """`network.Passes` for a `Module`. A pass that is kept runs in training mode, by autograd."""

    def __init__(self, network: Network, device: torch.device) -> None:
        assert network.module
        self._layer, self._size = network.module, network.size
        recording = json.loads(self._layer.recording)
        self._trained = recording["trained"]
        self._changing = slice(self._trained, self._trained + recording["changing"])
        self._learn = Graph(recording, "learn", device)
        self._act = Graph(recording, "act" if self._layer.head else "explore", device)
        self._shapes = [shape for _, shape in recording["state"]]
        self._sizes = sizes = [math.prod(shape) for shape in self._shapes]
        self._ends = sum(sizes[: self._trained]), sum(sizes[: self._changing.stop])

    def state_in(self, flat: Tensor) -> list[Tensor]:
        """Views of each tensor of the state."""
        parts = flat[: self._layer.count].split_with_sizes(self._sizes)
        return [part.view(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _run(self, graph: Graph, x: Tensor, state: list[Tensor]) -> tuple[Tensor, Any]:
        own = [*state]
        own[self._changing] = [tensor.clone() for tensor in state[self._changing]]
        try:
            return graph(x.clone(memory_format=torch.contiguous_format), own)
        except (RuntimeError, IndexError, ValueError) as error:
            raise ModuleError(f"{type(error).__name__}: {error}") from error

    def values(self, x: Tensor, state: list[Tensor]) -> Tensor:
        """The outputs for `x` `[batch, inputs]`, through the head if there is one."""
        outputs = self._run(self._act, x, state)[0]
        if not (head := self._layer.head):
            return outputs
        means = outputs.reshape(x.shape[0], head.atoms, -1).mean(1) if head.atoms > 1 else outputs
        if head.dueling:
            means = means[:, :-1] + (means[:, -1:] - means[:, :-1].mean(1, keepdim=True))
        return means / head.reward_scale

    def forward(self, state: list[Tensor], inputs: Tensor, keep: bool = False) -> list[Tensor]:
        """What `backward` needs, and last the outputs. With `keep`, running statistics move on."""
        if not keep:
            return [self.values(inputs.T, state).T]
        with torch.inference_mode(False), torch.enable_grad():
            own = [each.clone() if each.is_inference() else each.detach() for each in state]
            leaves = [tensor.requires_grad_() for tensor in own[: self._trained]]
            outputs, updates = self._run(self._learn, inputs.T, own)
        for tensor, new in zip(state[self._changing], updates, strict=True):
            tensor.data.copy_(new.detach())  # autograd would take it for a change of the weights
        return [*leaves, outputs, outputs.detach().T]

    def backward(self, state: list[Tensor], values: Sequence[Tensor], gradients: Tensor) -> Tensor:
        """The flat gradient, summed over lanes."""
        *leaves, outputs, _ = values
        with torch.inference_mode(False):
            by_output = gradients.T.clone(memory_format=torch.contiguous_format)
            found = torch.autograd.grad(outputs, leaves, by_output, materialize_grads=True)
        rest = gradients.new_zeros(self._size - self._ends[0])
        return torch.cat([*(each.flatten() for each in found), rest])

    def store(self, parameters: Tensor, new: Tensor) -> None:
        """Take an optimizer's step, which must not decay what is not trained.

        The first row is the online network. A target network follows its running statistics too.
        """
        trained, changing = self._ends
        parameters[0, :trained], parameters[1:, :changing] = new[0, :trained], new[1:, :changing]


def _uploads(name: str, arguments: list[Any]) -> bool:
    """Whether a call indexes by a list, or assigns by a tensor. Both may copy from the host."""
    if (word := operation(name)) not in ("getitem", "setitem"):
        return False
    index = arguments[1]
    parts = index.get("tuple", [index]) if isinstance(index, dict) else [index]
    tensors = any(isinstance(part, dict) and part.keys() & {"value", "literal"} for part in parts)
    return any(isinstance(part, list) for part in parts) or (word == "setitem" and tensors)


@pinned()
def needs_host(layer: Module) -> bool:
    """Whether, on a GPU, the host must seed its generator, send it values or read any back."""
    recording, meta = json.loads(layer.recording), torch.device("meta")
    calls = [call for graph in recording["graphs"].values() for call in graph["calls"]]
    if layer.random or any(_uploads(name, arguments) for name, arguments, *_ in calls):
        return True
    try:  # these tensors have no values, so an operation whose shape depends on them fails
        for mode in recording["graphs"]:
            state = [torch.empty(shape, device=meta) for _, shape in recording["state"]]
            Graph(recording, mode, meta)(torch.empty(2, layer.inputs, device=meta), state)
    except RuntimeError:
        return True
    return False


@functools.lru_cache(maxsize=8)
def on_cpu(layer: Module) -> ModulePasses:
    """The passes of that layer alone."""
    return ModulePasses(Network((layer,)), torch.device("cpu"))


def in_numpy(layer: Module, flat: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from inputs `[..., inputs]` to the outputs, with these weights."""
    with pinned():
        passes = on_cpu(layer)
        state = passes.state_in(torch.from_numpy(flat))

    def apply(x: np.ndarray) -> np.ndarray:
        outputs = np.zeros((0, layer.outputs), np.float32)
        if x.size:
            with pinned(), torch.inference_mode():
                rows = torch.from_numpy(np.array(x, np.float32).reshape(-1, layer.inputs))
                outputs = passes.values(rows, state).numpy()
        return outputs.reshape(*x.shape[:-1], layer.outputs)

    return apply
