"""The supported operations by name. `operations` fills the table, and a `Symbol` looks in it."""

from collections.abc import Callable
from typing import Any

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""The rule for each torch function, tensor method and operator. Importing the package fills it."""

_ADVICE = {
    "stack cat concat concatenate unbind unsqueeze squeeze": "keep separate values in a tuple",
    "sum mean norm linalg_norm matmul dot any all": "write it out over a tuple, as in x*x + y*y",
    "rand_like randn_like randint_like normal bernoulli": "draw from rng.uniform() or rng.normal()",
    "item tolist numpy": "keep working on the tensor",
    "half bfloat16": "write x.float() or x.double()",
}


def why_unsupported(name: str) -> str:
    """The error message for an operation that is not in the table, with what to write instead."""
    if name.endswith("_") and name[:-1] in OPERATIONS:
        return f"`{name}` works in place; write x = x.{name[:-1]}(...)"
    advice = next(
        (text for names, text in _ADVICE.items() if name in names.split()),
        "build it from arithmetic, comparisons, torch.where and the elementary functions",
    )
    return f"`{name}` is not a supported elementwise operation; {advice}"
