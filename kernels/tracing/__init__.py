"""Turns an elementwise torch function into a `Formula`, which every backend can compile."""

from . import operations as operations  # fills the table in `registry`
