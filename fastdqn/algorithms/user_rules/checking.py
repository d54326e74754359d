"""Tries a user's rule on random values: against eager torch and autograd."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fastdqn.algorithms.user_rules.formula import (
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


def samples(tracing: Tracing) -> Inputs:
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


def computed(formula: Formula, given: Inputs) -> Fields:
    """The `RESULTS`, as arrays."""
    (rows,) = to_torch(formula, torch.device("cpu"))(*given)
    return RESULTS.unpack([row.expand(given.lane.shape[-1]).numpy() for row in rows])


def differ(ours: Any, theirs: Any) -> np.ndarray:
    """A bool for each entry: whether the two arrays differ there by more than rounding."""
    sizes = abs(theirs[np.isfinite(theirs)].astype(float))
    typical = np.median(sizes) if sizes.size else 0.0
    return ~np.isclose(
        ours.astype(float), theirs, TOLERANCE, TOLERANCE * typical / 20, equal_nan=True
    )


def agree(ours: Any, theirs: Any) -> bool:
    """Whether two arrays match, but for a few samples that rounding may tip over a threshold."""
    return bool(differ(ours, theirs).mean() < 0.04)


def _plainly(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def with_settings_as_data(tracing: Tracing) -> Tracing:
    """`tracing` with every numeric setting that the rule can take as a tensor among its `data`."""
    expected = computed(tracing.formula(), given := samples(tracing)).value
    for rule, _, name in (key.partition(".") for key in tracing.numbers):
        if rule == tracing.user.rule and name not in tracing.user.constructed:
            with contextlib.suppress(Exception):  # as in `math.log(omega)` or `range(count)`
                tried = dataclasses.replace(tracing, data=(*tracing.data, name))
                if agree(computed(tried.formula(), given).value, expected):
                    tracing = tried
    return tracing


def for_termination(tracing: Tracing) -> Tracing:
    """`tracing` such that even a target with a gamma of its own does not bootstrap at the end."""
    if tracing.user.rule != "td_target":
        return tracing
    formula, given = tracing.formula(), samples(tracing)
    ended = given._replace(singles=given.singles * torch.tensor([[1], [0]]))
    values, at_end = (computed(formula, each).value for each in (given, ended))
    return dataclasses.replace(tracing, zero_at_end=np.array_equal(values, at_end, equal_nan=True))


def _check_gradient(tracing: Tracing, given: Inputs, ours: np.ndarray) -> None:
    """Compare the gradients `ours` with autograd's: one at a time, as a loss may take a mean."""
    theirs = ours.copy()
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        for lane, pair in enumerate(given.singles.T[: len(ours)].tolist()):
            q, target = torch.tensor(pair[0], requires_grad=True), torch.tensor(pair[1])
            with contextlib.suppress(Exception):  # traced code may do a little that torch refuses
                loss = tracing.result(given._replace(singles=(q, target)), _plainly)
                theirs[lane] = torch.autograd.grad(loss, q)[0] if loss.requires_grad else 0
    theirs = np.where(np.isfinite(theirs), theirs, ours)
    if not agree(ours, theirs):
        lane = int(differ(ours, theirs).argmax())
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
    found = computed(formula, given := samples(tracing))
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
