"""Flattens a whole batch of observations at once, in the order of `policy.spaces`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.policy import spaces
from fastdqn.policy.spaces import Description, ObservationError


def to_numpy(values: Any, dtype: Any = None) -> np.ndarray:
    """A new numpy array of a list, an array or a tensor on any device."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.array(values, dtype)


def _paths(description: Description, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """The keys that lead to each of `spaces.leaves`."""
    if "tuple" not in description and "dict" not in description:
        yield path
    for key, part in description.get("dict", enumerate(description.get("tuple", ()))):
        yield from _paths(part, (*path, key))


class _Leaf:
    """One array of an observation, and its columns in the flat one."""

    def __init__(self, path: tuple[Any, ...], description: Description, offset: int) -> None:
        self.path, self.name = path, spaces.joined("observation", *path)
        self.width = spaces.flat_size(description)
        self.columns = slice(offset, offset + self.width)
        self.one_hot = "shape" not in description
        if self.one_hot:
            self.counts = np.ravel(description["nvec" if "nvec" in description else "n"])
            self.starts, self.width = np.ravel(description["start"]), len(self.counts)
            self.offsets = offset + self.counts.cumsum() - self.counts

    def of(self, batch: Any) -> Any:
        try:
            for key in self.path:
                batch = batch[key]
        except (LookupError, TypeError) as error:
            raise ObservationError(f"{self.name} is missing, though its space has it") from error
        return batch

    def rows(self, values: Any, count: int) -> Any:
        if values.shape[:1] != (count,) or math.prod(values.shape) != count * self.width:
            raise ObservationError(
                f"{self.name} has shape {tuple(values.shape)}, but its space has {self.width} "
                f"values for each of {count} environments"
            )
        return values.reshape(count, self.width)

    def hot_columns(self, rows: np.ndarray, ended: np.ndarray | None) -> np.ndarray:
        choices = rows - self.starts
        if ended is not None:  # a step counter, as in EnvPool's Snake, ends one past its space
            choices = choices - (ended[:, None] & (choices == self.counts))
        valid = (choices >= 0) & (choices < self.counts)
        if choices.dtype.kind == "f":
            valid &= choices == np.floor(choices)
        if not valid.all():
            raise ObservationError(
                f"{self.name} holds {rows[~valid][0]}, which is not in its space"
            )
        return choices.astype(np.intp, copy=False) + self.offsets


class BatchFlattener:
    """Turns what a vector environment returns into new float32 `[count, size]` arrays."""

    def __init__(self, description: Description) -> None:
        self._leaves, self._size = [], 0
        self._write_row = spaces.writer(description)
        for path, (_, leaf) in zip(_paths(description), spaces.leaves(description), strict=True):
            if size := spaces.flat_size(leaf):
                self._leaves.append(_Leaf(path, leaf, self._size))
                self._size += size
        self.may_be_non_finite = False
        """Whether any batch so far held floating-point numbers."""

    def device(self, batch: Any) -> "torch.device | None":
        """Where a batch's tensors lie; None if it has none."""
        parts = (leaf.of(batch) for leaf in self._leaves)
        return next((part.device for part in parts if isinstance(part, Tensor)), None)

    def __call__(
        self, batch: Any, count: int, device: "torch.device | None" = None, ended: Any = None
    ) -> Any:
        """A tensor on `device`, or else a numpy array. `ended` marks episodes that are over."""
        if device is not None:
            return self._tensor(batch, count, device, ended)
        flat = np.empty((count, self._size), np.float32)
        for leaf in self._leaves:
            values = leaf.of(batch)
            rows = leaf.rows(values if type(values) is np.ndarray else to_numpy(values), count)
            if leaf.one_hot:
                flat[:, leaf.columns] = 0
                flat[np.arange(count)[:, None], leaf.hot_columns(rows, ended)] = 1
            else:
                flat[:, leaf.columns] = rows
                self.may_be_non_finite |= rows.dtype.kind not in "biu"
        return flat

    def _tensor(self, batch: Any, count: int, device: "torch.device", ended: Any) -> Tensor:
        flat = torch.zeros((count, self._size), dtype=torch.float32, device=device)
        for leaf in self._leaves:
            rows = leaf.rows(torch.as_tensor(leaf.of(batch), device=device).detach(), count)
            if leaf.one_hot:  # the indexes are few, and are checked on the host
                hot = torch.as_tensor(leaf.hot_columns(to_numpy(rows), ended), device=device)
                flat.scatter_(1, hot, 1.0)
            else:
                flat[:, leaf.columns] = rows
                self.may_be_non_finite |= rows.is_floating_point()
        return flat

    def row(self, observation: Any) -> np.ndarray:
        """One environment's observation, `[size]`."""
        self._write_row(observation, row := np.zeros(self._size, np.float32))
        return row
