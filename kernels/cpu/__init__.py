"""The CPU loop, which shares the stages of `llvm.stages` among threads.

It depends on no environment, rule or size, so it is compiled once for a machine.
"""
