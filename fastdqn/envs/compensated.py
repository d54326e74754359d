"""Sums of float32 numbers that do not drift, however many terms they have.

A sum is kept as two floats: the total, rounded to float32, and the error of that rounding.
"""

from fastdqn.kernels.tracing.symbol import Value


def add(total: Value, error: Value, term: Value) -> tuple[Value, Value]:
    """The total and its error after adding `term`, by Knuth's two-sum."""
    rounded = total + term
    term_part = rounded - total
    error = error + ((total - (rounded - term_part)) + (term - term_part))
    total = rounded + error
    return total, error - (total - rounded)
