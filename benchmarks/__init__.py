"""Benchmarks of fastdqn and its peers."""
