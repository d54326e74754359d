"""Masks and joint actions in `Policy` and in both exports."""

import itertools
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces as gym

import fastdqn
from fastdqn import ConfigError, export_policy
from fastdqn.policy import actions, spaces
from tests.policies import linear_policy
from tests.policy.test_export import STRICT

DISCRETE, KNOBS = gym.Discrete(4, start=-2), gym.MultiDiscrete([3, 4], start=[-1, 5])
GRID, BITS = gym.MultiDiscrete([[2, 3], [1, 2]], dtype=np.int32), gym.MultiBinary(3)
SOFT = {"advantage": 0.9, "temperature": 0.3}
CASES = {  # the space, the form of its mask, whether that is observed, and the policy's info
    "discrete": (DISCRETE, "joint", False, {}),
    "advantage": (DISCRETE, "joint", False, {"advantage": 0.5}),
    "observed": (DISCRETE, "joint", True, SOFT),
    "knobs": (KNOBS, None, False, {}),
    "knobs-joint": (KNOBS, "joint", False, SOFT),
    "knobs-parts": (KNOBS, "parts", False, {}),
    "two-by-two": (gym.MultiDiscrete([2, 2]), "parts", False, {}),
    "grid-observed": (GRID, "parts", True, {"advantage": 0.5}),
    "bits-observed": (BITS, "bits", True, {}),
    "large": (gym.MultiBinary([3, 4]), "parts", False, {}),
}
COUNT = 40


class Case:
    """A linear policy, inputs for it, and what it should do, worked out from its weights."""

    def __init__(self, space, form, observed, info):
        rng, description = np.random.default_rng(0), actions.describe(space)
        nvec = np.ravel(description["nvec"]) if description else [space.n]
        digits = np.array(list(itertools.product(*map(range, nvec))))
        starts = np.ravel(getattr(space, "start", 0))
        listed = (digits + starts).reshape(-1, *space.shape)
        if form == "bits":
            mask = rng.integers(3, size=(COUNT, len(nvec)), dtype=np.int8)
            legal = ((mask[:, None] == 2) | (mask[:, None] == digits)).all(2)
        elif form == "parts":
            parts = [rng.permuted(np.tile(np.arange(n) % 3 != 1, (COUNT, 1)), axis=1) for n in nvec]
            mask = np.hstack(parts)
            legal = np.all([part[:, d] for part, d in zip(parts, digits.T, strict=True)], 0)
        else:
            every = np.arange(len(listed)) % 2 == 0 if form else np.ones(len(listed), bool)
            mask = legal = rng.permuted(np.tile(every, (COUNT, 1)), axis=1)
        self.obs = self.raw = flat = rng.normal(size=(COUNT, 3)).astype("f")
        self.feed, self.mask = {"observation": flat}, mask if form and not observed else None
        if observed:
            self.obs = {"a": rng.integers(5, size=COUNT), "action_mask": mask, "z": flat}
            self.feed = {f"observation.{key}": value for key, value in self.obs.items()}
            self.feed["observation.action_mask"] = mask.astype("f")
            self.raw = np.column_stack(list(self.obs.values())).astype("f")
            flat = np.hstack([np.eye(5)[self.obs["a"]], mask, flat])
            boxes = {"action_mask": gym.Box(0, 2, mask.shape[1:]), "z": gym.Box(-9, 9, (3,))}
            layout = spaces.describe(gym.Dict({"a": gym.Discrete(5)} | boxes))
            info = info | {"space": layout, "mask_start": 5}
        elif form:
            self.feed["mask"] = mask
        weights = rng.normal(size=(flat.shape[1], len(listed)))
        info = info | {"action_space": description, "masked": bool(form)}
        first = 0 if description else int(space.start)
        linear_policy("x", weights, first_action=first, **info).save("policy")
        self.policy, self.space, self.form = fastdqn.load("policy"), space, form

        self.q = np.full(legal.shape, -np.inf)
        for row, learned, allowed in zip(self.q, flat @ weights, legal, strict=True):
            gap = (values := learned[allowed]) - values.max()
            if heat := info.get("temperature"):
                gap = np.maximum(gap - heat * np.log(np.exp(gap / heat).sum()), -1)
            row[allowed] = values - info.get("advantage", 0) * gap
        self.actions = listed[self.q.argmax(1)]

    def check(self, chosen, q):
        np.testing.assert_allclose(q, self.q, rtol=1e-4, atol=1e-4)
        assert chosen.tolist() == self.actions.tolist()
        assert all(self.space.contains(action) for action in chosen)


@pytest.fixture(params=CASES)
def case(request):
    return Case(*CASES[request.param])


