"""Prints a formula as a Triton function of tuples."""

import functools
import linecache
from collections.abc import Mapping
from typing import Any

import triton
import triton.language as tl

from .. import cache
from ..tracing.formula import Formula
from ..tracing.source import OPERATORS, print_function

_EXTREME = "tl.{}({{}}, {{}}, propagate_nan=tl.PropagateNan.ALL)"
TRITON = {
    **OPERATORS,
    **{op: f"tl.{op}({{}})" for op in ("abs", "sqrt", "floor")},
    **{op: f"tl.{op}({{}}, {{}})" for op in ("minimum", "maximum")},
    **{
        f"{op}.float{bits}": _EXTREME.format(op)
        for op in ("minimum", "maximum")
        for bits in (32, 64)
    },
    # Triton's own float32 division and root are approximate.
    "div.float32": "tl.div_rn({}, {})",
    "sqrt.float32": "tl.sqrt_rn({})",
    "neg": "{} * -1",  # `-x` would be 0 - x, which loses the sign of a zero
    "not": "~{}",
    "not.bool": "{} == 0",
    "fma": "tl.fma({}, {}, {})",
    "quotient": "{} // {}",
    # Halves go to the even neighbour. The interpreter has no libdevice to ask for that.
    "round": "tl.where(tl.abs({0}) <= 0.5, {0} * 0, "  # a zero keeps its sign
    "tl.where({0} - tl.floor({0}) == 0.5, 2 * tl.floor({0} * 0.5 + 0.5), "
    "tl.floor({0}) + ({0} - tl.floor({0}) > 0.5).to(tl.{dtype})))",
    "where": "tl.where({}, {}, {})",
    "lookup": "tl.load(table{value} + {})",
    "cast": "{}.to(tl.{dtype})",
    "bitcast": "{}.to(tl.{dtype}, bitcast=True)",
    "constant": "tl.full((), {value}, tl.{dtype})",
    "constant.bool": "tl.full((), {value}, tl.int1)",
}


def jit_source(name: str, source: str, scope: Mapping[str, Any], **options: Any) -> Any:
    """The Triton function `name` that `source` defines, in a module named after that source."""
    module = "printed_" + cache.digest(source)
    file = f"<{module}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)  # Triton reads it
    names = {**scope, "tl": tl, "__name__": module}
    exec(compile(source, file, "exec"), names)
    return triton.jit(names[name], **options)


@functools.cache
def to_triton(formula: Formula) -> Any:
    """The formula as a device function. Pointers to its tables follow its inputs."""
    tables = [f"table{number}" for number in range(len(formula.tables))]
    source = print_function(formula.expanded(), TRITON, more=tables)
    return jit_source(formula.name, source, {})
