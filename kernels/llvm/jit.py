"""Compiles IR for this CPU, and loads it into this process."""

import concurrent.futures
import contextlib
import functools
import hashlib
import os
import platform
import re
import threading
from collections.abc import Callable, Hashable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir

from .. import COMPILER_THREAD, IMPORTED, VECTOR, cache
from .builder import F32, Builder

_LOCK = threading.Lock()
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))


@functools.cache
def cpu() -> tuple[str, str]:
    """The CPU's name and features: the host's, unless NUMBA_CPU_NAME names another."""
    name, features = map(os.environ.get, ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"))
    if name:
        return name, features or ""
    return llvm.get_host_cpu_name(), features or llvm.get_host_cpu_features().flatten()


def _new_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*cpu(), opt=2, jit=True)


_machine = functools.cache(_new_machine)


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine())


def _sum_listing(element: ir.Type, count: int) -> str:
    """The assembly code that adds two vectors. A CPU's name alone implies features, too."""
    b = Builder(1)
    data = b.pointer(b.parameters[0], element)
    add = b.fadd if element == F32 else b.add
    b.write(data, add(b.read(data, count), b.read(b.at(data, 1), count)))
    return _machine().emit_assembly(llvm.parse_assembly(b.finish()))


@functools.cache
def has_wide_registers() -> bool:
    """Whether a whole logical vector fits in one register, as with AVX-512."""
    return "zmm" in _sum_listing(F32, VECTOR)


@functools.cache
def integer_bits() -> int:
    """The bits in a register of int16s: 512 with AVX-512, 256 with AVX2, and else 0."""
    found = re.search(r"vpaddw.*([yz])mm", _sum_listing(ir.IntType(16), 2 * VECTOR))
    return {"y": 256, "z": 512}[found[1]] if found else 0


def _optimize(parsed: llvm.ModuleRef) -> None:
    parsed.data_layout = str(_machine().target_data)
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(_machine(), options)
    builder.getModulePassManager().run(parsed, builder)


def _emit(module: str, optimize: bool) -> bytes:
    """The module's object code. LLVM works on another thread, so that this one sees signals."""
    result: concurrent.futures.Future[bytes] = concurrent.futures.Future()

    def work() -> None:
        try:
            parsed = llvm.parse_assembly(module)
            parsed.triple = llvm.get_process_triple()
            if optimize:
                _optimize(parsed)
            result.set_result(_machine().emit_object(parsed))
        except Exception as error:
            result.set_exception(error)

    thread = threading.Thread(target=work, name=COMPILER_THREAD, daemon=True)
    thread.start()
    while not concurrent.futures.wait([result], 0.1).done:
        pass
    thread.join()
    return result.result()


def _name(*things: object) -> str:
    return "f" + cache.digest(*things, cpu(), llvm.llvm_version_info)


def _link(name: str, code: bytes) -> int:
    if not _engine().get_function_address(name):
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
    return _engine().get_function_address(name)


@functools.cache
def load(module: str, optimize: bool = False) -> int:
    """The address of the module's `entry`. The machine code is cached on disk by its content.

    Code that is generated as it should run needs no `optimize`, which inlines and vectorizes.
    """
    name = _name(module)
    with _LOCK:
        code = cache.read(name)
        if code is None:
            code = _emit(module.replace('@"entry"', f'@"{name}"'), optimize)
            cache.write(name, code)
        return _link(name, code)


def _is_as_imported() -> bool:
    """Whether the package's files are those that this process read, or will read."""
    try:
        changes = (max(stat.st_mtime, stat.st_ctime) for stat in map(Path.stat, _SOURCES))
        return max(changes, default=IMPORTED) < IMPORTED
    except OSError:
        return False


@functools.cache
def _generators() -> str | None:
    """A digest of all the code that generates IR, or None if that is not known."""
    with contextlib.suppress(OSError):
        sources = [hashlib.sha256(file.read_bytes()).digest() for file in _SOURCES]
        if _is_as_imported():
            return cache.digest(sources, llvmlite.__version__, platform.machine())
    return None


@functools.cache
def generate(generator: Callable[..., str], *args: Hashable) -> int:
    """`load(generator(*args))`, without generating the IR if an earlier process has.

    `generator` is a function of this package, and its result follows from `args`. Each must be
    told from any other by its `digest` or, if it has none, by its `repr`.
    """
    described = [getattr(arg, "digest", arg) for arg in args]
    recipe = _name(_generators(), generator.__module__, generator.__qualname__, described)
    if (name := cache.read(recipe)) and (code := cache.read(name.decode())):
        with _LOCK:
            return _link(name.decode(), code)
    module = generator(*args)
    address = load(module)
    if _generators() and _is_as_imported():
        cache.write(recipe, _name(module).encode())
    return address
