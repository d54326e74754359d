"""Keeps a program's own torch defaults away from our tensors.

`pinned()` goes around work that makes or computes tensors, and never around a user's callback or
Gymnasium environment, which must see the defaults that their program set.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from .lazy_torch import is_loaded, torch

# The dtype and the precision of products belong to the process, so the first thread to come sets
# them and the last to leave restores them. The device and autocast belong to each thread.
_lock, _restore, _holders = threading.Lock(), contextlib.ExitStack(), 0


def _pin_process() -> None:
    if (dtype := torch.get_default_dtype()) != torch.float32:
        _restore.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)
    products = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    if all(product.fp32_precision in ("none", "ieee") for product in products):
        return
    for product in products:
        _restore.callback(setattr, product, "fp32_precision", product.fp32_precision)
    # torch has an older switch too, which must agree. Reading it fails if it was not the one used.
    with contextlib.suppress(RuntimeError):
        _restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for product in products:
        product.fp32_precision = "ieee"


def _replace_modes(modes: "list[torch.overrides.TorchFunctionMode]") -> None:
    overrides = torch.overrides
    for _ in overrides._get_current_function_mode_stack():
        overrides._pop_mode()
    for mode in modes:
        overrides._push_mode(mode)


@contextlib.contextmanager
def pinned() -> Iterator[None]:
    """A block or decorator in which tensors default to the CPU and float32, products included."""
    global _holders
    if not is_loaded():  # so nothing has changed its defaults
        yield
        return
    from torch.utils._device import DeviceContext

    with _lock:
        if not _holders:
            _pin_process()
        _holders += 1
    try:
        with contextlib.ExitStack() as stack:
            # A default device is a mode. `torch.device("cpu")` would only add another, and
            # `torch.compile` cannot trace our phases under any.
            if modes := torch.overrides._get_current_function_mode_stack():
                stack.callback(_replace_modes, modes)
                _replace_modes([mode for mode in modes if not isinstance(mode, DeviceContext)])
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _restore.close()


@contextlib.contextmanager
def exact_convolutions() -> Iterator[None]:
    """A block in which convolutions are float32, and cuDNN's give the same bits at every call."""
    cudnn: Any = torch.backends.cudnn
    kinds = cudnn.conv, cudnn.rnn, torch.backends.mkldnn.conv  # type: ignore[attr-defined]
    with contextlib.ExitStack() as stack:

        def change(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for kind in kinds:
            stack.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
        with contextlib.suppress(RuntimeError):  # the older switch, as in `_pin_process`
            change(cudnn, "allow_tf32", False)
        for kind in kinds:
            kind.fp32_precision = "ieee"
        change(cudnn, "benchmark", False)
        change(cudnn, "deterministic", True)
        yield
