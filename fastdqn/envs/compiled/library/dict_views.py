"""The keys, the values and the items of a dict."""

from typing import Any

from fastdqn.envs.compiled.compiler.registry import (
    Immutable,
)
from fastdqn.envs.compiled.library.intrinsics import (
    load,
    unsupported,
)
from fastdqn.envs.compiled.library.sequences import View


class DictView(Immutable):
    """Its keys, its values or its items."""

    owner: Any
    part: str

    def __len__(self) -> int:
        return self.owner.size

    def _iterate(self) -> Any:
        return DictLoop(self.owner, self.part, self.owner.size)

    def __contains__(self, wanted: Any) -> bool:
        return wanted in (self.owner if self.part == "keys" else self._iterate())

    def _as_set(self) -> Any:
        return set(self.owner if self.part == "keys" else self)

    def __sub__(self, other: Any) -> Any:
        (made := self._as_set()).difference_update(other)
        return made

    def __or__(self, other: Any) -> Any:
        (made := self._as_set()).update(other)
        return made

    def __eq__(self, _other: Any) -> Any:
        return unsupported("views of dicts cannot be compared; put them in set() or list()")


class DictLoop(Immutable, View):
    owner: Any
    part: str
    size: int

    def __len__(self) -> int:
        return self.size

    def _has(self, index: int) -> bool:
        if self.owner.size != self.size:
            raise RuntimeError("the dict changed size during the loop")
        return index < self.size

    def _at(self, index: int) -> Any:
        if self.part == "items":
            return load(self.owner.key_data, index), load(self.owner.value_data, index)
        return load(self.owner.key_data if self.part == "keys" else self.owner.value_data, index)
