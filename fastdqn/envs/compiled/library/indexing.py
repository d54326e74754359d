"""numpy's functions that find, convert and use indices."""

from typing import Any

import numpy as np

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, Indices, overload
from fastdqn.envs.compiled.library.array_making import as_array
from fastdqn.envs.compiled.library.arrays import array_function, empty, get, put
from fastdqn.envs.compiled.library.intrinsics import fixed
from fastdqn.envs.compiled.library.shaping import ravel


@overload(np.argwhere)
def argwhere(a: Any) -> Any:
    values = as_array(a)
    found, count = empty((int(np.count_nonzero(values)), values.ndim), np.dtype(int)), 0
    for index in Indices(values.shape):
        if get(values, index):
            for axis, place in enumerate(index):
                put(found, (count, axis), place)
            count += 1
    return found


@array_function(np.nonzero)
def nonzero(a: Any) -> Any:
    if not np.ndim(a):
        raise ValueError("nonzero takes no single number")
    return fixed(argwhere(a).T)


OVERLOADS[np.flatnonzero] = lambda a: nonzero(ravel(a))[0]
