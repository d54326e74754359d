"""The setting `network`: a user's module as our own layers if it can be, or else as a recording."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from fastdqn.envs.python import generators
from fastdqn.envs.user import trusted_code, user_code, user_errors
from fastdqn.errors import ConfigError
from fastdqn.kernels.network import Network
from fastdqn.kernels.torch.graph import Graph, operation
from fastdqn.kernels.torch_defaults import pinned
from fastdqn.networks import chains, recording
from fastdqn.networks.modules import Inputs, Translation, UnsupportedError, translate
from fastdqn.networks.recorder import RefusedError
from fastdqn.networks.recording import Recorded


def _arranger(inputs: Inputs) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function that gives flat inputs the shape that the module takes, in one torch call."""
    if np.array_equal(inputs.places.ravel(), np.arange(inputs.size)):
        return lambda flat: flat.reshape(-1, *inputs.places.shape)
    places = torch.from_numpy(inputs.places.copy())
    return lambda flat: flat[:, places]


def _for_convolutions(inputs: Inputs) -> Inputs | None:
    """`inputs` with a channel axis in front; None if they have one there already."""
    if inputs.places.ndim < 3:
        return inputs._replace(places=inputs.places[None])
    if inputs.picture and np.array_equal(inputs.places, inputs.picture.places):
        return inputs._replace(places=inputs.places.transpose(2, 0, 1))
    return None


def _begins_by_sliding(found: Recorded) -> bool:
    words = (operation(name) for name, *_ in found.recording["graphs"]["act"]["calls"][1:])
    ignored = ("float", "to", "div", "truediv", "mul", "batch_norm", "pad")
    first = next((word for word in words if word not in ignored), "")
    return "conv" in first or "pool" in first


class UserNetwork:
    """A user's network. `given` is a module, a function that makes one, or `file.py:Name`.

    `bounds` is each input's (low, high), within which the module is tried out.
    """

    def __init__(
        self, given: Any, inputs: Inputs, outputs: int, bounds: np.ndarray | None = None
    ) -> None:
        if not isinstance(given, str):
            self.name, self._made_by = user_code.reference_to(given), given
        elif ":" in given and not given.endswith(".py"):
            self.name, self._made_by = user_code.absolute(given), user_code.load(given)
        else:
            raise ConfigError(f"--network takes file.py:Name or module:Name, not {given!r}")
        trusted_code.remember(self.name)
        self._inputs, self._outputs = inputs, outputs
        low, high = (-np.inf, np.inf) if bounds is None else bounds.T
        shares = np.random.default_rng(0).random((max(recording.BATCHES), inputs.size))
        self._least = least = np.asarray(np.clip(0, low, np.maximum(low, high - 1)))
        self._probes = (least + shares * np.minimum(high - least, 1)).astype(np.float32)

    @pinned()
    def translation(self, seed: int) -> Translation:
        """Make the module with the global generators seeded; return its layers and weights."""
        what, module = f"--network {self.name}", self._made_by
        private = generators.PrivateStates(generators.GLOBAL_RNGS, seed)
        with generators.LOCK, private, user_errors.reported(what), torch.inference_mode(False):
            if not isinstance(module, nn.Module):
                module = self._made(module)
            if not isinstance(module, nn.Module):
                raise ConfigError(f"{what} must give an nn.Module, not {module!r:.80}")
            if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
                raise ConfigError(f"{what} holds TorchScript; pass the module without torch.jit")
            module = getattr(module, "_orig_mod", module)  # from under `torch.compile`
            with contextlib.suppress(UnsupportedError):
                return translate(recording.copied(module), self._inputs, self._outputs)
            try:
                return self._from_recording(*self._recorded(module))
            except RefusedError as error:
                where = user_errors.describe(error).replace("RefusedError: ", "")
                raise ConfigError(f"{what}: {where}") from error

    def _made(self, make: Callable[..., Any]) -> Any:
        """`make(shape, outputs)`. One that wants a number gets the length of a vector."""
        shape = self._inputs.places.shape
        try:
            return make(shape, self._outputs)
        except TypeError as error:
            if len(shape) == 1:
                with contextlib.suppress(TypeError):
                    return make(*shape, self._outputs)
            raise ConfigError(
                f"--network {self.name}: {user_errors.describe(error)}\nIt is called with the "
                f"observation's shape, {shape}, and the number of outputs, {self._outputs}."
            ) from error

    def _recorded(self, module: nn.Module) -> tuple[Recorded, Inputs]:
        def record(inputs: Inputs) -> Recorded:
            probes = torch.tensor(self._probes)
            with generators.PrivateStates(generators.GLOBAL_RNGS, int(torch.randint(2**31, ()))):
                copy = recording.copied(module)
                return recording.record(copy, _arranger(inputs), probes, self._outputs)

        refusal = None
        slides = any("Conv" in type(each).__name__ for each in module.modules())
        if slides and (planes := _for_convolutions(self._inputs)):
            try:
                if _begins_by_sliding(found := record(planes)):
                    return found, planes
            except RefusedError as error:
                refusal = error
            except Exception:  # it takes them as they are, or says below why not
                pass
        try:
            return record(self._inputs), self._inputs
        except RuntimeError as error:
            raise refusal or error from None

    def _from_recording(self, found: Recorded, inputs: Inputs) -> Translation:
        try:
            return self._fused(found, inputs)
        except UnsupportedError as error:
            reason = str(error)
        example = self._least.tolist() if np.ptp(self._least) else float(self._least.flat[0])
        described = found.recording | {"example": example}
        layer = {"kind": "module", "outputs": self._outputs, "recording": described}
        flat = torch.cat([tensor.detach().flatten() for tensor in found.state.values()]).numpy()
        weights = Network.build(inputs.size, [layer]).flatten([(flat, 0)])
        return Translation([layer], None, weights, 1.0 if found.takes_raw else None, reason)

    def _fused(self, found: Recorded, inputs: Inputs) -> Translation:
        """The recording as our layers, if their values agree. A first factor is the input scale."""
        layers, factor = chains.chain(found)
        made = translate(layers, inputs, self._outputs)._replace(input_scale=factor)
        network, x = Network.build(inputs.size, made.layers, made.picture), self._probes
        with torch.no_grad():
            graph = Graph(found.recording, "act", torch.device("cpu"))
            theirs = graph(torch.tensor(x / (factor or 1)), [*found.state.values()])[0].numpy()
        ours = network.apply(x, network.unflatten(made.weights))
        if (factor and inputs.has_actions) or not np.allclose(ours, theirs, 1e-3, 1e-4):
            raise UnsupportedError("it does not give what its layers do")
        return made
