"""One optimizer step for one parameter, as `torch.optim` takes it."""

import dataclasses

import torch

from fastdqn.algorithms import schedules
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value

PARAMETERS = Layout("weight", "target", "mean", "square")
SCALES = Layout("squared_norm", "largest_importance")
"""Of the whole batch: the squared length of the summed gradient, and the largest weight in it."""

NEGLIGIBLE = 1e-30
"""Smaller moments become zero before they decay into denormals, which are slow on many CPUs."""


def _decay(moment: Value, new: Value, keep: Value) -> Value:
    moment = moment * keep + new * (1 - keep)
    return torch.where(abs(moment) < NEGLIGIBLE, 0.0, moment)


def adam(gradient: Value, old: Fields, clock: Fields, settings: Fields) -> tuple[Value, ...]:
    """Kingma and Ba 2015. Returns the direction and both moments."""
    mean = _decay(old.mean, gradient, settings.adam_beta1)
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    mean_bias = -torch.expm1(settings.log_beta1 * (clock.updates + 1))
    square_bias = -torch.expm1(settings.log_square_decay * (clock.updates + 1))
    size = torch.sqrt(square) * torch.rsqrt(square_bias) + settings.optimizer_epsilon
    return mean * (1 / mean_bias) / size, mean, square


def rmsprop(gradient: Value, old: Fields, _clock: Fields, settings: Fields) -> tuple[Value, ...]:
    """Tieleman and Hinton 2012."""
    square = _decay(old.square, gradient * gradient, settings.square_decay)
    return gradient / (torch.sqrt(square) + settings.optimizer_epsilon), old.mean, square


def sgd(gradient: Value, old: Fields, _clock: Fields, _settings: Fields) -> tuple[Value, ...]:
    """The gradient itself. On a Q-table this is the textbook update."""
    return gradient, old.mean, old.square


OPTIMIZERS = {"adam": adam, "rmsprop": rmsprop, "sgd": sgd}


@dataclasses.dataclass(frozen=True)
class Optimizing:
    """The rule for one optimizer."""

    optimizer: str
    clipped: bool
    prioritized: bool

    def optimize(
        self, clock: Fields, settings: Fields, scales: Fields, gradient: Value, old: Fields
    ) -> Fields:
        """Turn the batch's summed gradient into its clipped mean, step, and move the target."""
        factor = 1 / clock.batch_size
        if self.prioritized:
            factor = factor / scales.largest_importance
        if self.clipped:
            norm = torch.sqrt(scales.squared_norm) * factor
            factor = factor * (settings.max_grad_norm / (norm + 1e-6)).clamp(max=1)
        direction, mean, square = OPTIMIZERS[self.optimizer](
            gradient * factor, old, clock, settings
        )
        weight = old.weight - schedules.learning_rate(clock, settings) * direction
        rate = schedules.target_rate(clock, settings)
        target = torch.where(rate == 1, weight, old.target + rate * (weight - old.target))
        return Fields(weight=weight, target=target, mean=mean, square=square)
