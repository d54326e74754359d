"""Turns an elementwise torch function into a `Formula`, which every backend can compile."""
