"""Gymnasium action spaces as a list of joint actions, and masks over that list."""

import contextlib
import functools
import json
import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from fastdqn.errors import ConfigError
from fastdqn.policy.spaces import Description, as_array, flat_size, leaves

MOST_ACTIONS = 2**16

_BOOL, _OBJECT = np.dtype(bool), np.dtype(object)


class MaskError(ConfigError):
    """An action mask does not fit the action space."""


def describe(space: spaces.Space[Any]) -> Description | None:
    """A `MultiDiscrete` or a `MultiBinary` as JSON; None for a `Discrete`."""
    if isinstance(space, spaces.MultiBinary):
        nvec, start = np.full(space.shape, 2), np.zeros(space.shape, int)
    elif isinstance(space, spaces.MultiDiscrete):
        nvec, start = space.nvec, space.start
    else:
        return None
    return {"nvec": nvec.tolist(), "start": start.tolist(), "dtype": str(space.dtype)}


def count(description: Description) -> int:
    """How many joint actions there are."""
    return math.prod(np.ravel(description["nvec"]).tolist())


def elements(description: Description) -> np.ndarray:
    """Each joint action as an element of the space, `[count, *shape]`. The last part is fastest."""
    nvec = np.array(description["nvec"])
    digits = np.indices(nvec.ravel().tolist()).reshape(nvec.size, -1).T
    return (digits.reshape(-1, *nvec.shape) + description["start"]).astype(description["dtype"])


def strides(description: Description) -> list[int]:
    """For each part, by how much its next choice raises the number of a joint action."""
    nvec = np.ravel(description["nvec"]).tolist()
    return [math.prod(nvec[part + 1 :]) for part in range(len(nvec))]


Form = Literal["joint", "parts", "bits"]
"""What a mask has a value for: each joint action, each choice of each part, or each bit."""


@functools.lru_cache(maxsize=64)
def _compound_forms(nvec_json: str, dtype: str) -> dict[tuple[int, ...], Form]:
    nvec = np.array(json.loads(nvec_json))
    counts = tuple(nvec.ravel().tolist())
    found: dict[tuple[int, ...], Form] = {(math.prod(counts),): "joint", counts: "joint"}
    if set(counts) == {2} and dtype == "int8":
        found[nvec.shape] = "bits"
    if len(set(counts)) == 1:
        found[(*nvec.shape, counts[0])] = "parts"
    found[(sum(counts),)] = "parts"
    return found


def forms(actions: int, description: Description | None) -> Mapping[tuple[int, ...], Form]:
    """The shapes that one mask may have. Where two forms share one, it is sb3-contrib's "parts"."""
    if description:
        return _compound_forms(str(description["nvec"]), description["dtype"])
    return {(actions,): "joint"}


def form_of(shape: tuple[int, ...], actions: int, description: Description | None) -> Form | None:
    """The form of one mask, by its shape or else by its size; None if neither fits."""
    known = forms(actions, description)
    return known.get(shape) or {math.prod(s): form for s, form in known.items()}.get(
        math.prod(shape)
    )


def _misfit(shape: object, actions: int, description: Description | None) -> MaskError:
    text = f"mask has shape {shape}, but there are {actions} actions"
    if description:
        total = np.sum(description["nvec"])
        text += f"; give a value for each, or {total}: one for each choice of each part"
    return MaskError(text)


def _legal(values: np.ndarray) -> np.ndarray:
    if values.dtype != bool and not (valid := (values >= 0) & (values < np.inf)).all():
        raise MaskError(
            f"mask holds {values[~valid][0]:g}; it needs 1 or True for each legal action, "
            "and 0 or False for the others"
        )
    return values.astype(bool)


def _allowed_bits(values: np.ndarray) -> np.ndarray:
    """Gymnasium's `MultiBinary` mask, `[batch, n]`, as "parts"."""
    if values.dtype == bool or not ((values == 0) | (values == 1) | (values == 2)).all():
        raise MaskError(
            "a mask with one value for each bit holds 0 (must be off), 1 (must be on) or 2 (either)"
        )
    return np.stack([values != 1, values != 0], -1).reshape(len(values), 2 * values.shape[1])


def _combined(legal: np.ndarray, description: Description) -> np.ndarray:
    """A batch of "parts" masks as joint ones, in which every part's choice must be legal."""
    joint, stop = np.ones((len(legal), 1), bool), legal.shape[1]
    for choices in np.ravel(description["nvec"])[::-1].tolist():
        joint = legal[:, stop - choices : stop, None] & joint[:, None]
        joint, stop = joint.reshape(len(legal), choices * joint.shape[2]), stop - choices
    return joint


