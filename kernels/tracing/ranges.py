"""Interval arithmetic on whole numbers. It proves indexes right, and int64 work small."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, UINT8, DType

Range = tuple[int, int]
"""The least and the most, both included."""

_WHOLE = (UINT8, INT8, INT16, INT32, INT64)
OF_TYPE: dict[DType, Range] = {
    **{dtype: (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max) for dtype in _WHOLE},
    BOOL: (0, 1),
    FLOAT32: (-(2**128), 2**128),
    FLOAT64: (-(2**1024), 2**1024),
}


def fits(limits: Range, dtype: DType) -> bool:
    """Whether `dtype` holds every number in `limits`."""
    low, high = OF_TYPE[dtype]
    return low <= limits[0] and limits[1] <= high


def of_result(op: str, arguments: Sequence[Range]) -> Range | None:
    """The range of a primitive's result before it wraps around, or None if nothing is known."""
    (a, b), (c, d) = arguments[0], arguments[-1]
    match op:
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "mul":
            ends = [x * y for x, y in itertools.product((a, b), (c, d))]
            return min(ends), max(ends)
        case "neg":
            return -b, -a
        case "not":
            return ~b, ~a
        case "abs":
            return max(a, -b, 0), max(-a, b)
        case "minimum":
            return min(a, c), min(b, d)
        case "maximum":
            return max(a, c), max(b, d)
        case "where":
            return min(a, c), max(b, d)
        case "quotient" if c > 0:
            return min(-(-a // c), 0), max(b // c, 0)
        case "quotient":
            return min(a, -b), max(-a, b)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in arguments if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "shl" if 0 <= c <= d < 64:
            return min(a << c, a << d), max(b << c, b << d)
        case "shr" if 0 <= c <= d < 64:
            return min(a >> c, a >> d), max(b >> c, b >> d)
    return None
