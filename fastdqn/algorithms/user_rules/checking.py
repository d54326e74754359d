"""Tries a user's rule on random values: against eager torch and autograd, and under masks."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastdqn.algorithms.user_rules.formula import (
    ILLEGAL,
    NOT_AN_ACTION,
    RESULTS,
    Inputs,
    Tracing,
)
from fastdqn.envs.traced import eager, purity
from fastdqn.envs.traced.constants import swapped
from fastdqn.kernels.tracing.formula import Formula
from fastdqn.kernels.tracing.layout import Fields
from fastdqn.kernels.tracing.source import to_torch
from fastdqn.kernels.tracing.symbol import TraceError

LANES, GRADIENTS, TOLERANCE = 256, 64, 2e-3
MOST_LEFT_OUT = 32
"""Up to this many actions, a rule may be traced for each number of legal ones."""

_USE_LEGAL = (
    f"An illegal action's value is {ILLEGAL:g}, and here that changes the result. Add a parameter "
    "named `legal`, which gets a condition for each action, and leave those out with torch.where"
)


def _samples(tracing: Tracing) -> Inputs:
    """`[rows, LANES]` tensors, with values of all sizes from 0.01 to 100."""
    rng, sizes, rule = np.random.default_rng(0), tracing.arguments, tracing.user.rule
    scale = 10 ** rng.uniform(-2, 2, LANES)
    singles, values = (rng.normal(size=(each.size, LANES)) * scale for each in sizes[:2])
    if rule != "loss":  # epsilon, or the discount
        singles[-1] = rng.uniform(-0.1, 1.1, LANES).clip(0, 1)
    draws = rng.random((sizes.legal.size, LANES))
    legal = draws <= np.maximum(rng.random(LANES), draws.min(0, initial=1))
    numbers = list(tracing.numbers.values())
    rows = [torch.tensor(x, dtype=torch.float32) for x in (singles, values, legal, numbers)]
    return Inputs._make([*rows, torch.tensor([0, 0]), torch.arange(LANES, dtype=torch.int32)[None]])


def _computed(formula: Formula, given: Inputs) -> Fields:
    """The `RESULTS`, as arrays."""
    (rows,) = to_torch(formula, torch.device("cpu"))(*given)
    return RESULTS.unpack([row.expand(LANES).numpy() for row in rows])


def _differ(ours: Any, theirs: Any) -> np.ndarray:
    """Where two arrays do by more than rounding."""
    typical = np.median(abs(np.nan_to_num(theirs)))
    return ~np.isclose(ours, theirs, TOLERANCE, TOLERANCE * typical / 20, equal_nan=True)


def _agree(ours: Any, theirs: Any) -> bool:
    """Whether they do, but for the few samples that rounding may tip over a threshold."""
    return bool(_differ(ours, theirs).mean() < 0.04)


def _plainly(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def with_settings_as_data(tracing: Tracing) -> Tracing:
    """`tracing` with every numeric setting that the rule can take as a tensor among its `data`."""
    expected = _computed(tracing.formula(), given := _samples(tracing)).value
    for rule, _, name in (key.partition(".") for key in tracing.numbers):
        if rule == tracing.user.rule:
            with contextlib.suppress(Exception):  # as in `math.log(omega)` or `range(count)`
                tried = dataclasses.replace(tracing, data=(*tracing.data, name))
                if _agree(_computed(tried.formula(), given).value, expected):
                    tracing = tried
    return tracing


def for_masks(tracing: Tracing) -> Tracing:
    """`tracing` with a treatment of illegal actions under which they have no effect.

    A target that treats all actions alike gets what it would from the legal ones alone. A maximum
    or a softmax does that with a very low `fill`, which is quick; a mean needs shorter lists.
    """
    if not tracing.arguments.legal.size or tracing.user.takes_legal:
        return tracing
    count, fits = tracing.actions, None
    if tracing.user.rule == "td_target" and _is_symmetric(_unmasked(tracing, count)):
        with contextlib.suppress(Exception):  # it may need its lists whole
            lengths = {1, (count + 1) // 2, max(count - 1, 1)}
            fits = all(_fill_is_absence(tracing, length) for length in lengths)
    if fits is False and count <= MOST_LEFT_OUT:
        return dataclasses.replace(tracing, fill=None)
    if fits is None:
        both = tracing, dataclasses.replace(tracing, fill=ILLEGAL / 1e18)
        fits = _agree(*(_computed(each.formula(), _samples(each)).value for each in both))
    if not fits:
        raise TraceError(_USE_LEGAL)
    return tracing


def _unmasked(tracing: Tracing, actions: int) -> Tracing:
    return dataclasses.replace(tracing, actions=actions, masked=False)


def _is_symmetric(tracing: Tracing) -> bool:
    """Whether a target is the same when the actions are numbered otherwise."""
    formula, given = tracing.formula(), _samples(tracing)
    rolled = given.values.view(2, -1, LANES).roll(1, 1).flatten(0, 1)
    return _agree(*(_computed(formula, g).value for g in (given, given._replace(values=rolled))))


def _fill_is_absence(tracing: Tracing, length: int) -> bool:
    """Whether a target with the first `length` actions legal is that of lists of that length."""
    given, legal = _samples(tracing), torch.arange(tracing.actions)[:, None] < length
    filled = _computed(tracing.formula(), given._replace(legal=legal.expand(-1, LANES).float()))
    values = given.values.view(2, -1, LANES)[:, :length].flatten(0, 1)
    absent = _computed(_unmasked(tracing, length).formula(), given._replace(values=values))
    return not _differ(filled.value, absent.value).any()


def _check_gradient(tracing: Tracing, given: Inputs, ours: np.ndarray) -> None:
    """Sample by sample, since a loss may take the mean of a batch."""
    theirs = ours.copy()
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        for lane, pair in enumerate(given.singles.T[: len(ours)].tolist()):
            q, target = torch.tensor(pair[0], requires_grad=True), torch.tensor(pair[1])
            with contextlib.suppress(Exception):  # traced code may do a little that torch refuses
                loss = tracing.result(given._replace(singles=(q, target)), _plainly)
                theirs[lane] = torch.autograd.grad(loss, q)[0] if loss.requires_grad else 0
    theirs = np.where(np.isfinite(theirs), theirs, ours)
    if not _agree(ours, theirs):
        lane = int(_differ(ours, theirs).argmax())
        raise TraceError(
            "at q = {:.4g} and target = {:.4g}, ".format(*given.singles[:, lane])
            + f"its gradient is {ours[lane]:.4g} when compiled, but {theirs[lane]:.4g} by "
            "autograd; write x.detach() in place of torch.no_grad(), and use no hooks"
        )


def check_purity(tracing: Tracing) -> None:
    """Raise a `TraceError` if the rule keeps state, or draws from a generator other than `rng`."""
    user = tracing.user
    purity.check(user.function, user.name.rpartition(":")[2], tracing.formula)


def check_results(tracing: Tracing, formula: Formula) -> None:
    """Raise a `TraceError` if `formula` cannot be right, or differs from the rule on tensors."""
    found = _computed(formula, given := _samples(tracing))
    problems = [tracing.faults.message(number) for number in found.fault if number]
    if len(problems) == LANES or NOT_AN_ACTION in problems:
        raise TraceError(problems[0] if len(problems) == LANES else NOT_AN_ACTION)

    def run(**tensors: torch.Tensor) -> dict[str, Any]:
        rows = {name: tensor.unbind() for name, tensor in tensors.items()}
        return {"its result": tracing.result(given._replace(**rows), _plainly)}

    arrays = {name: getattr(given, name).numpy() for name in ("singles", "values", "legal", "lane")}
    with tracing.constants.in_use(), swapped():
        eager.compare({"its result": np.where(found.fault, np.nan, found.value)}, arrays, run)
        if tracing.user.rule == "loss":
            _check_gradient(tracing, given, found.gradient[:GRADIENTS])
