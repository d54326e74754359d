"""The `torch` backend: passes as batched tensor operations, on any device."""
