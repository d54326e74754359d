"""Other CPUs, other thread counts, and caches in trouble."""

import concurrent.futures
import os
import platform
import shutil
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest

import fastdqn
from fastdqn.backends import choice
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.cpu import assemble, team
from fastdqn.kernels.llvm import elementwise, jit, network, records, stages
from fastdqn.kernels.program import Apply, walk
from tests.cases import CASES
from tests.forking import forked
from tests.support import ROOT, SMALL, Rig, assert_same_state, python, train

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 CPUs")
JOB = ["-m", "fastdqn.train", "--num-envs", 64, "--total-steps", 6400, "--backend", "numba"]
JOB += ["--hidden", 8, "--threads", 1]


@x86
@pytest.mark.parametrize("cpu", ["haswell", "x86-64"])  # 8 lanes; 4 lanes and no fused multiply-add
def test_narrower_vectors_give_the_same_training(cpu):
    code = "import numpy as np; from tests.support import Rig\n"
    code += f"rig = Rig(**{CASES['deep']}).run(20)\n"
    ran = forked(
        "-c",
        code + "np.save('found', rig.state.parameters)",
        NUMBA_CPU_NAME=cpu,
        NUMBA_CPU_FEATURES="",
    )
    assert ran.returncode == 0, ran.stderr
    expected = Rig(backend="torch", device="cpu", **CASES["deep"]).run(20).state.parameters
    np.testing.assert_allclose(np.load("found.npy"), expected, rtol=2e-3, atol=2e-4)


def test_all_generated_code_compiles_to_neon(monkeypatch):
    monkeypatch.setattr(jit, "has_wide_registers", lambda: False)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1")
    program = fastdqn.Trainer(fastdqn.Config(**CASES["rainbow"])).plan.program
    modules = [network.forward_module(program.network), network.backward_module(program.network)]
    modules += [
        records.gather_module(7),
        records.scatter_module(7),
        records.store_module(7),
        *(elementwise.module(p.formula) for p in walk(program.stages) if isinstance(p, Apply)),
        *(stages.run_module(program, number) for number in range(len(program.stages))),
    ]
    listings = [arm.emit_assembly(llvm.parse_assembly(module)) for module in modules]
    assert all("fmla" in listing and ".4s" in listing for listing in listings[:2])
    assert not any("\tbl\t" in listing for listing in listings)  # no calls into a library


@pytest.mark.parametrize("name", ["default", "rainbow"])
def test_results_do_not_depend_on_the_threads(name, monkeypatch):
    monkeypatch.setattr(choice, "cores", lambda: 5)  # more than there are, so that some lag
    monkeypatch.setattr(team.ThreadTuner, "record", lambda *_: None)
    settings = CASES[name] | {
        "num_envs": 1000,
        "batch_size": 1100,
        "total_steps": 10**5,
        "buffer_size": 9000,
        "precision": "auto",
    }
    assert_same_state(*(Rig(threads=threads, **settings).run(30) for threads in (1, 5)))


@pytest.mark.skipif(not jit.integer_bits(), reason="needs AVX2")
def test_fixed_point_follows_the_weights_through_training():
    settings = CASES["default"] | {"updates_per_step": 3, "learning_rate": 0.01, "polyak": 0.5}
    rigs = [Rig(**settings, precision=precision) for precision in ("auto", "float32")]
    before = rigs[0].state.parameters[0].clone()
    rounded, exact = (rig.run(6).state.parameters[0] - before for rig in rigs)
    assert 0 < (rounded - exact).norm() < 0.02 * exact.norm()


def test_the_governor_follows_the_faster_thread_count():
    tuner = team.ThreadTuner(8)
    for speeds in (
        {1: 1, 2: 2, 4: 4, 8: 7},
        {1: 0.9, 2: 0.6, 4: 0.3, 8: 0.1},
        {1: 1, 2: 2, 4: 3, 8: 2},
    ):
        seconds = work = 0
        while seconds < 20:
            seconds, work = (
                seconds + tuner.seconds,
                work + tuner.seconds * speeds[tuner.threads],
            )
            tuner.record(speeds[tuner.threads], share=1)
        assert work / seconds > 0.9 * max(speeds.values())


def test_the_governor_gives_up_threads_that_compete_for_cores():
    tuner, used = team.ThreadTuner(8), []
    for _ in range(500):  # short trials look fast, as they do between preemptions
        used.append(tuner.threads)
        tuner.record(tuner.threads, share=min(1, 2 / tuner.threads))
    assert used[20:].count(2) > 0.95 * len(used[20:])


