"""The CPU loop: numba code that walks over tiles and calls formulas by address.

It depends on no environment, rule or size, so it is compiled once for a machine.
"""
