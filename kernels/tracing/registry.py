"""The supported operations by name. `operations` fills the table, and a `Symbol` looks in it."""

from collections.abc import Callable
from typing import Any, TypeVar

Rule = TypeVar("Rule", bound=Callable[..., Any])

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""The rule for each torch function, tensor method and operator. Importing the package fills it."""

SHAPED: dict[str, Callable[..., Any]] = {}
"""The same for the operations that know about the axes of small arrays."""


def shaped(names: str) -> Callable[[Rule], Rule]:
    """A decorator that enters a rule in `SHAPED` under each of `names`."""

    def enter(rule: Rule) -> Rule:
        SHAPED.update(dict.fromkeys(names.split(), rule))
        return rule

    return enter


_ADVICE = {
    "rand_like randn_like randint_like normal bernoulli": "draw from rng.uniform() or rng.normal()",
    "multinomial": "write rng.choice(weights)",
    "item tolist numpy": "keep working on the tensor",
    "half bfloat16": "write x.float() or x.double()",
}


def why_unsupported(name: str) -> str:
    """The error message for an operation that is not in the table, with what to write instead."""
    if name.endswith("_") and name[:-1] in OPERATIONS | SHAPED:
        return f"`{name}` works in place; write x = x.{name[:-1]}(...)"
    advice = next(
        (text for names, text in _ADVICE.items() if name in names.split()),
        "build it from arithmetic, comparisons, torch.where and the elementary functions",
    )
    return f"`{name}` is not a supported operation; {advice}"
