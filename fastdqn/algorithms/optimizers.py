"""One optimizer step for one parameter, as `torch.optim` takes it."""

import dataclasses

import torch

from fastdqn.algorithms import schedules
from fastdqn.algorithms.switches import Switches
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

PARAMETERS = Layout("online", "target", "mean", "square")
"""Both networks' weights, and the optimizer's moments of the gradient."""

NEGLIGIBLE = 1e-30
"""Smaller moments become zero before they decay into denormals, which are slow on many CPUs."""


def _decay(moment: Value, new: Value, keep: Value) -> Value:
    moment = moment * keep + new * (1 - keep)
    return torch.where(abs(moment) < NEGLIGIBLE, 0.0, moment)


def adam(gradient: Value, old: Fields, counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Kingma and Ba 2015. Returns the direction and both moments."""
    mean = _decay(old.mean, gradient, settings.adam_beta1)
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    mean_bias = -torch.expm1(settings.log_adam_beta1 * (counters.updates + 1))
    square_bias = -torch.expm1(settings.log_square_decay * (counters.updates + 1))
    size = torch.sqrt(square) * torch.rsqrt(square_bias) + settings.optimizer_epsilon
    return mean * (1 / mean_bias) / size, mean, square


def rmsprop(gradient: Value, old: Fields, _counters: Fields, settings: Fields) -> tuple[Value, ...]:
    """Tieleman and Hinton 2012."""
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    return gradient / (torch.sqrt(square) + settings.optimizer_epsilon), old.mean, square


def sgd(gradient: Value, old: Fields, _counters: Fields, _settings: Fields) -> tuple[Value, ...]:
    """The gradient itself. On a Q-table this is the textbook update."""
    return gradient, old.mean, old.square


OPTIMIZERS = {"adam": adam, "rmsprop": rmsprop, "sgd": sgd}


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
        """The `PARAMETERS` after a step along the clipped mean of the batch's summed `gradient`.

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
        online = old.online - schedules.learning_rate(counters, settings) * direction
        rate = schedules.target_rate(counters, settings)
        target = torch.where(rate == 1, online, old.target + rate * (online - old.target))
        return Fields(online=online, target=target, mean=mean, square=square)
