"""Exports say what their policy is for, and a user's text stays text."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import fastdqn
from tests.policies import linear_policy, tiny_run

NAMES = ['a */ #error /*/ "b"', "line\n#error\r\\", "what??/\n??=", "größe 速度 😀1", "$name %s\t7"]
PROGRAM = """
#include "policy.h"
#include <stdio.h>
int main(void) {
    const char *observations[] = POLICY_OBSERVATION_NAMES, *actions[] = POLICY_ACTION_NAMES;
    for (int i = 0; i < POLICY_OBSERVATIONS; ++i) printf("%s%c", observations[i], 0);
    for (int i = 0; i < POLICY_ACTIONS; ++i) printf("%s%c", actions[i], 0);
    printf("%s%c%g", POLICY_ENV_PARAMS, 0, (double)POLICY_SCORE);
    return 0;
}
"""


def properties(policy, **options):
    model = onnx.load(fastdqn.export_policy(policy, "policy.onnx", **options))
    return {entry.key: entry.value for entry in model.metadata_props}


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_awkward_names_come_back_unchanged(compiler):
    names = {"observation_names": NAMES, "action_names": NAMES[::-1]}
    given = {"env_params": [f"file={NAMES[0]}", "size=3"], "env_defaults": ["size=2", "wind=0:1"]}
    policy = linear_policy("any", np.eye(5), **names, **given).scored(-1.5, (-2, -1), 9)
    parameters = {"file": NAMES[0], "size": 3, "wind": [0, 1]}
    found = properties(policy)
    for key, value in (names | {"env_params": parameters, "score": -1.5}).items():
        assert json.loads(found[key]) == value

    header = fastdqn.export_policy(policy, "policy.h").read_text("ascii")
    assert json.loads(header.partition(" * action_names:")[2].partition("\n")[0]) == NAMES[::-1]
    Path("main.c").write_text(PROGRAM)
    subprocess.run(f"{compiler} -Wall -Wextra -Werror -pedantic main.c".split(), check=True)
    *texts, written, score = subprocess.check_output("./a.out").decode().split("\0")
    assert (texts, json.loads(written), score) == (NAMES + NAMES[::-1], parameters, "-1.5")


def test_a_run_gives_its_names_parameters_and_score():
    run = tiny_run("run", env="MountainCar-v0", env_params=["force=0.002"], history=2, max_steps=9)
    found = properties(run / "checkpoints" / "best.safetensors")
    assert float(found["score"]) == json.loads((run / "summary.json").read_text())["eval_return"]
    assert json.loads(found["env_params"]).items() >= {"force": 0.002, "gravity": 0.0025}.items()
    assert json.loads(found["observation_names"]) == [
        *("position[-1]", "velocity[-1]", "position", "velocity"),
        *("action=left[-1]", "action=coast[-1]", "action=right[-1]"),
    ]
    assert properties(run, checkpoint="last")["score"] == found["score"]
