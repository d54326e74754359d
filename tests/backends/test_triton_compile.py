"""The kernels compile to machine code for real cards, and fit them. No card is needed for that."""

import re
import subprocess
import types
from pathlib import Path

import pytest
import torch

import fastdqn
from fastdqn.algorithms import playing
from fastdqn.algorithms.stepping import Stepper
from fastdqn.config import presets
from fastdqn.kernels.buffers import Sizes
from fastdqn.kernels.network import Network
from fastdqn.kernels.state import allocate
from tests.cases import NETWORK_CASES
from tests.probes import Market

triton = pytest.importorskip("triton")
launch = pytest.importorskip("fastdqn.kernels.gpu.launch")

CARDS = {
    80: launch.DeviceProperties("A100", 108, 163 * 1024),
    86: launch.DeviceProperties("RTX 3090", 82, 99 * 1024),
    89: launch.DeviceProperties("RTX 4090", 128, 99 * 1024),
    90: launch.DeviceProperties("H100", 132, 227 * 1024),
}
CARD_OF = dict(zip(presets.BY_ENV, CARDS, strict=True))
"""Each task has its own card, so that tests which use the task share its compiled kernels."""
NAMED = [name for name in presets.NAMED if name.endswith("-tutorial")]


@pytest.fixture
def compile_for(monkeypatch):
    """Compiles a run's kernels by Triton's usual path, with a driver that only names a target."""

    def kernels(architecture, only=None, **settings):
        target = triton.backends.compiler.GPUTarget("cuda", architecture, 32)
        driver = types.SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        plan, card = fastdqn.Trainer(fastdqn.Config(**settings)).plan, CARDS[architecture]
        network = Network.of((plan.task.observations, *plan.config.hidden, plan.task.actions))
        evaluation = playing.describe(network, Stepper(plan.task)).program
        compiled = []
        for program, sizes in ((plan.program, plan.sizes), (evaluation, Sizes(256))):
            state = allocate(program, sizes, 1, torch.device("cpu"))
            for each in launch.launches(
                launch.Build.of(program, sizes, card), sizes, state
            ).values():
                for kernel, grid, arguments in each:
                    if not only or kernel.__name__ in only:
                        compiled.append(kernel.warmup(**arguments, grid=grid, **launch.OPTIONS))
        for kernel in compiled:
            assert kernel.metadata.shared <= card.shared_bytes, kernel.name
            assert not re.search(r"\b(atom|red)\.\S*f(16|32|64)", kernel.asm["ptx"]), kernel.name
        return compiled

    return kernels


def spilled_bytes(kernel):
    Path("kernel.cubin").write_bytes(kernel.asm["cubin"])
    dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"]
    return int(re.search(r"STACK:(\d+)", subprocess.check_output(dump, text=True))[1])


@pytest.mark.parametrize(("env", "architecture"), CARD_OF.items())
def test_default_presets_fit_without_spills(compile_for, env, architecture):
    spills = {kernel.name: spilled_bytes(kernel) for kernel in compile_for(architecture, env=env)}
    assert spills.keys() >= {"act", "learn", "optimize", "play"} and not any(spills.values()), (
        spills
    )


@pytest.mark.parametrize(("preset", "architecture"), list(zip(NAMED, [86, 89, 90], strict=True)))
def test_named_presets_fit(compile_for, preset, architecture):
    assert len(compile_for(architecture, only=["learn"], preset=preset)) == 1


def test_every_switch_and_a_wide_network_fit(compile_for):
    large = {"hidden": (1024, 700), "num_envs": 2**15, "batch_size": 2**14, "total_steps": 2**20}
    kernels = compile_for(86, **NETWORK_CASES["rainbow"] | large | {"quantiles": 200})
    assert {"sum_new_priorities", "update_priorities", "measure"} <= {
        kernel.name for kernel in kernels
    }


class Crowded(Market):
    actions = 33

    def legal(self, state):
        return [state[1] != action for action in range(33)]


def test_masks_tables_and_loops_over_actions_fit(compile_for):
    settings = NETWORK_CASES["rainbow"] | {"env": Crowded, "hidden": (8,)}
    assert len(compile_for(90, only=("act", "learn", "play"), **settings)) == 3


def test_only_a_formulas_own_multiply_adds_are_contracted(compile_for):
    """`round(x * 10)` and `frac` need the rounded product, and CartPole has sums of products."""
    (act,) = compile_for(CARD_OF["CartPole-v1"], only=["act"], env="CartPole-v1")
    # The assembler may contract any product or sum that names no rounding mode.
    assert not re.search(r"\b(mul|add|sub)(\.ftz)?\.f32", act.asm["ptx"])
    assert "mul.rn.f32" in act.asm["ptx"]


def test_numeric_settings_compile_nothing(compile_for):
    changes = {"learning_rate": 0.1, "gamma": 0.5, "n_step": 1, "batch_size": 129, "seed": 9}
    changes |= {"buffer_size": 1, "num_envs": 4001, "polyak": 0.3, "eval_episodes": 1}
    first, second = (compile_for(CARD_OF["MountainCar-v0"], **given) for given in ({}, changes))
    assert all(one is other for one, other in zip(first, second, strict=True))


def test_other_dynamics_are_other_kernels(compile_for):
    (first,), (second,) = (
        compile_for(CARD_OF["MountainCar-v0"], only=["act"], env_params=given)
        for given in ((), ("gravity=0.003",))
    )
    assert first.hash != second.hash


def test_layer_norm_fits(compile_for):
    layers = {"hidden": (70,), "layer_norm": True, "activation": "silu"}
    assert len(compile_for(90, only=["learn"], algorithm="pqn", **layers)) == 1
