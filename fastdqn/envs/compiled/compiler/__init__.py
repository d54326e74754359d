"""Compiles Python functions to LLVM IR, with the types that they are called with."""
