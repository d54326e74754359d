"""Records the torch calls of a user's module, in the form that `kernels.torch.graph` runs."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from fastdqn.kernels.torch.graph import Graph
from fastdqn.networks.recorder import OnCPU, Recorder, RefusedError

Tensor = torch.Tensor

BATCHES = 5, 8, 3
"""Sizes that differ between the first two batches follow the batch. The third checks that."""

_NEW_NOISE = ("reset_noise", "sample_noise", "resample_noise")


class Recorded(NamedTuple):
    """The `recording`, the module's own tensors by name, and whether it needs raw observations."""

    recording: dict[str, Any]
    state: dict[str, Tensor]
    takes_raw: bool


def _attributes(module: nn.Module) -> Iterator[tuple[str, nn.Module, str, Tensor]]:
    """The full name, owner, own name and value of each tensor, registered or not."""
    for path, owner in module.named_modules():
        own = dict(owner.named_parameters(recurse=False)) | dict(owner.named_buffers(recurse=False))
        for name, value in (vars(owner) | own).items():
            if isinstance(value, Tensor):
                yield f"{path}.{name}".lstrip("."), owner, name, value


def copied(module: nn.Module) -> nn.Module:
    """A copy on the CPU. `deepcopy` alone fails on a tensor that was computed from weights."""
    computed = {id(t): t.detach().clone() for *_, t in _attributes(module) if not t.is_leaf}
    return copy.deepcopy(module, computed).to("cpu", torch.float32)


def _merged(one: Any, other: Any) -> Any:
    """Merge the graphs of the first two `BATCHES`. Sizes that differ become batch-dependent."""
    if one == other:
        return one
    if type(one) is type(other) is int:
        factor, rest = divmod(other - one, BATCHES[1] - BATCHES[0])
        if not rest:
            return {"batch": [factor, one - factor * BATCHES[0]]}
    if type(one) is type(other) is list and len(one) == len(other):
        return [*map(_merged, one, other)]
    if type(one) is type(other) is dict and one.keys() == other.keys() - {"value", "literal"}:
        return {key: _merged(one[key], other[key]) for key in one}
    raise RefusedError(
        "its operations differ from call to call; it may not loop over the batch, keep state in "
        "Python, or draw random numbers other than torch's"
    )


def _close(ours: Tensor, theirs: Tensor, share: float = 1e-3) -> bool:
    bound = share * float(theirs.detach().abs().max()) + 1e-6 if theirs.numel() else 0
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, 0, bound)


def _noisy_in(module: nn.Module) -> list[nn.Module]:
    """The layers that add noise to explore by, as in Fortunato et al. 2018."""
    return [
        each
        for each in module.modules()
        if "nois" in type(each).__name__.lower() or any(hasattr(each, n) for n in _NEW_NOISE)
    ]


