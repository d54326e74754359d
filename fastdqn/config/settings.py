"""Every setting of a run. This module imports nothing heavy, so that `--help` is quick."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, Generic, Literal, Never

from typing_extensions import TypeVar

from fastdqn.config.validators import (
    Code,
    Convolutions,
    Count,
    Decay,
    Parameters,
    Positive,
    Quantiles,
    Rate,
    Real,
    Seeds,
    Share,
    Size,
    Steps,
    Whole,
    checked_value,
)
from fastdqn.errors import unknown

Unset = TypeVar("Unset", bound=None, default=None, covariant=True)
"""What a setting with a default may be besides a value: None in a `Config`, and nothing once the
defaults are filled in. A setting that is `| None` may also be off."""

_LEFT_OUT: Any = None


@dataclasses.dataclass(frozen=True)
class Config(Generic[Unset]):
    """Train a DQN. A setting that is left out comes from the environment's preset.

    Steps are environment steps, summed over all environments.
    """

    env: Code | Unset = _LEFT_OUT
    """MountainCar-v0 (the default), Flyer-v0, CartPole-v1, Acrobot-v1, your own as file.py:Name,
    or any Gymnasium id or module:Id."""
    preset: str | None = None
    """A recipe: mountaincar-tutorial, flyer-tutorial, cartpole-tutorial, q-learning, sarsa,
    pqn-minatar."""
    config: str | None = None
    """A TOML file of settings, such as a run's config.toml. Flags override it."""
    env_params: Parameters | Unset = _LEFT_OUT
    """The environment's parameters: name=value, or name=low:high to draw one for each episode."""
    env_defaults: Parameters | Unset = _LEFT_OUT
    """The environment's other parameters, as a run records them. It is not a flag."""
    eval_env_params: Parameters | None = None
    """Parameters that differ in the environment that evaluates, and so chooses `best`."""
    max_steps: Count | None = None
    """The time limit of an episode, in place of the environment's own."""
    simulator: Literal["auto", "compiled", "python"] | Unset = _LEFT_OUT
    """How a Gymnasium class is stepped (auto: compiled if that is faithful, or else in Python)."""
    action_masks: bool | Unset = _LEFT_OUT
    """Take only the actions that the environment's mask allows, if it has one (on)."""
    shaping: Code | None = None
    """A reward for the learner alone: file.py:function, or mountaincar-tutorial."""
    shaping_params: Parameters | Unset = _LEFT_OUT
    """The shaping function's coefficients: name=value."""

    num_envs: Count | Unset = _LEFT_OUT
    """Environments stepped together (4096; 16 for Gymnasium's). The preset's budgets follow it."""
    seed: Whole | Unset = _LEFT_OUT
    """The seed of everything random (0)."""
    num_seeds: Seeds | Unset = _LEFT_OUT
    """Train this many runs, with seeds counting up from --seed."""
    total_steps: Count | Unset = _LEFT_OUT
    """The budget in steps."""
    total_episodes: Count | None = None
    """Stop once this many episodes have ended."""
    schedule_steps: Count | None = None
    """The step at which the schedules end (--total-steps)."""
    stop_at_return: Real | None = None
    """Stop once an evaluation reaches this mean return."""
    patience: Count | None = None
    """Stop after this many evaluations in a row with no new best."""

    conv: Convolutions | Unset = _LEFT_OUT
    """Layers for a picture, or none: 32k8s4p1 (channels, kernel, stride, padding), max2, avg2."""
    hidden: tuple[Count, ...] | Unset = _LEFT_OUT
    """The widths of the dense hidden layers."""
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] | Unset = _LEFT_OUT
    """The hidden layers' activation (relu)."""
    layer_norm: bool | Unset = _LEFT_OUT
    """LayerNorm before each hidden layer's activation."""
    network: Code | None = None
    """Your own network: file.py:Name, from (observation_shape, outputs) to any nn.Module."""
    history: Steps | Unset = _LEFT_OUT
    """The network sees this many of the last observations, and the actions between them (1)."""
    init: Literal["torch", "glorot"] | Unset = _LEFT_OUT
    """Initial weights: torch's (uniform in 1/sqrt(inputs)), or Glorot-uniform with zero biases."""
    tabular: bool | Unset = _LEFT_OUT
    """Learn a Q-table in place of a network."""
    bins: tuple[Count, ...] | Unset = _LEFT_OUT
    """The table's cells along each observation axis; one number serves for all."""
    scale_observations: bool | Unset = _LEFT_OUT
    """Scale observations to about unit size, as measured under random actions."""
    reward_scale: Size | Unset = _LEFT_OUT
    """The learner's rewards are multiplied by this; 0 measures a fitting one."""
    start_from: str | None = None
    """Fine-tune the policy of this run or checkpoint. Its scales replace the two above."""

    algorithm: Literal["dqn", "pqn"] | Unset = _LEFT_OUT
    """DQN, or PQN, which has no replay and no target network (dqn)."""
    q_lambda: Share | Unset = _LEFT_OUT
    """PQN: the lambda of its Q(lambda) returns."""
    rollout_steps: Count | Unset = _LEFT_OUT
    """PQN: the steps of each environment between two rounds of updates."""
    epochs: Count | Unset = _LEFT_OUT
    """PQN: the passes over each rollout."""
    gamma: Share | Unset = _LEFT_OUT
    """The discount."""
    n_step: Steps | Unset = _LEFT_OUT
    """The most rewards in one return."""
    cut_returns: bool | Unset = _LEFT_OUT
    """End an n-step return before an action that was not greedy."""
    double: bool | Unset = _LEFT_OUT
    """Double DQN (on)."""
    dueling: bool | Unset = _LEFT_OUT
    """Separate outputs for the state's value and each action's advantage."""
    advantage: Decay | Unset = _LEFT_OUT
    """The weight of advantage learning, or of Munchausen's log-policy; 0 is off."""
    munchausen: bool | Unset = _LEFT_OUT
    """Munchausen DQN."""
    temperature: Positive | Unset = _LEFT_OUT
    """Munchausen's temperature, in scaled rewards."""
    quantiles: Quantiles | Unset = _LEFT_OUT
    """QR-DQN with this many quantiles; 0 is off."""
    sarsa: bool | Unset = _LEFT_OUT
    """Back up the action that was taken next, not the best one."""
    td_target: Code | None = None
    """Your own target: file.py:function, of (reward, discount, next_q, next_target_q)."""
    td_target_params: Parameters | None = None
    """That function's keyword arguments: name=value."""
    loss: Code | Unset = _LEFT_OUT
    """squared (the default); huber, which discounts rare, large rewards; or your own:
    file.py:function, of (q, target)."""
    loss_params: Parameters | None = None
    """That function's keyword arguments: name=value."""
    rule_defaults: Parameters | None = None
    """The other numeric keyword arguments of your rules, as a run records them. Not a flag."""
    huber_delta: Positive | Unset = _LEFT_OUT
    """The error, in scaled rewards, from which the loss is linear; it implies --loss huber."""

    buffer_size: Count | Unset = _LEFT_OUT
    """Transitions in the replay, rounded up to a multiple of --num-envs."""
    batch_size: Count | Unset = _LEFT_OUT
    """Transitions in one update."""
    updates_per_step: Positive | Unset = _LEFT_OUT
    """Updates for each step of all environments; may be a fraction."""
    learning_starts: Whole | Unset = _LEFT_OUT
    """Steps before the first update."""
    prioritized: bool | Unset = _LEFT_OUT
    """Sample transitions in proportion to their last TD error."""
    priority_exponent: Share | Unset = _LEFT_OUT
    """The power of the TD error that is a priority (alpha)."""
    importance_start: Share | Unset = _LEFT_OUT
    """The first exponent of the importance weights (beta); it rises to 1."""

    optimizer: Literal["adam", "radam", "rmsprop", "sgd"] | Unset = _LEFT_OUT
    """The optimizer."""
    learning_rate: Positive | Unset = _LEFT_OUT
    """The first learning rate."""
    final_learning_rate: Share | Unset = _LEFT_OUT
    """The last learning rate, as a share of the first; 1 keeps it constant."""
    adam_beta1: Decay | Unset = _LEFT_OUT
    """The decay of Adam's mean gradient."""
    square_decay: Decay | Unset = _LEFT_OUT
    """The decay of the mean squared gradient: Adam's beta2, or RMSprop's alpha."""
    optimizer_epsilon: Positive | Unset = _LEFT_OUT
    """Added to the root of the mean squared gradient."""
    weight_decay: Size | Unset = _LEFT_OUT
    """Decoupled weight decay, as in AdamW; 0 is off."""
    max_grad_norm: Size | Unset = _LEFT_OUT
    """Clip the gradient to this norm; 0 is off."""
    polyak: Rate | Unset = _LEFT_OUT
    """How far the target network moves in each update; 1 means no target network."""
    target_every: Whole | Unset = _LEFT_OUT
    """Copy the target network at this interval; 0 uses --polyak."""
    target_unit: Literal["steps", "episodes"] | Unset = _LEFT_OUT
    """What --target-every counts."""

    epsilon_start: Share | Unset = _LEFT_OUT
    """The first share of exploratory steps."""
    epsilon_end: Share | Unset = _LEFT_OUT
    """The last share of exploratory steps."""
    exploration_fraction: Rate | Unset = _LEFT_OUT
    """The part of the schedule over which epsilon falls in a line."""
    epsilon_decay: Rate | Unset = _LEFT_OUT
    """Multiply epsilon by this at each update; 1 uses the line."""
    max_hold: Count | Unset = _LEFT_OUT
    """Repeat an exploratory action for up to this many steps; 1 is plain epsilon-greedy."""
    explore: Code | None = None
    """Your own exploration: file.py:function, from (q, epsilon, rng) to the action."""
    explore_params: Parameters | None = None
    """That function's keyword arguments: name=value."""
    deep_exploration: bool | Unset = _LEFT_OUT
    """Seek out what has rarely been seen, by a novelty bonus. For hard-to-find rewards."""
    novelty_bonus: Size | Unset = _LEFT_OUT
    """The first weight of that bonus, in scaled rewards."""
    novelty_fraction: Rate | Unset = _LEFT_OUT
    """The part of the schedule over which it fades to 0."""

    backend: Literal["auto", "numba", "triton", "torch"] | Unset = _LEFT_OUT
    """What runs the loop (auto: triton on an NVIDIA GPU, otherwise numba)."""
    device: str | Unset = _LEFT_OUT
    """cpu, cuda or cuda:N (auto: a GPU if there is one)."""
    precision: Literal["auto", "float32"] | Unset = _LEFT_OUT
    """The numbers that hidden layers multiply in training (auto: 16-bit, on x86 with numba)."""
    threads: Count | None = None
    """The most CPU threads to use. Results do not depend on it with numba."""
    workers: Whole | None = None
    """Processes that step Python environments (as many as pay). Results do not depend on it."""

    run_dir: str | None = None
    """A new or empty folder for the run (runs/<env>-<time>)."""
    resume: str | None = None
    """Continue the run in this folder; a larger --total-steps extends it."""
    log_every: Count | Unset = _LEFT_OUT
    """Steps between TensorBoard points."""
    eval_every: Whole | Unset = _LEFT_OUT
    """Steps between greedy evaluations; 0 evaluates only at the end."""
    eval_episodes: Count | Unset = _LEFT_OUT
    """Episodes in each of those; the final score takes at least four times as many."""
    eval_share: Decay | Unset = _LEFT_OUT
    """Evaluate less often and on fewer episodes, to stay within this share of the run; 0 is off
    (0.2 for simulators that Python steps, unless a flag says how to evaluate or when to stop)."""
    checkpoint_every: Whole | None = None
    """Steps between checkpoints; 0 saves only at the end (by default, about every 30 seconds)."""
    keep_checkpoints: Whole | Unset = _LEFT_OUT
    """How many past policies to keep."""
    save_state: bool | Unset = _LEFT_OUT
    """Save the full training state, replay included, which --resume needs (on)."""
    episode_table: bool | Unset = _LEFT_OUT
    """Write every episode to episodes.csv (on for up to 8 environments and 200,000 steps)."""
    video_every: Whole | Unset = _LEFT_OUT
    """Steps between videos of the greedy policy; 0 is off."""
    quiet: bool | Unset = _LEFT_OUT
    """Print nothing."""

    def __post_init__(self) -> None:
        for name, kind in TYPES.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_value(name, kind, value))

    def given(self) -> dict[str, Any]:
        """The settings that have a value, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @staticmethod
    def of(settings: Mapping[str, Any]) -> "Config":
        """A config from settings named with _ or -. An unknown name raises `ConfigError`."""
        named = {key.replace("-", "_"): value for key, value in settings.items()}
        for name in named.keys() - TYPES:
            raise unknown("setting", name, TYPES)
        return Config(**named)


ResolvedConfig = Config[Never]
"""A config with every default filled in, as `training.resolve` makes it."""

TYPES: dict[str, Any] = {
    field.name: typing.get_args(field.type)[0] for field in dataclasses.fields(Config)
}
"""Each setting's type, without its `| None` or `| Unset`."""

CODE = tuple(name for name, kind in TYPES.items() if kind == Code)
"""The settings that may name a user's code. A stored one is run only if the user has named it."""
