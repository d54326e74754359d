"""A user's module is the reference for our layers: in torch, in numpy, and in both exports."""

import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import fastdqn
from fastdqn.kernels.torch.network import Passes
from tests.networks import modules
from tests.policies import linear_policy

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

PROGRAM = """
#include "policy.h"
#include <stdio.h>
int main(void) {
    float observation[POLICY_OBSERVATIONS], q[POLICY_ACTIONS];
    while (fread(observation, sizeof observation, 1, stdin)) {
        policy_q_values(observation, q);
        fwrite(q, sizeof q, 1, stdout);
    }
    return 0;
}
"""


def exported_values(policy, feed):
    """The Q-values from ONNX and from C, for a batch of each named array."""
    session = onnxruntime.InferenceSession(fastdqn.export_policy(policy, "policy.onnx"))
    fastdqn.export_policy(policy, "policy.h")
    Path("main.c").write_text(PROGRAM)
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic -Wconversion -Wdouble-promotion -Wshadow"
    subprocess.run(["cc", *flags.split(), "main.c", "-o", "main"], check=True)
    raw = np.hstack([array.reshape(len(array), -1) for array in feed.values()])
    done = subprocess.run("./main", input=raw.tobytes(), capture_output=True, check=True)
    return session.run(["q_values"], feed)[0], np.frombuffer(done.stdout, "f").reshape(len(raw), -1)


@pytest.fixture(params=modules.SHAPES, ids=lambda make: make.__name__)
def case(request):
    torch.manual_seed(0)
    shape = modules.SHAPES[request.param]
    module, x = request.param(shape, 3), torch.randn(11, *shape)
    return module, x, module(x), *modules.translated(module, shape)


def test_the_torch_backend_has_autograds_gradients(case):
    module, x, y, found, network = case
    y.backward(gradients := torch.randn_like(y))
    passes = Passes(network, x.device)
    state = passes.state_in(torch.from_numpy(found.weights))
    values = passes.forward(state, x.flatten(1).T)
    torch.testing.assert_close(values[-1].T, y.detach())
    expected = modules.flat_gradient(module, x.shape[1:])
    np.testing.assert_allclose(passes.backward(state, values, gradients.T), expected, 1e-3, 1e-4)


def test_a_checkpoint_and_its_exports_give_the_modules_values(case):
    _, x, y, found, network = case
    flat, picture = x.flatten(1).numpy(), found.picture and dataclasses.asdict(found.picture)
    plain = linear_policy("any", np.zeros((flat.shape[1], 3)))
    info = dataclasses.replace(plain.info, layers=found.layers, picture=picture)
    fastdqn.Policy(network.unflatten(found.weights), plain.center, plain.scale, info).save("saved")
    policy = fastdqn.load("saved")
    for q in (policy.q_values(flat), *exported_values(policy, {"observation": flat})):
        np.testing.assert_allclose(q, y.detach(), 1e-4, 1e-5)


def hooked():
    layer = nn.Linear(18, 3)
    layer.register_forward_hook(lambda _module, _inputs, y: 2 * y)
    return layer


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([nn.Flatten(), nn.LeakyReLU(), nn.Linear(18, 3)], "uses leaky_relu"),
        ([nn.Flatten(), nn.Dropout(), nn.Linear(18, 3)], "uses dropout"),
        ([nn.Conv2d(2, 2, 1, groups=2), nn.Flatten(), nn.Linear(18, 3)], "groups=1"),
        ([nn.Conv2d(2, 2, 1), nn.LayerNorm(3), nn.Flatten(), nn.Linear(18, 3)], "must cover all"),
        ([nn.Flatten(), nn.Linear(18, 3), nn.ReLU()], "last layer"),
        ([nn.Flatten(), *[nn.Linear(18, 18)] * 2, nn.Linear(18, 3)], "shared"),
        ([nn.Flatten(), nn.Linear(18, 4).requires_grad_(False), nn.Linear(4, 3)], "frozen"),
        ([nn.Flatten(), hooked()], "uses mul"),
    ],
)
def test_what_cannot_be_fused_is_named(layers, words):
    found, network = modules.translated(nn.Sequential(*layers), (2, 3, 3))
    assert network.module and words in found.unfused