def _concatenated(mask: Any, nvec: Any, batches: bool) -> np.ndarray:
    """Gymnasium's nested tuple of each part's mask, in a row. Raises if it is not one."""
    if isinstance(nvec, list):
        parts = [_concatenated(*pair, batches) for pair in zip(mask, nvec, strict=True)]
        return np.concatenate(parts, -1)
    part = as_array(mask)
    if part.shape[-1:] != (nvec,) or part.ndim > 1 + (batches and hasattr(mask, "ndim")):
        raise ValueError
    return part


def _from_array(
    array: np.ndarray, actions: int, description: Description | None, batched: bool | None
) -> np.ndarray:
    if batched is None:
        known = forms(actions, description)
        fits = array.shape[1:] not in known and form_of(array.shape, actions, description)
        batched = array.ndim > 1 and array.shape not in known and not fits
    shape = array.shape[1:] if batched else array.shape
    form = form_of(shape, actions, description)
    if not form or not shape:
        raise _misfit(array.shape, actions, description)
    rows = array.reshape(-1, math.prod(shape))
    legal = _allowed_bits(rows) if form == "bits" else _legal(rows)
    if description and form != "joint":
        legal = _combined(legal, description)
    return legal if batched else legal[0]


def joint_mask(
    mask: Any, actions: int, description: Description | None, batched: bool | None = None
) -> np.ndarray:
    """A user's mask as booleans: `[actions]` for one, `[batch, actions]` for a batch.

    It may have any of `forms`, or be a tuple of each part's mask. Pass `batched` if it is known,
    since a few shapes could be either. The result may share memory with `mask`. Never pass a
    result back in: for `MultiDiscrete([2, 2])`, it would be read as "parts".
    """
    if type(mask) is np.ndarray and not description and mask.shape == (actions,) and not batched:
        if (dtype := mask.dtype) is _BOOL:
            return mask
        if dtype.kind in "iuf":  # comparing bytes is the fastest test for only zeros and ones
            legal = mask.astype(_BOOL)
            if mask.tobytes() == (legal if dtype.itemsize == 1 else legal.astype(dtype)).tobytes():
                return legal
    if isinstance(mask, list | tuple) or getattr(mask, "dtype", None) is _OBJECT:
        if description:
            with contextlib.suppress(TypeError, ValueError):
                parts = _concatenated(mask, description["nvec"], type(mask) is tuple)
                if batched in (None, parts.ndim == 2):
                    return _from_array(parts, actions, description, parts.ndim == 2)
        if batched is not False and all(hasattr(row, "__len__") for row in mask):
            with contextlib.suppress(MaskError, ValueError):
                return np.stack([joint_mask(row, actions, description, False) for row in mask])
    try:
        if hasattr(mask, "detach"):  # numpy lacks some of torch's floats
            mask = (mask.float() if mask.is_floating_point() else mask).detach().cpu()
        array = np.asarray(mask)
        array = array if array.dtype.kind in "biuf" else as_array(mask)
    except (TypeError, ValueError):
        raise MaskError(f"mask is {mask!r:.200}, which does not fit {actions} actions") from None
    return _from_array(array, actions, description, batched)


def checked_mask(
    mask: Any, actions: int, description: Description | None, batch: tuple[int, ...]
) -> np.ndarray:
    """`joint_mask` to act by, for observations in a `batch` of this shape, which is () for one."""
    try:
        legal = joint_mask(mask, actions, description, bool(batch))
    except MaskError:
        if not batch or getattr(mask, "ndim", 1) > 1:
            raise
        legal = joint_mask(mask, actions, description, False)  # one for all
    if legal.shape[:-1] not in ((), (1,), batch):
        raise MaskError(f"there are {len(legal)} masks for {math.prod(batch)} observations")
    if not (legal.any(1).all() if legal.ndim > 1 else np.count_nonzero(legal)):
        row = f" in row {legal.any(1).argmin()}" if legal.ndim > 1 else ""
        raise MaskError(f"the mask is empty{row}, so no action is legal")
    return legal


def observed_mask_shape(owner: Any) -> tuple[int, ...]:
    """The shape of the mask that begins at the `mask_start` of a `PolicyInfo` or a `Task`."""
    if not owner.action_space:
        return (owner.actions,)
    start = owner.mask_start
    for _, leaf in leaves(owner.space or {}):
        if not start and flat_size(leaf):
            return tuple(leaf["shape"]) or (1,)
        start -= flat_size(leaf)
    raise ValueError("no part of the observation begins where its mask should")


def legal_or_redrawn(actions: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`actions`, with each one that `mask` forbids replaced by a uniform draw of a legal one."""
    illegal = np.flatnonzero(~mask[np.arange(len(actions)), actions])
    ranks, actions = mask[illegal].cumsum(1, dtype=np.int32), actions.copy()
    actions[illegal] = (ranks > rng.random((len(illegal), 1)) * ranks[:, -1:]).argmax(1)
    return actions
