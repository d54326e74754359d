"""Turns an elementwise torch function into a `Formula`, which every backend can compile."""

# These fill the tables in `registry`.
from . import indexing as indexing
from . import losses as losses
from . import operations as operations
from . import reductions as reductions
