"""Compiles IR for the CPU that numba targets, and loads it into this process."""

import concurrent.futures
import functools
import threading

import llvmlite.binding as llvm
import numba

from .. import COMPILER_THREAD, cache
from .builder import Builder

_LOCK = threading.Lock()


@functools.cache
def cpu() -> tuple[str, str]:
    """The CPU's name and features: the host's, unless NUMBA_CPU_NAME names another."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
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


@functools.cache
def has_wide_registers() -> bool:
    """Whether a whole logical vector fits in one register, as with AVX-512."""
    b = Builder(1)
    data = b.pointer(b.parameters[0])
    b.write(data, b.fadd(b.read(data), b.read(b.at(data, 1))))
    return "zmm" in _machine().emit_assembly(llvm.parse_assembly(b.finish()))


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


@functools.cache
def load(module: str, optimize: bool = False) -> int:
    """The address of the module's `entry`. The machine code is cached on disk by its content.

    Code that is generated as it should run needs no `optimize`, which inlines and vectorizes.
    """
    name = "f" + cache.digest(module, cpu(), llvm.llvm_version_info)
    with _LOCK:
        code = cache.read(name)
        if code is None:
            code = _emit(module.replace('@"entry"', f'@"{name}"'), optimize)
            cache.write(name, code)
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        return _engine().get_function_address(name)