@pytest.mark.parametrize("tick", [1e-7, 0.01, 1 / 64])
@pytest.mark.parametrize(("cores", "expected"), [(8, 8), (0.4, 1)])
def test_a_coarse_thread_clock_costs_no_threads(tick, cores, expected, monkeypatch):
    """The clocks are simulated. Each thread adds speed, and has a core if there are enough."""
    wall = on_a_core = 0.0

    def thread_time():
        nonlocal on_a_core
        on_a_core += 3e-7
        return on_a_core // tick * tick

    def run(*_):
        nonlocal wall, on_a_core
        job = crew._job
        seconds = job["iterations"] * 1e-3 / min(job["threads"], cores)
        wall, on_a_core = wall + seconds, on_a_core + seconds * min(1, cores / job["threads"])
        job["done"] = job["iterations"]

    def request(_phase, updates, _until, threads):
        crew._job["iterations"], crew._job["threads"] = len(updates), threads
        used.append(threads)
        return crew._work(0)

    clocks = SimpleNamespace(thread_time=thread_time, perf_counter=lambda: wall)
    monkeypatch.setattr(team, "time", clocks)
    monkeypatch.setattr(team, "clock_error", team.clock_error.__wrapped__)
    monkeypatch.setattr(team, "compiled_loop", lambda: run)
    crew = team.Team(np.zeros(1), defaultdict(lambda: (0, 0)), [np.zeros(1)] * 8, 0, Sizes(64, 64))
    crew._request, used = request, []
    for _ in range(600):
        crew.iterate(np.zeros(4096, int), 0)
    assert used[100:].count(expected) > 0.9 * len(used[100:])


def test_auto_moves_on_when_a_compiler_fails_and_a_named_backend_does_not(monkeypatch, capsys):
    def broken(*_):
        raise RuntimeError("no LLVM today")

    monkeypatch.setattr(assemble, "Executable", broken)
    settings = SMALL | {"device": "cpu", "total_steps": 64 * 30, "updates_per_step": 0.1}
    settings |= {"n_step": 1, "max_steps": 5}
    assert fastdqn.Trainer(fastdqn.Config(**settings)).run().backend == "torch"
    assert "no LLVM today" in capsys.readouterr().out
    with pytest.raises(fastdqn.ConfigError, match="no LLVM today"):
        train(backend="numba", **settings)


def test_four_cold_starts_at_once_with_no_c_compiler(tmp_path):
    env = {"FASTDQN_CACHE_DIR": f"{tmp_path}/ours", "PATH": ""}
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: forked(*JOB, **env), range(4)))
    assert [run.stderr for run in runs] == [""] * 4 and len(os.listdir("runs")) == 4
    damaged, *others = Path("ours").iterdir()
    cached = {path: path.stat().st_mtime_ns for path in others}
    damaged.write_bytes(b"damaged")
    assert forked(*JOB, **env).returncode == 0
    rewritten = [path for path, time in cached.items() if path.stat().st_mtime_ns != time]
    assert len(rewritten) <= 1 < len(cached)  # the note of where the damaged code is


def test_a_warm_start_generates_nothing_until_a_generator_changes():
    shutil.copytree(ROOT / "kernels", "own", ignore=shutil.ignore_patterns("__pycache__"))
    Path("own/probe.py").write_text(
        "from .llvm.builder import I64, Builder\n"
        "def module(number):\n"
        "    print('generated')\n"
        "    b = Builder(1)\n"
        "    b.store(I64(number + 1), b.pointer(b.parameters[0], I64))\n"
        "    return b.finish()\n"
    )
    code = """
import ctypes, pathlib, sys
sys.dont_write_bytecode = True
sys.path.insert(0, ".")
from own import probe
from own.llvm import jit
if sys.argv[2:]:
    source = pathlib.Path(probe.__file__)
    source.write_text(source.read_text().replace("+ 1", "+ 2"))
found = ctypes.c_int64()
ctypes.CFUNCTYPE(None)(jit.generate(probe.module, int(sys.argv[1])))(ctypes.byref(found))
print(found.value)
"""
    said = [forked("-c", code, *args).stdout.split() for args in ([10], [10], [20], [10, 1], [10])]
    new = "generated"
    assert said == [[new, "11"], ["11"], [new, "21"], [new, "11"], [new, "12"]]


def test_nothing_needs_to_be_writable_but_the_run(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "fastdqn", "install/fastdqn", ignore=ignored)
    for folder in list(Path("install").glob("**")):
        (folder / "__pycache__").touch()  # a file in the way stops even root
    Path("home").touch()
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "FASTDQN_CACHE_DIR"], f"{tmp_path}/home/x")
    ran = forked(*JOB, PYTHONPATH="install", **env)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize("first", ["torch", "numba"])
def test_thread_limits_hold_and_a_process_pool_works_afterwards(first):
    Path("job.py").write_text(f"""
import {first}, multiprocessing, threading, fastdqn, torch

def train(threads):
    seen = []
    config = fastdqn.Config(threads=threads, total_steps=200_000, quiet=True, backend="numba")
    fastdqn.Trainer(config, lambda _: seen.append(threading.active_count())).run()
    return max(seen)

before = torch.get_num_threads()
print(train(1), train(2) <= 2, threading.active_count(), torch.get_num_threads() == before)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(train, [1, 1]))
""")
    ran = (forked if first == "torch" else python)("job.py")
    assert ran.stdout == "1 True 1 True\n[1, 1]\n", ran.stderr
