"""The `triton` backend: a kernel for each stage. docs/gpu.md describes them."""
