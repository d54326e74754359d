"""Code generation and fused loops. Imported as `fastdqn.kernels`; imports nothing from the rest."""

import time

IMPORTED = time.time()
"""A source file that has changed since may not be the code that runs."""

TILE = 64
"""Environments or samples that are stored side by side: a tile is `[rows, TILE]`."""

VECTOR = 16
"""Floats in one logical vector. Matrix rows are padded to it; the priority tree branches by it."""

COMPILER_THREAD = "fastdqn-compiler"
"""The name of a thread that is inside LLVM. It cannot be stopped."""


def count_of(size: int, unit: int) -> int:
    """How many pieces of `unit` cover `size`."""
    return -(-size // unit)


def round_up(size: int, unit: int) -> int:
    """The smallest multiple of `unit` that covers `size`."""
    return count_of(size, unit) * unit
