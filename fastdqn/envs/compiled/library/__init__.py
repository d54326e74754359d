"""Stand-ins for Python's, numpy's and Gymnasium's functions, in the Python that the compiler takes.

Each is compiled for the types that it is called with, so `isinstance`, `len` of a tuple and tests
of constants cost nothing at run time. Importing a module registers its stand-ins.
"""

from fastdqn.envs.compiled.library import (  # noqa: F401
    array_making,
    builtin_functions,
    copying,
    deques,
    dicts,
    elementwise,
    grids,
    heaps,
    indexing,
    iterator_tools,
    iterators,
    joining,
    keywords,
    lists,
    numbers,
    numpy_random,
    products,
    python_random,
    reductions,
    sets,
    shaping,
    sorting,
    spaces,
    special_dicts,
    statistics,
    subscripts,
    texts,
    ufuncs,
    wrappers,
)
