"""One optimizer step for one parameter, as `torch.optim` takes it."""

import dataclasses

from fastdqn.algorithms import schedules
from fastdqn.algorithms.switches import Switches
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

NEGLIGIBLE = 1e-30
"""Smaller moments become zero before they decay into denormals, which are slow on many CPUs."""


def layout(switches: Switches) -> Layout:
    """The weights, those of any target network, and the optimizer's moments of the gradient."""
    return Layout("online", *["target"] * (switches.algorithm == "dqn"), "mean", "square")


def _decay(moment: Value, new: Value, keep: Value) -> Value:
    moment = moment * keep + new * (1 - keep)
    return torch.where(abs(moment) < NEGLIGIBLE, 0.0, moment)


def _moments(gradient: Value, old: Fields, counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Both moments, the mean without its bias, and the factor that unbiases the square's root."""
    mean = _decay(old.mean, gradient, settings.adam_beta1)
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    mean_bias = -torch.expm1(settings.log_adam_beta1 * (counters.updates + 1))
    square_bias = -torch.expm1(settings.log_square_decay * (counters.updates + 1))
    return mean, square, mean * (1 / mean_bias), torch.rsqrt(square_bias)


def adam(gradient: Value, old: Fields, counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Kingma and Ba 2015. Returns the direction and both moments."""
    mean, square, unbiased, factor = _moments(gradient, old, counters, settings)
    return unbiased / (torch.sqrt(square) * factor + settings.optimizer_epsilon), mean, square


def _excess(x: Value) -> Value:
    """`2 / expm1(x) - 2 / x + 1`, without the cancellation that it has for a small x."""
    series = x * (1 / 6 - x * x * (1 / 360 - x * x / 15120))
    return torch.where(x < 0.5, series, 2 / torch.expm1(x.clamp(max=80)) - 2 / x + 1)


def radam(gradient: Value, old: Fields, counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Liu et al. 2020. It takes the mean alone until the squares average over more than 5 steps."""
    mean, square, unbiased, factor = _moments(gradient, old, counters, settings)
    rate, steps = -settings.log_square_decay, (counters.updates + 1).float()
    limit = 2 / rate + _excess(rate)
    early = steps + _excess(rate) - steps * _excess(rate * steps)
    late = limit - 2 * steps / torch.expm1((rate * steps).clamp(max=80))
    length = torch.where(rate * steps < 0.5, early, late)
    rectifier = torch.sqrt((length - 4) / (limit - 4) * (length - 2) / (limit - 2) * limit / length)
    adaptive = rectifier / factor / (torch.sqrt(square) + settings.optimizer_epsilon)
    return unbiased * torch.where(length > 5, adaptive, 1.0), mean, square


def rmsprop(gradient: Value, old: Fields, _counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Tieleman and Hinton 2012."""
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    return gradient / (torch.sqrt(square) + settings.optimizer_epsilon), old.mean, square


def sgd(gradient: Value, old: Fields, _counters: Fields, _settings: Fields) -> tuple[Value, ...]:
    """The gradient itself. On a Q-table this is the textbook update."""
    return gradient, old.mean, old.square


OPTIMIZERS = {"adam": adam, "radam": radam, "rmsprop": rmsprop, "sgd": sgd}


def square(_counters: Fields, _settings: Fields, gradient: Value) -> Value:
    """One parameter's term of the gradient's squared norm."""
    return gradient * gradient


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """The rule for the optimizer that `switches` name."""

    switches: Switches

    def optimize(
        self, counters: Fields, settings: Fields, gradient: Value, old: Fields, *of_batch: Value
    ) -> Fields:
        """One parameter after a step along the clipped mean of the batch's summed `gradient`.

        `of_batch` is its largest importance weight if it is prioritized, and then the gradient's
        squared norm if that is clipped.
        """
        factor = 1 / counters.batch_size
        if self.switches.prioritized:
            factor = factor / of_batch[0]
        if self.switches.max_grad_norm:
            norm = torch.sqrt(of_batch[-1]) * factor
            factor = factor * (settings.max_grad_norm / (norm + 1e-6)).clamp(max=1)
        step = OPTIMIZERS[self.switches.optimizer]
        direction, mean, square = step(gradient * factor, old, counters, settings)
        if self.switches.weight_decay:  # Loshchilov and Hutter 2019
            direction = direction + settings.weight_decay * old.online
        online = old.online - schedules.learning_rate(counters, settings) * direction
        if not hasattr(old, "target"):
            return Fields(online=online, mean=mean, square=square)
        rate = schedules.target_rate(counters, settings)
        target = torch.where(rate == 1, online, old.target + rate * (online - old.target))
        return Fields(online=online, target=target, mean=mean, square=square)