class _Session:
    """Runs one module, always from the state that it had at first."""

    def __init__(
        self, module: nn.Module, arrange: Callable[[Tensor], Tensor], probes: Tensor, outputs: int
    ) -> None:
        self._module, self._arrange, self._probes, self._outputs = module, arrange, probes, outputs
        with torch.no_grad(), OnCPU():  # lazy layers make their weights
            module.eval()(arrange(probes[: BATCHES[0]].clone()))
        self._tensors = [(*found, found[3].detach().clone()) for found in _attributes(module)]
        if not all(tensor.isfinite().all() for tensor in module.parameters()):
            raise RefusedError("it has weights that are not finite")
        unique = {id(t): (name, t) for name, _, _, t, _ in reversed(self._tensors)}.values()
        self.state = {n: t for n, t in unique if t.dtype == torch.float32 and t.isfinite().all()}
        self.literals: list[Any] = []
        self.noisy = [each for each in module.modules() if _noisy_in(each) == [each]]

    def restore(self) -> None:
        """Undo what a run has done to the module's tensors."""
        for _, owner, name, tensor, first in self._tensors:
            tensor.data.copy_(first)
            setattr(owner, name, tensor)

    def _begin(self, mode: str, batch: int) -> Tensor:
        self.restore()
        self._module.train(mode == "learn")
        for each in self.noisy if mode == "explore" else ():
            for part in each.modules():  # torch's own, such as dropout, are no noise to explore by
                part.training = not type(part).__module__.startswith("torch.")
        torch.default_generator.manual_seed(batch)
        return self._probes[:batch].clone()

    def _run(self, mode: str, x: Tensor) -> Tensor:
        for each in self.noisy if mode != "act" else ():
            next((getattr(each, n) for n in _NEW_NOISE if hasattr(each, n)), lambda: None)()
        y = self._module(self._arrange(x))
        shape = (y.shape[:1], y.numel()) if isinstance(y, Tensor) else None
        if shape != (x.shape[:1], len(x) * self._outputs):
            got = f"shape {tuple(y.shape)}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise RefusedError(
                f"it must give one tensor with {self._outputs} outputs for each observation, but "
                f"for a batch of {len(x)} it gives {got}"
            )
        return y.float() if y.dtype != torch.float32 else y

    def record(self, mode: str, batch: int) -> tuple[dict[str, Any], Recorder, bool]:
        """The graph, with `updates` by name; its recorder; and whether it drew random numbers."""
        x = self._begin(mode, batch)
        before = torch.get_rng_state()
        with Recorder(x, self.state, self.literals) as recorder, OnCPU():
            y = self._run(mode, x)
        updates = {}
        for full, owner, name, tensor, first in self._tensors:
            now = getattr(owner, name)
            if (now is tensor and torch.equal(now, first)) or name == "num_batches_tracked":
                continue
            if isinstance(tensor, nn.Parameter):
                raise RefusedError(f"it changes its own parameter {full}")
            if not tensor.is_floating_point() or (mode == "act" and full in recorder.read):
                raise RefusedError(
                    f"it changes {full} at each call; only running statistics in training mode may "
                    "change, and --history gives a network a memory"
                )
            if isinstance(now, Tensor) and (key := recorder.key(now)) is not None:
                updates[full] = {"value": key}
        graph = {"calls": recorder.calls, "output": recorder.plain(y), "updates": updates}
        return graph, recorder, not torch.equal(before, torch.get_rng_state())

    def verify(self, recording: dict[str, Any], mode: str) -> None:
        """Compare outputs and gradients with the module's own, at another batch size."""
        x = self._begin(mode, BATCHES[2])
        with OnCPU():
            theirs = self._run(mode, x).flatten(1)
        names = [name for name, _ in recording["state"]]
        weights, by_output = [self.state[name] for name in names], torch.randn_like(theirs)
        if not theirs.requires_grad or not recording["trained"]:
            raise RefusedError("no weight that can be trained affects its outputs")

        def gradients(y: Tensor, state: list[Tensor]) -> Tensor:
            trained = state[: recording["trained"]]
            found = torch.autograd.grad(y, trained, by_output, materialize_grads=True)
            return torch.cat([each.flatten() for each in found])

        expected, x = gradients(theirs, weights), self._begin(mode, BATCHES[2])
        state = [each.detach().clone().requires_grad_(each.requires_grad) for each in weights]
        ours = (graph := Graph(recording, mode, x.device))(x.clone(), state)[0]
        if not theirs.isfinite().all():
            raise RefusedError("it gives outputs that are not finite")
        if not _close(ours, theirs):
            raise RefusedError("it computes outside torch's plain operations, or under autocast")
        if not ours.requires_grad or not _close(gradients(ours, state), expected):
            raise RefusedError(
                "it has a backward pass of its own, in an autograd.Function or a hook; write that "
                "with detach()"
            )
        if mode == "act" and not _close(graph(x[1:2], state)[0], ours[1:2], 1e-4):
            raise RefusedError(
                "in eval mode, its outputs for one observation depend on the others in the batch; "
                "does a mean or a softmax lack its dim?"
            )


@torch.enable_grad()
def record(
    module: nn.Module, arrange: Callable[[Tensor], Tensor], probes: Tensor, outputs: int
) -> Recorded:
    """Run `module(arrange(x))` on rows of `probes`, in each mode. It seeds torch's generator."""
    session, graphs = _Session(module, arrange, probes, outputs), dict[str, Any]()
    read, takes_raw, random, floats = set[str](), False, False, 0
    for mode in ("act", "learn", *["explore"] * bool(session.noisy)):
        (one, first, drew), (other, second, _) = (session.record(mode, n) for n in BATCHES[:2])
        if drew and mode == "act":
            raise RefusedError(
                "it draws random numbers in eval mode too, so it has no one greedy action; "
                "draw them only if self.training"
            )
        graphs[mode], read, random = _merged(one, other), read | first.read, random or drew
        takes_raw |= first.takes_raw and mode == "act"
        floats = max(floats, sum(map(torch.numel, second.results)) // BATCHES[1])
    state = {name: session.state[name] for name in sorted(read)}
    trained = [name for name, tensor in state.items() if tensor.requires_grad]
    changing = sorted({name for graph in graphs.values() for name in graph["updates"]} & read)
    for graph in graphs.values():
        graph["updates"] = [graph["updates"].get(name, {"value": name}) for name in changing]
    state = {name: state[name] for name in (*trained, *changing, *state)}
    recording = {
        "state": [[name, list(tensor.shape)] for name, tensor in state.items()],
        "trained": len(trained),
        "changing": len(changing),
        "literals": session.literals,
        "graphs": graphs,
        "random": random,
        "floats": floats,
    }
    for mode in graphs:
        session.verify(recording, mode)
    session.restore()
    return Recorded(recording, state, takes_raw)
