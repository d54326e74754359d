"""Any module trains as it would in plain torch, and is saved with none of its code."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box
from torch import nn

import fastdqn
from fastdqn.backends import choice
from fastdqn.files import storage
from fastdqn.kernels.devices import Device
from fastdqn.kernels.torch.graph import ModulePasses
from fastdqn.training.starting_point import unit_scales
from tests.cases import BASE
from tests.networks import custom, modules
from tests.networks.test_pictures import plan_of, showing
from tests.policies import linear_policy
from tests.support import Rig, train

SMALL = BASE | {"env": "CartPole-v1", "hidden": (), "total_steps": 37 * 6, "eval_episodes": 2}
SMALL |= {"schedule_steps": 37 * 12}
UNFUSED = custom.Residual, custom.Attention, custom.Embedded, custom.stochastic, custom.normed


def policy_of(found, network):
    plain = linear_policy("any", np.zeros((network.inputs, 3)))
    picture = found.picture and dataclasses.asdict(found.picture)
    info = dataclasses.replace(plain.info, layers=found.layers, picture=picture)
    scale = plain.scale * (found.input_scale or 1)
    fastdqn.Policy(network.unflatten(found.weights), plain.center, scale, info).save("saved")
    return fastdqn.load("saved")


def onnx_values(policy, x):
    session = onnxruntime.InferenceSession(fastdqn.export_policy(policy, "policy.onnx"))
    return session.run(["q_values"], {"observation": x})[0]


@pytest.mark.parametrize(("make", "shape"), [(custom.Plain, (4,)), (custom.Atari, (2, 6, 6))])
def test_a_chain_with_its_own_forward_is_fused(make, shape):
    torch.manual_seed(0)
    module, x = make(shape, 3), 100 * torch.randn(7, *shape)
    expected = module(x).detach()
    found, network = modules.translated(module, shape)
    assert not network.module and not found.unfused
    np.testing.assert_allclose(
        policy_of(found, network).q_values(x.flatten(1)), expected, 1e-4, 1e-5
    )


@pytest.mark.parametrize("make", UNFUSED)
def test_values_gradients_and_statistics_are_the_modules_own(make):
    torch.manual_seed(0)
    module, x = make((4,), 3), 3 * torch.rand(11, 4)
    found, network = modules.translated(module, (4,))
    policy, expected = policy_of(found, network), module.eval()(x).detach()
    assert (found.input_scale == 1) == (make is custom.Embedded)
    for values in (policy.q_values(x), onnx_values(policy, x.numpy())):
        np.testing.assert_allclose(values, expected, 1e-4, 1e-5)
    np.testing.assert_allclose(policy.q_values(x[0]), expected[0], 1e-4, 1e-5)

    passes, flat = ModulePasses(network, x.device), torch.tensor(found.weights)
    by_output = torch.randn(11, 3)
    torch.manual_seed(1)
    state = passes.state_in(flat)
    gradient = passes.backward(state, passes.forward(state, x.T, keep=True), by_output.T)
    torch.manual_seed(1)
    if make is custom.stochastic:
        module[-1].reset_noise()
    module.train()(x).backward(by_output)
    own = dict(module.named_parameters()) | dict(module.named_buffers()) | vars(module)
    names = (name for name, _ in found.layers[0]["recording"]["state"])
    for name, value, grad in zip(names, *map(passes.state_in, (flat, gradient)), strict=True):
        torch.testing.assert_close(value, own[name].detach())
        expected = own[name].grad if own[name].requires_grad else torch.zeros_like(grad)
        torch.testing.assert_close(grad, expected)


def test_weight_decay_spares_what_is_frozen():
    rig = Rig(**SMALL, network=custom.Residual, backend="torch", weight_decay=0.5)
    passes = ModulePasses(rig.plan.network, torch.device("cpu"))
    before = passes.state_in(rig.state.parameters[0].clone())
    names = [name for name, _ in rig.plan.architecture.layers[0]["recording"]["state"]]
    for row in rig.run(6).state.parameters[:2]:  # online and target
        pairs = zip(names, before, passes.state_in(row), strict=True)
        same = {name for name, old, new in pairs if torch.equal(old, new)}
        assert same == {"gain", "prior.weight", "prior.bias"}


@pytest.mark.parametrize("own", [{"dueling": True, "quantiles": 3}, {"algorithm": "pqn"}])
def test_a_random_module_resumes_to_the_bit_and_needs_no_code_afterwards(own, capsys):
    def local(shape, outputs):
        return custom.stochastic(shape, outputs)

    settings, generator = SMALL | own | {"network": local}, torch.get_rng_state()
    if "algorithm" in own:
        unused = ("buffer_size", "learning_starts", "updates_per_step", "n_step", "batch_size")
        settings = {k: v for k, v in settings.items() if k not in unused} | {"rollout_steps": 2}
    with torch.inference_mode():
        whole = train(**settings | {"total_steps": 37 * 12}, run_dir="whole")
    fastdqn.Trainer(fastdqn.Config(**settings, run_dir="half")).run()
    assert capsys.readouterr().out.count("autograd") == 1 and whole.backend == "torch"
    train(resume="half", total_steps=37 * 12, network=local)
    assert torch.equal(generator, torch.get_rng_state())
    one, other = (fastdqn.load(run, "last") for run in ("whole", "half"))
    np.testing.assert_array_equal(one.trained[0][0], other.trained[0][0])

    x = np.random.default_rng(0).normal(size=(9, 4)).astype("f")
    np.testing.assert_allclose(one.quantiles(x).mean(-1), one.q_values(x), 1e-4, 1e-4)
    np.testing.assert_allclose(onnx_values(one, x), one.q_values(x), 1e-4, 1e-4)
    assert fastdqn.evaluate_policy("whole", episodes=3).episodes == 3
    with pytest.raises(fastdqn.ConfigError, match="export it as"):
        fastdqn.export_policy("whole", "policy.h")
    with pytest.raises(fastdqn.ConfigError, match="pass it again"):
        plan_of("CartPole-v1", start_from="whole")
    start = plan_of("CartPole-v1", start_from="whole", network=local).start.policy
    np.testing.assert_array_equal(start.q_values(x), whole.policy.q_values(x))


def test_a_first_convolution_gets_a_picture_with_its_channels_first():
    body = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.LazyLinear(3)
    module, x = nn.Sequential(*body).eval(), torch.rand(4, 5, 7, 2)
    expected = module(x.permute(0, 3, 1, 2)).detach().numpy()
    plan = plan_of(showing(Box(0, 1, (5, 7, 2))), network=module, advantage=0.0)
    policy = plan.policy(plan.architecture.initial_weights(0), unit_scales(plan.task), 0)
    np.testing.assert_allclose(policy.flat_q_values(x.flatten(1).numpy()), expected, 0, 1e-5)


def test_a_module_on_pictures_gets_a_gpu_even_in_gymnasium(monkeypatch):
    monkeypatch.setattr(choice, "_found", lambda: (Device("cuda", 0), ""))
    module = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.LazyLinear(3))
    needs = plan_of(showing(Box(0, 1, (2, 8, 8))), network=module).backend_needs
    assert choice.candidates("auto", "auto", 1, **needs)[0][:2] == ("torch", Device("cuda", 0))


def test_a_result_brings_its_module_to_fine_tuning():
    first = train(**SMALL, network=lambda *sizes: custom.Residual(*sizes))
    second = train(**SMALL, start_from=first)
    weights = fastdqn.load(second, "start").trained[0][0]
    np.testing.assert_array_equal(weights, first.policy.trained[0][0])


def test_a_device_that_a_module_names_stands_for_the_runs():
    module = custom.Ending(lambda _, y: y.cuda().to("cuda:0") + torch.ones(3, device="cuda"))
    policy = policy_of(*modules.translated(module, (4,)))
    np.testing.assert_allclose(policy.q_values(np.zeros(4)), module.bias.detach() + 1)


@pytest.mark.parametrize(("make", "scale"), [(custom.Atari, 1 / 255), (custom.Embedded, 1)])
def test_a_module_that_works_on_raw_observations_gets_them(make, scale):
    space = Box(0, 255, (2, 6, 6)) if make is custom.Atari else Box(1, 2, (3,), int)
    scales = plan_of(showing(space), network=make).start.scales
    assert not scales.center.any() and np.allclose(scales.scale, scale)


def test_only_noisy_layers_are_random_in_acting():
    for last in (custom.NoisyLinear(4, 3), nn.Linear(4, 3)):
        found, network = modules.translated(nn.Sequential(nn.Dropout(), last), (4,))
        passes = ModulePasses(network, torch.device("cpu"))
        state = passes.state_in(torch.tensor(found.weights))
        one, other = (passes.forward(state, torch.ones(4, 9))[-1] for _ in range(2))
        assert torch.equal(one, other) == (type(last) is nn.Linear)
        torch.testing.assert_close(one, one[:, :1].expand(3, 9))


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, gradient: gradient)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda _, y: y if y.sum() > 0 else -y, r"test_custom.py:\d+: it takes a tensor's values"),
        (lambda _, y: y - y.mean(), "depend on the others"),
        (lambda _, y: y + torch.randn_like(y), "only if self.training"),
        (lambda _, y: y * np.random.rand(), "differ from call to call"),
        (lambda _, y: torch.stack([row * 2 for row in y]), "loop over the batch"),
        (lambda self, y: y + self.total.add_(1), "changes total"),
        (lambda _, y: y + StraightThrough.apply(y), "backward pass of its own"),
        (lambda _, y: y.detach(), "no weight that can be trained"),
        (lambda _, y: y[:, :2], r"3 outputs .* shape \(5, 2\)"),
        (lambda _, y: (y, y), "gives a tuple"),
        (lambda _, y: y @ y, r"test_custom.py:\d+: RuntimeError"),
    ],
)
def test_what_would_train_wrongly_is_refused(ending, words):
    with pytest.raises(fastdqn.ConfigError, match=words):
        modules.translated(custom.Ending(ending), (4,))


def test_a_fused_backend_says_why_it_cannot_run_one():
    with pytest.raises(fastdqn.ConfigError, match=r"numba cannot .* because it uses batch_norm"):
        train(**SMALL, network=custom.stochastic, backend="numba")


@pytest.mark.parametrize("name", ["torch.load", "torch.save", "torch.Tensor.apply_", "os.getcwd"])
def test_a_checkpoint_can_name_only_operations_on_tensors(name, tmp_path):
    policy = policy_of(*modules.translated(custom.Embedded, (4,)))
    info = json.loads(json.dumps(dataclasses.asdict(policy.info)))
    info["layers"][0]["recording"]["graphs"]["act"]["calls"][0][0] = name
    arrays = {"center": policy.center, "scale": policy.scale}
    arrays |= dict(zip(("weights.0", "biases.0"), policy.trained[0], strict=True))
    storage.save(tmp_path / "edited", "policy", arrays, info)
    with pytest.raises(fastdqn.ConfigError, match="may not call"):
        fastdqn.load("edited")
