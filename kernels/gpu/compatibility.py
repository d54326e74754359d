"""Mends the interpreter of older versions of Triton. Compiled kernels need none of this."""

from typing import Any

import triton


def mend_interpreter() -> None:
    """Let a loop's bound be a run-time value, which 3.6 reads in a way that numpy 2.4 refuses."""
    if not triton.knobs.runtime.interpret or not triton.__version__.startswith("3.6."):
        return
    from triton.runtime import interpreter

    set_up = interpreter._patch_lang_tensor

    def mended(tensor: Any, scope: Any) -> None:
        set_up(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = mended