def test_the_policy_takes_the_best_legal_action(case):
    policy, obs, mask = case.policy, case.obs, case.mask
    case.check(policy.act(obs, mask=mask), policy.q_values(obs, mask=mask))
    case.check(policy.actions[case.q.argmax(1)], policy.quantiles(obs, mask=mask)[..., 0])
    each = spaces.each(policy.info.space or {}, obs)
    singles = list(zip(each, [None] * COUNT if mask is None else mask, strict=True))
    results = [[call(*pair) for pair in singles] for call in (policy.act, policy.q_values)]
    case.check(*map(np.array, results))


def test_onnxruntime_does_too(case):
    path = export_policy(case.policy, "p.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert path.stat().st_size < 4 * case.policy.layers[0][0].size + 4 * case.q.shape[1] + 5000
    session = onnxruntime.InferenceSession(path)
    case.check(*session.run(["action", "q_values"], case.feed))
    if case.mask is not None:
        action, q = session.run(None, case.feed | {"mask": case.mask & False})
        assert not case.space.contains(action[0])
        assert np.isneginf(q).all()
        with pytest.raises(Exception, match=r"(?i)reshape|invalid dimensions"):
            session.run(None, case.feed | {"mask": np.ones((COUNT, 99), bool)})


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++ -std=c++11"])
def test_the_header_does_too(case, compiler):
    export_policy(case.policy, "p.h")
    given = np.ones((COUNT, 1), bool) if case.mask is None else case.mask
    mask = "" if case.mask is None else ", mask" if case.form == "parts" else ", given"
    act = f"action[0] = policy_act(observation{mask});"
    if case.space.shape:
        act = f"policy_act(observation{mask}, action);"
    joint = "unsigned char mask[POLICY_ACTIONS]; policy_joint_mask(given, mask);"
    parts = case.actions[0].size
    Path("main.c").write_text(f"""
#include "p.h"
#include <stdio.h>
int main(void) {{
    float observation[POLICY_OBSERVATIONS], q[POLICY_ACTIONS];
    unsigned char given[{given.shape[1]}];
    int action[{parts}] = {{0}};
    while (fread(observation, sizeof observation, 1, stdin)) {{
        if (!fread(given, sizeof given, 1, stdin)) return 1;
        {joint * (mask == ", mask")}
        policy_q_values(observation{mask}, q);
        {act}
        for (int i = 0; i < {parts}; ++i) printf("%d ", action[i]);
        for (int i = 0; i < POLICY_ACTIONS; ++i) printf(" %.9g", (double)q[i]);
        puts("");
    }}
    return 0;
}}
""")
    subprocess.run([*compiler.split(), *STRICT, "main.c", "-o", "main"], check=True)
    data = np.hstack([case.raw.view(np.uint8), given.view(np.uint8)]).tobytes()
    done = subprocess.run("./main", input=data, capture_output=True, check=True)
    chosen, q = np.hsplit(np.loadtxt(done.stdout.decode().splitlines()), [parts])
    case.check(chosen.astype(case.space.dtype).reshape(case.actions.shape), q)


def test_a_masked_policy_needs_a_mask_that_fits():
    policy = linear_policy("x", [[1, 2, 3]], masked=True, advantage=0.5)
    for call in (policy.act, policy.q_values, policy.quantiles):
        with pytest.raises(ConfigError, match="trained with action masks"):
            call([1.0])
    with pytest.raises(ConfigError, match="empty, so"):
        policy.act([1.0], mask=[0, 0, 0])
    with pytest.raises(ConfigError, match="empty in row 1"):
        policy.act([[1.0], [1.0]], mask=[[1, 0, 0], [0, 0, 0]])
    with pytest.raises(ConfigError, match="3 masks for 2 observations"):
        policy.act([[1.0], [1.0]], mask=np.eye(3))
    with pytest.raises(ConfigError, match="3 actions"):
        policy.act([1.0], mask=np.eye(3))


def test_values_need_no_mask_if_they_do_not_depend_on_it():
    assert linear_policy("x", [[1, 2, 3]], masked=True).q_values([1.0]).tolist() == [1, 2, 3]


def test_any_policy_honours_a_mask_and_one_serves_a_batch():
    policy = linear_policy("x", [[1, 2, 3]])
    for mask in ([1, 1, 0], np.int8([1, 1, 0])):
        assert policy.act([[1.0], [-1.0], [1.0]], mask=mask).tolist() == [1, 0, 1]


def test_an_action_is_the_callers_to_change():
    policy = linear_policy("x", [[1, 2, 3, 4]], action_space=actions.describe(gym.MultiBinary(2)))
    policy.act([1.0])[:] = 0
    assert policy.act([1.0]).tolist() == [1, 1]
