"""Chooses how a rule sees illegal actions, so that they have no effect on its result."""

import contextlib
import dataclasses
import math

import numpy as np
import torch

from fastdqn.algorithms.user_rules.checking import LANES, agree, computed, differ, samples
from fastdqn.algorithms.user_rules.formula import ILLEGAL, Inputs, Tracing
from fastdqn.kernels.tracing.symbol import TraceError

MOST_LEFT_OUT = 32
"""Up to this many actions, a rule may be traced for each number of legal ones."""

CASES, MOST_DRAWS = 16, 4096
"""An exploration rule's chances are estimated in this many samples, from this many draws each."""

_USE_LEGAL = (
    f"An illegal action's value is {ILLEGAL:g}, and here that changes the result. Add a parameter "
    "named `legal`, which gets a condition for each action, and leave those out with torch.where"
)


def for_masks(tracing: Tracing) -> Tracing:
    """`tracing` with a treatment of illegal actions under which they have no effect.

    A rule that treats all actions alike gets what it would from the legal ones alone. A maximum
    or a softmax does that with a very low `fill`, which is quick; a mean needs shorter lists.
    """
    if not tracing.arguments.legal.size or tracing.user.takes_legal:
        return tracing
    count, explores, fits = tracing.actions, tracing.user.rule == "explore", None
    if _is_symmetric(_unmasked(tracing, count)):
        with contextlib.suppress(Exception):  # it may need its lists whole
            lengths = {1, (count + 1) // 2, max(count - 1, 1)}
            each = [_fill_is_absence(tracing, length) for length in lengths]
            fits = all(each) and (not explores or _ignores_fill(tracing, ILLEGAL / 1e18))
    if fits is False and count <= MOST_LEFT_OUT:
        return dataclasses.replace(tracing, fill=None)
    if fits is None:  # a ratio to the range is the same for any finite fill, and NaN for this one
        fills = [ILLEGAL / 1e18, *[-math.inf] * explores]
        fits = all(_ignores_fill(tracing, fill) for fill in fills)
    if not fits:
        raise TraceError(_USE_LEGAL)
    return tracing


def _unmasked(tracing: Tracing, actions: int) -> Tracing:
    return dataclasses.replace(tracing, actions=actions, masked=False)


def _ignores_fill(tracing: Tracing, fill: float) -> bool:
    """Whether the result is the same with `fill` for illegal actions."""
    given, other = samples(tracing), dataclasses.replace(tracing, fill=fill)
    return agree(*(computed(each.formula(), given).value for each in (tracing, other)))


def _counts(tracing: Tracing, given: Inputs, length: int) -> np.ndarray:
    """`[CASES, length]`: how often each of the first `length` actions, the legal ones, is taken."""
    draws = min(MOST_DRAWS, max(2**18 // len(given.legal), 64))
    many = {
        name: getattr(given, name)[:, :CASES].repeat_interleave(draws, 1)
        for name in ("singles", "values", "legal")
    }
    many["legal"] = many["legal"][: tracing.arguments.legal.size]
    lanes = torch.arange(CASES * draws, dtype=torch.int32)[None]
    taken = computed(tracing.formula(), given._replace(**many, lane=lanes)).value
    counts = (taken.reshape(CASES, draws, 1) == np.arange(length)).sum(1)
    return counts + (draws - counts.sum(1, keepdims=True)) / length  # the others are drawn again


def _same_chances(counts: np.ndarray, others: np.ndarray) -> bool:
    """Whether no count, nor the chi-square of all, is five standard deviations too large."""
    squares = (counts - others) ** 2 / np.maximum(counts + others, 1)
    cells = np.count_nonzero(counts + others)
    return bool(squares.max() <= 25 and squares.sum() <= cells + 5 * math.sqrt(2 * cells))


def _is_symmetric(tracing: Tracing) -> bool:
    """Whether a rule does the same when the actions are numbered otherwise."""
    count, given = tracing.actions, samples(dataclasses.replace(tracing, masked=True))
    values = given.values.view(-1, count, LANES).roll(1, 1).flatten(0, 1)
    both = given, given._replace(values=values)
    if tracing.user.rule == "explore":
        counts, rolled = (_counts(tracing, each, count) for each in both)
        return _same_chances(np.roll(counts, 1, 1), rolled)
    formula = tracing.formula()
    return agree(*(computed(formula, each).value for each in both))


def _fill_is_absence(tracing: Tracing, length: int) -> bool:
    """Whether a rule with the first `length` actions legal acts as on lists of that length."""
    legal = torch.arange(tracing.actions)[:, None] < length
    given = samples(tracing)._replace(legal=legal.expand(-1, LANES).float())
    values = given.values.view(-1, tracing.actions, LANES)[:, :length].flatten(0, 1)
    filled, short = computed(tracing.formula(), given), _unmasked(tracing, length)
    if tracing.user.rule != "explore":
        absent = computed(short.formula(), given._replace(values=values))
        return not differ(filled.value, absent.value).any()
    return not filled.fault.any() and (
        length == 1
        or _same_chances(
            _counts(tracing, given, length), _counts(short, given._replace(values=values), length)
        )
    )
