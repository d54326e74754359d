import functools
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest

import fastdqn
from fastdqn import ConfigError, export, export_policy
from fastdqn.kernels.activations import ACTIVATIONS
from tests.policies import Nested, Offset, Pair, linear_policy, swinger, tiny_run
from tests.support import python

TABLE = {"tabular": True, "learning_rate": 0.3}
TYPES = {
    "plain": {"env": "MountainCar-v0", "hidden": (24, 5, 70)},
    "linear": {"env": "Flyer-v0", "hidden": ()},
    "dueling-quantiles": {"env": "Flyer-v0", "dueling": True, "quantiles": 5, "hidden": (16,)},
    "munchausen": {"env": "MountainCar-v0", "munchausen": True, "temperature": 0.2},
    "cold-munchausen": {"env": "MountainCar-v0", "munchausen": True},
    "table": {"env": "MountainCar-v0", "bins": (7, 5), **TABLE},
    "discrete": {"env": Offset},
    "discrete-table": {"env": Offset, **TABLE},
    "tuple-table": {"env": Pair, "bins": 2, **TABLE},
    "dict": {"env": Nested},
    **{name: {"env": "Flyer-v0", "hidden": (9,), "activation": name} for name in ACTIVATIONS},
}
STRICT = "-Wall -Wextra -Werror -pedantic -Wconversion -Wdouble-promotion -Wshadow -O2".split()
PROGRAM = """
#include "a.h"
#include "a.h"
#include "other.h"
#include <stdio.h>
int main(void) {
    float observation[POLICY_OBSERVATIONS], q[POLICY_ACTIONS];
    while (fread(observation, sizeof observation, 1, stdin)) {
        policy_q_values(observation, q);
        printf("%d", policy_act(observation));
        for (int i = 0; i < POLICY_ACTIONS; ++i) printf(" %.9g", (double)q[i]);
        puts("");
    }
    return 0;
}
"""


@pytest.fixture(scope="module", params=TYPES)
def case(request, tmp_path_factory):
    """A policy whose actions vary, and 500 raw observations, some of them out of bounds."""
    settings, rng = TYPES[request.param], np.random.default_rng(0)
    trained = fastdqn.load(tiny_run(tmp_path_factory.mktemp("export") / "run", **settings))
    layers = [
        (rng.normal(size=w.shape).astype("f") / len(w) ** 0.5, b * 0.1) for w, b in trained.trained
    ]
    policy = fastdqn.Policy(layers, trained.center, trained.scale, trained.info)
    if isinstance(settings["env"], str):
        spread = 4 if policy.info.grid else 2
        seen = list((policy.center + rng.normal(1, spread, (500, 2)) / policy.scale).astype("f"))
    else:
        settings["env"].SPACE.seed(0)
        seen = [settings["env"].SPACE.sample() for _ in range(500)]
    assert len(set(policy.act(seen))) > 1
    return policy, seen


def arrays(observation, name="observation"):
    """Each array in an observation, by its dotted name."""
    if not isinstance(observation, dict | tuple):
        return {name: np.asarray(observation)}
    items = observation.items() if isinstance(observation, dict) else enumerate(observation)
    return functools.reduce(dict.__or__, (arrays(value, f"{name}.{key}") for key, value in items))


def assert_agrees(policy, seen, actions, q):
    np.testing.assert_allclose(q, policy.q_values(seen), rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(actions, policy.act(seen))


def test_onnxruntime_chooses_the_policys_actions(case):
    policy, seen = case
    onnx.checker.check_model(export_policy(policy, "p.onnx"), full_check=True)
    session = onnxruntime.InferenceSession("p.onnx")
    kinds = {i.name: "f" if "float" in i.type else np.int64 for i in session.get_inputs()}
    assert kinds.keys() == arrays(seen[0]).keys()
    for batch in (seen[:1], seen):
        feed = {n: np.array([arrays(one)[n] for one in batch], kind) for n, kind in kinds.items()}
        assert_agrees(policy, batch, *session.run(["action", "q_values"], feed))


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_the_header_compiles_cleanly_and_chooses_them_too(case, compiler):
    policy, seen = case
    assert "#include" not in export_policy(policy, "a.h").read_text()
    export_policy(linear_policy("x */ ??/\n#error é", [[1e-42, 3e38]]), "other.h", name="other")
    Path("main.c").write_text(PROGRAM)
    subprocess.run([*compiler.split(), *STRICT, "main.c", "-o", "main"], check=True)
    raw = np.array([np.hstack([a.ravel() for a in arrays(one).values()]) for one in seen], "f")
    done = subprocess.run("./main", input=raw.tobytes(), capture_output=True, check=True)
    results = np.loadtxt(done.stdout.decode().splitlines())
    assert_agrees(policy, seen, results[:, 0], results[:, 1:])


def test_the_command_needs_no_torch_and_its_model_drives_gymnasiums_car():
    swinger().save("swinger")
    Path("policy.onnx").write_text("mine")
    script = "import sys, fastdqn.export as e; e.main(); sys.exit('torch' in sys.modules)"
    assert python("-c", script, "swinger").returncode == 0
    assert Path("policy.onnx").read_text() == "mine"
    session, env = onnxruntime.InferenceSession("policy-2.onnx"), gymnasium.make("MountainCar-v0")
    (seen, _), arrived, late = env.reset(seed=0), False, False
    while not (arrived or late):
        seen, _, arrived, late, _ = env.step(session.run(None, {"observation": seen[None]})[0][0])
    assert arrived


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("good.onnx --output good.onnx", "is a checkpoint"),
        ("good.onnx --output p.pt", "must end in .onnx or .h"),
        ("good.onnx --output p.h --name a;b", "--name must be"),
        ("cut --output p.h", "cut short"),
        ("broken --output p.h", "not finite"),
    ],
)
def test_bad_input_changes_no_file(capsys, args, words):
    swinger().save("good.onnx")
    linear_policy("MountainCar-v0", [[np.nan, 0]]).save("broken")
    Path("cut").write_bytes(Path("good.onnx").read_bytes()[:-9])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match="2"):
        export.main(args.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("missing", "extra", "args"),
    [
        ("onnx", "onnx", "export swinger"),
        ("matplotlib", "plot", "plot swinger"),
        ("PIL", "video", "evaluate swinger --video v.gif"),
        ("PIL", "video", "train --video-every 1000"),
        ("imageio_ffmpeg", "video", "evaluate swinger --video v.mp4"),
    ],
)
def test_a_missing_extra_names_its_install_command(missing, extra, args):
    swinger().save("swinger")
    script = f"import sys; sys.modules[{missing!r}] = None; import fastdqn.__main__ as m; m.main()"
    done = python("-c", script, *args.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in line
    assert [path.name for path in Path().iterdir()] == ["swinger"]


def test_python_gets_the_same_errors():
    with pytest.raises(ConfigError, match="does not exist"):
        export_policy("nowhere", "p.onnx")
