"""The `triton` backend's kernels. docs/gpu.md describes them.

A block works on `P.lanes` environments or samples at a time, and grid axis 1 is the agent. `P` is
a `spec.Spec`: all that is known when a kernel is compiled. `m` is the `launch.Memory`.

Triton gives an element to whichever threads it likes, often to several. So a barrier stands
between a store and a load of the same memory in either order, and no block reads what another
writes in the same launch.

A `tl.tensor` holds numbers or pointers, and a `tl.tuple` is a group of a formula, or `m`.
"""
