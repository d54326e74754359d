"""The `**keywords` of a function."""

from typing import Any

from fastdqn.envs.compiled.compiler.registry import (
    MODELS,
    Immutable,
    Item,
)


class Keywords(Immutable):
    """What `**name` holds. It cannot be changed."""

    models = dict

    names: Any
    given: Any

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: Any) -> bool:
        return name in self.names

    def __getitem__(self, name: Any) -> Any:
        if name not in self.names:
            raise KeyError("there is no such keyword argument")
        return self.given[self.names.index(name)]

    def get(self, name: Any, default: Item = None) -> Any:
        return self[name] if name in self.names else default

    def items(self) -> Any:
        return zip(self.names, self.given, strict=True)

    def values(self) -> Any:
        return self.given

    def keys(self) -> Any:
        return self.names

    _iterate = keys


MODELS["keywords"] = Keywords
