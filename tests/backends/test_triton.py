"""The `triton` backend in Triton's interpreter, which has to be on before Triton is imported."""

import importlib.util
import json
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.cases import BASE, NETWORK_CASES
from tests.forking import CONTEXT, forked, settle
from tests.networks import modules
from tests.probes import JustWide, Market
from tests.support import command

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


def _call(name, *args):
    return getattr(importlib.import_module("tests.backends.triton_checks"), name)(*args)


@pytest.fixture(scope="module")
def interpreted():
    """Calls a function of triton_checks.py by its name."""
    env = os.environ | {"TRITON_INTERPRET": "1"}
    with ProcessPoolExecutor(1, CONTEXT, settle, (env,)) as pool:
        yield lambda name, *args: pool.submit(_call, name, *args).result()


IN_RAINBOW = ("munchausen", "prioritized", "quantiles")


@pytest.mark.parametrize("name", [name for name in NETWORK_CASES if name not in IN_RAINBOW])
def test_triton_and_torch_agree_over_whole_iterations(interpreted, name):
    settings = NETWORK_CASES[name] | {"max_steps": 4}
    if name != "default" and settings["hidden"] == BASE["hidden"]:  # the layers are not its point
        settings["hidden"] = (24,)
    settings["buffer_size"] = 3 * settings["num_envs"]  # so that the ring wraps
    interpreted("parity", settings, 6, False)


@pytest.mark.parametrize(
    "changes", [{"quantiles": 35, "batch_size": 9}, {"hidden": (70, 33), "batch_size": 400}]
)
def test_they_agree_with_another_cards_block_sizes(interpreted, changes):
    settings = NETWORK_CASES["clipped"] | {"n_step": 2, "max_steps": 2, "updates_per_step": 1.0}
    interpreted("parity", settings | changes, 3, True)


def test_they_agree_with_layer_norm_and_every_activation(interpreted):
    small = {"network": modules.dense, "num_envs": 9, "batch_size": 9, "learning_rate": 0.02}
    interpreted("parity", modules.ON_CART_POLE | small | {"n_step": 1, "max_steps": 2}, 2, False)


def test_they_agree_with_masks_and_loops_over_actions(interpreted):
    changes = {"munchausen": True, "quantiles": 2}
    small = {"env": JustWide, "hidden": (8,), "n_step": 2, "max_steps": 2, "batch_size": 9}
    interpreted("parity", NETWORK_CASES["default"] | small | changes, 3, False)


def test_they_agree_on_a_table_in_memory(interpreted):
    interpreted("parity", NETWORK_CASES["default"] | {"env": Market, "max_steps": 2}, 3, False)


def test_each_agent_of_a_grid_gets_the_bits_of_its_lone_run(interpreted):
    interpreted("agents_equal_their_lone_runs")


def test_a_deep_tree_is_summed_level_by_level(interpreted):
    interpreted("a_deep_tree_is_summed_level_by_level")


def test_offsets_stay_right_past_two_to_the_31(interpreted, tmp_path):
    interpreted("a_replay_past_two_to_the_31", str(tmp_path))
    (tmp_path / "replay").unlink()


def test_every_operation_agrees_with_torch(interpreted):
    interpreted("operations")


def test_the_watch_sees_a_missing_barrier_and_shared_scratch(interpreted):
    interpreted("the_watch_sees_races")


@pytest.mark.parametrize(("env", "episodes", "limit"), [("CartPole-v1", 70, 14), (JustWide, 20, 4)])
def test_evaluation_agrees_with_torch(interpreted, env, episodes, limit):
    fused, eager = interpreted("play", env, episodes, limit)
    assert len(set(eager.lengths)) > 1
    np.testing.assert_array_equal(fused, eager)


@pytest.mark.parametrize(
    ("name", "tied"), [("default", False), ("default", True), ("rainbow", False), ("plain", True)]
)
def test_the_first_use_trial_allows_for_rounding(interpreted, name, tied):
    assert interpreted("trial_under_rounding", name, 1, tied) == ""


def test_the_trial_is_remembered_and_a_failure_falls_back(interpreted, tmp_path):
    unlaunchable, first, second, wrong, wrong_again = interpreted("first_uses", str(tmp_path))
    assert unlaunchable[:2] == ("torch", 1) and "no room" in unlaunchable[2]
    assert (first, second) == (("triton", 1, ""), ("triton", 0, ""))
    assert wrong[:2] == ("torch", 1) and "its weights differ from torch's" in wrong[2]
    assert wrong_again == ("torch", 0, wrong[2])


def test_a_small_job_runs_from_end_to_end():
    flags = "--backend triton --device cpu --num-envs 16 --total-steps 96 --n-step 2 --max-steps 5"
    flags += " --batch-size 16 --updates-per-step 1 --eval-every 0 --eval-episodes 4 --run-dir run"
    flags += " --hidden 8"
    done = command("train", *flags.split(), TRITON_INTERPRET="1")
    assert done.returncode == 0, done.stderr
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["backend"], summary["updates"], summary["eval_return"]) == ("triton", 5, -5)


def test_a_missing_triton_is_named():
    script = (
        "import sys, runpy; sys.modules['triton'] = None; sys.argv[1:] = ['--backend', 'triton']; "
        "runpy.run_module('fastdqn.train', run_name='__main__')"
    )
    done = forked("-c", script, TRITON_INTERPRET="1")
    assert done.returncode == 2 and "ModuleNotFoundError: import of triton" in done.stderr
    assert not os.listdir()
