"""The short texts of `--conv`, such as `32k8s4` and `max2`, and the layers that they stand for."""

import re
from collections.abc import Mapping
from typing import Any

from fastdqn.errors import ConfigError

_NUMBERS = r"[1-9]\d{0,5}(?:x[1-9]\d{0,5})?"
_LAYER = re.compile(
    rf"(?:(?P<outputs>[1-9]\d{{0,5}})k|(?P<pool>max|avg))(?P<kernel>{_NUMBERS})"
    rf"(?:s(?P<stride>{_NUMBERS}))?(?:p(?P<padding>\d{{1,6}}(?:x\d{{1,6}})?))?"
)
_LETTERS = {"kernel": "", "stride": "s", "padding": "p"}


def description_of(text: str) -> dict[str, Any]:
    """One layer as `kernels.layers` describes it, with no activation."""
    if not (found := _LAYER.fullmatch(text)):
        raise ConfigError(
            f"--conv takes layers such as 32k8s4p1 (32 channels, kernel 8, stride 4, padding 1), "
            f"16k3x5, max2 or avg3s2, or else none; not {text!r}"
        )
    sizes = {name: [*map(int, found[name].split("x"))] for name in _LETTERS if found[name]}
    if found["pool"]:
        return {"kind": f"{found['pool']}_pool", **sizes}
    return {"kind": "conv", "outputs": int(found["outputs"]), **sizes}


def text_of(layer: Mapping[str, Any]) -> str:
    """The reverse of `description_of`, in the shortest spelling."""

    def sizes(name: str) -> str:
        numbers = layer.get(name, ())
        return "x".join(map(str, numbers[:1] if len(set(numbers)) == 1 else numbers))

    pools = layer["kind"] != "conv"
    usual = {"stride": sizes("kernel") if pools else "1", "padding": "0"}
    given = (name for name in _LETTERS if sizes(name) not in ("", usual.get(name)))
    head = layer["kind"].removesuffix("_pool") if pools else f"{layer['outputs']}k"
    return head + "".join(_LETTERS[name] + sizes(name) for name in given)


def checked_texts(value: Any) -> tuple[str, ...]:
    """The layers in a text or a list of texts. A space, a comma or `+` separates two."""
    joined = " ".join(map(str, value if isinstance(value, list | tuple) else [value]))
    texts = re.findall(r"[^\s,+]+", joined.lower())
    return () if texts == ["none"] else tuple(text_of(description_of(text)) for text in texts)
