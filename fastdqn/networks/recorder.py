"""Lists the torch calls that a piece of code makes, as plain values."""

import linecache
import sys
from typing import Any

import numpy as np
import torch
from torch import nn

from fastdqn.kernels.torch.graph import functions, operation, tensors_in

Tensor = torch.Tensor

MOVES = set(
    """T as_tensor cat chunk clone concat contiguous expand flatten float getitem mT moveaxis
    movedim narrow permute reshape select split squeeze stack swapaxes t to transpose type type_as
    unbind unflatten unsqueeze view""".split()
)
"""Operations that change no float."""

_READS = set("allclose array bool contains equal float index int is_nonzero item".split())
_READS |= {"numpy", "set", "tolist"}
_NORMALIZING = {"batch_norm", "dropout", "group_norm", "instance_norm", "layer_norm", "rms_norm"}


class RefusedError(Exception):
    """Why a module cannot be trained at all."""


def _is_asserting() -> bool:
    """Whether the user's line is an `assert`. Those are checked here, and left out of training."""
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((__file__, torch.__path__[0])):
        frame = frame.f_back
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).split()[:1] == ["assert"]


class OnCPU(torch.overrides.TorchFunctionMode):
    """Any device that a module names stands for the run's, and it is recorded on the CPU."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            named = isinstance(value, str) and value.partition(":")[0] in ("cpu", "cuda", "mps")
            return torch.device("cpu") if named or isinstance(value, torch.device) else value

        if function in (Tensor.cuda, Tensor.cpu):
            return args[0]
        return function(*map(moved, args), **{k: moved(v) for k, v in (kwargs or {}).items()})


def _memory(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class Recorder(torch.overrides.TorchFunctionMode):
    """Lists the calls inside it. It holds each tensor that it has seen, so that no id is reused."""

    def __init__(self, x: Tensor, state: dict[str, Tensor], literals: list[Any]) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.read: set[str] = set()
        self.results, self.takes_raw = [x], False
        self._state, self._literals = state, literals
        self._keys: dict[int, int | str] = {id(t): name for name, t in state.items()} | {id(x): 0}
        self._learned = {id(t) for t in state.values() if isinstance(t, nn.Parameter)}
        self._observed, self._names = {id(x)}, {f: name for name, f in functions().items()}

    def key(self, tensor: Tensor) -> int | str | None:
        """A known tensor's number or name. `Variable(x)` makes no call, so memory is compared."""
        known = (tensor, *(t for t in self._state.values() if _memory(t) == _memory(tensor)))
        return next((self._keys[id(t)] for t in known if id(t) in self._keys), None)

    def plain(self, value: Any) -> Any:
        """An argument in plain values."""
        if isinstance(value, Tensor) and (key := self.key(value)) is not None:
            self.read |= {key} if isinstance(key, str) else set()
            return {"value": key}
        if isinstance(value, Tensor | np.ndarray):
            tensor = torch.as_tensor(value)
            if (literal := [tensor.tolist(), str(tensor.dtype)[6:]]) not in self._literals:
                self._literals.append(literal)
            return {"literal": self._literals.index(literal)}
        if isinstance(value, list | range):
            return [*map(self.plain, value)]
        if isinstance(value, tuple):
            return {"tuple": self.plain([*value])}
        if isinstance(value, slice):
            return {"slice": self.plain([value.start, value.stop, value.step])}
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            return {"torch": str(value)[6:]}
        if isinstance(value, torch.device) or value is ...:
            return {"ellipsis" if value is ... else "device": None}
        if value is None or isinstance(value, int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        raise RefusedError(f"it passes torch a {type(value).__name__}, which cannot be saved")

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, self._names.get(function, "")
        word = operation(name or function.__name__)
        given = {id(tensor) for tensor in tensors_in([args, [*kwargs.values()]])}
        observed, learned = given & self._observed, given & self._learned
        result = function(*args, **kwargs)
        if _is_asserting():
            return result
        if not (made := tensors_in(result)) and word != "setitem":
            if word in _READS and (observed or learned):
                raise RefusedError(
                    "it takes a tensor's values into Python, so what it does cannot be saved; "
                    "keep to tensor operations, such as torch.where"
                )
            return result
        if word == "new_tensor" or (not given and word in ("tensor", "as_tensor", "asarray")):
            name, args, kwargs = "torch.clone", (result.clone(),), {}
        elif not name:
            raise RefusedError(f"it calls {function.__name__}, which cannot be saved")
        elif not given:
            kwargs = kwargs | {"device": made[0].device}
        keywords = {key: self.plain(value) for key, value in kwargs.items()}
        self.calls.append([name, self.plain([*args]), keywords, torch.is_grad_enabled()])
        if observed and not learned and not word.startswith("new_") and "_like" not in word:
            moves = word in MOVES and all(tensor.is_floating_point() for tensor in made)
            self.takes_raw |= not moves and word not in _NORMALIZING and "pool" not in word
        for tensor in made:
            self._keys[id(tensor)] = len(self.results)
            self.results.append(tensor)
        for marked, spreads in ((self._observed, observed), (self._learned, learned)):
            marked.update(map(id, made or args[:1]) if spreads else ())
        return result
