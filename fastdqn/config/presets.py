"""The presets. Each lists only the settings in which it differs from the one that it overrides."""

from typing import Any

Preset = dict[str, Any]

DEFAULT_ENV = "MountainCar-v0"

GENERAL: Preset = {
    "env_params": (),
    "simulator": "auto",
    "action_masks": True,
    "shaping_params": (),
    "num_envs": 4096,
    "seed": 0,
    "num_seeds": 1,
    "total_steps": 4096 * 2000,
    "learning_starts": 4096 * 100,
    "buffer_size": 2**20,
    "batch_size": 256,
    "updates_per_step": 8.0,
    "conv": (),
    "hidden": (64, 64),
    "activation": "relu",
    "layer_norm": False,
    "history": 1,
    "init": "torch",
    "tabular": False,
    "bins": (24,),
    "scale_observations": True,
    "reward_scale": 0.0,
    "algorithm": "dqn",
    "gamma": 0.99,
    "n_step": 8,
    "cut_returns": True,
    "double": True,
    "dueling": False,
    "advantage": 0.5,
    "munchausen": False,
    "temperature": 0.003,
    "quantiles": 0,
    "sarsa": False,
    "loss": "squared",  # the Huber loss is not least at the mean, so it ignores rare, large rewards
    "huber_delta": 1.0,
    "prioritized": False,
    "priority_exponent": 0.6,
    "importance_start": 0.4,
    "optimizer": "adam",
    "learning_rate": 3e-3,
    "final_learning_rate": 0.005,
    "adam_beta1": 0.9,
    "square_decay": 0.999,
    "optimizer_epsilon": 1e-8,
    "weight_decay": 0.0,
    "max_grad_norm": 0.0,
    "polyak": 0.02,
    "target_every": 0,
    "target_unit": "steps",
    "epsilon_start": 1.0,
    "epsilon_end": 0.05,
    "exploration_fraction": 0.5,
    "epsilon_decay": 1.0,
    "max_hold": 20,
    "deep_exploration": False,
    "novelty_bonus": 0.1,
    "novelty_fraction": 0.6,
    "backend": "auto",
    "device": "auto",
    "precision": "auto",
    "eval_episodes": 256,
    "eval_share": 0.0,
    "keep_checkpoints": 5,
    "save_state": True,
    "video_every": 0,
    "quiet": False,
}
"""For a task that nobody has tuned, and the base of all the others."""

GYMNASIUM: Preset = {
    "num_envs": 16,
    "total_steps": 220_000,
    "learning_starts": 2000,
    "buffer_size": 220_000,
    "batch_size": 128,
    "updates_per_step": 4.0,
    "learning_rate": 2e-3,
    "dueling": True,
    "advantage": 0.8,
    "n_step": 6,
    "polyak": 0.01,
    "exploration_fraction": 0.1,
    "max_hold": 4,
    "eval_episodes": 16,
    "eval_share": 0.2,
}
"""For simulators that Python steps, where steps are expensive and updates cheap."""

COMPILED: Preset = {
    "num_envs": 1024,
    "total_steps": 1024 * 6000,
    "learning_starts": 1024 * 100,
    "updates_per_step": 4.0,
    "learning_rate": 2e-3,
    "dueling": True,
    "advantage": 0.8,
    "n_step": 6,
    "exploration_fraction": 0.3,
    "max_hold": 4,
    "eval_share": 0.2,
}
"""For compiled Gymnasium classes."""

BY_KIND: dict[str, Preset] = {"python": GYMNASIUM, "vector": GYMNASIUM, "compiled": COMPILED}
"""Overrides `GENERAL`, by the task's `kind`."""

EXPENSIVE_KINDS = ("python", "vector")
"""Kinds of task for which more environments do not bring a larger budget of steps."""

BY_ENV: dict[str, Preset] = {
    "MountainCar-v0": {
        "total_steps": 4096 * 1600,
        "buffer_size": 2**19,
        "init": "glorot",
        "dueling": True,
        "reward_scale": 0.02,
        "learning_rate": 2.7e-3,
        "square_decay": 0.96,
        "n_step": 10,
        "advantage": 0.8,
        "polyak": 0.15,
        "epsilon_end": 0.03,
        "exploration_fraction": 0.15,
        "max_hold": 40,
    },
    "Flyer-v0": {
        "total_steps": 4096 * 500,
        "learning_starts": 4096 * 20,
        "init": "glorot",
        "polyak": 0.05,
        "max_hold": 2,
    },
    "CartPole-v1": {
        "total_steps": 4096 * 1500,
        "learning_starts": 4096 * 20,
        "init": "glorot",
        "n_step": 16,
        "cut_returns": False,
        "reward_scale": 0.03,
        "polyak": 0.05,
        "max_hold": 4,
    },
    "Acrobot-v1": {
        "total_steps": 4096 * 8500,
        "hidden": (32, 32, 32, 32),
        "learning_starts": 4096 * 60,
        "buffer_size": 2**19,
        "init": "glorot",
        "batch_size": 128,
        "updates_per_step": 10.0,
        "scale_observations": False,
        "reward_scale": 0.028,
        "gamma": 0.998,
        "n_step": 7,
        "munchausen": True,
        "advantage": 0.93,  # without Munchausen, which brings its own
        "learning_rate": 3e-3,
        "adam_beta1": 0.73,
        "square_decay": 0.97,
        "polyak": 0.25,
        "epsilon_end": 0.033,
        "exploration_fraction": 0.03,  # values diverge if the greedy policy waits for long
        "max_hold": 7,
    },
}

ONLY_FOR = {
    "dqn": (
        *("n_step", "temperature", "buffer_size", "updates_per_step"),
        *("priority_exponent", "importance_start", "polyak", "target_unit"),
    ),
    "pqn": ("q_lambda", "rollout_steps", "epochs"),
}
"""The settings that only one algorithm has. With the other they have no value."""

OFF_IN_PQN: Preset = {
    **dict.fromkeys(("tabular", "double", "munchausen", "sarsa", "prioritized"), False),
    **dict.fromkeys(("advantage", "quantiles", "learning_starts", "target_every"), 0),
}
"""DQN's features that PQN lacks."""

PQN: Preset = {
    **OFF_IN_PQN,
    "num_envs": 1024,
    "rollout_steps": 16,
    "epochs": 2,
    "q_lambda": 0.8,
    "cut_returns": False,
    "layer_norm": True,
    "dueling": True,
    "learning_rate": 2e-3,
    "exploration_fraction": 0.3,
}
"""Overrides `GENERAL` and `BY_KIND` with `--algorithm pqn`."""

PQN_HOSTED: Preset = {"num_envs": 16, "rollout_steps": 32, "epochs": 4, "batch_size": 64}
"""Overrides `PQN` for the kinds of task in `EXPENSIVE_KINDS`."""

PQN_BY_ENV: dict[str, Preset] = {
    "MountainCar-v0": {"max_hold": 20},
    "Acrobot-v1": {"gamma": 0.997, "epsilon_end": 0.02, "exploration_fraction": 0.1, "max_hold": 4},
}
"""What `BY_ENV` is for DQN."""

_TEXTBOOK: Preset = {
    "num_envs": 1,
    "updates_per_step": 1.0,
    "scale_observations": False,
    "reward_scale": 1.0,
    "n_step": 1,
    "double": False,
    "advantage": 0.0,
    "final_learning_rate": 1.0,
    "dueling": False,
    "max_hold": 1,
}
_ONLINE: Preset = {"buffer_size": 1, "batch_size": 1, "learning_starts": 0, "polyak": 1.0}
_TABLE: Preset = {
    **_TEXTBOOK,
    **_ONLINE,
    "tabular": True,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "epsilon_start": 0.1,
    "epsilon_end": 0.1,
    "total_steps": 100_000,
}

NAMED: dict[str, Preset] = {
    "mountaincar-tutorial": {
        **_TEXTBOOK,
        "env": "MountainCar-v0",
        "shaping": "mountaincar-tutorial",
        "total_episodes": 100,
        "total_steps": 20_000,
        "hidden": (128, 128, 24),
        "init": "glorot",
        "learning_rate": 1e-3,
        "optimizer_epsilon": 1e-7,
        "buffer_size": 5000,
        "learning_starts": 1000,
        "batch_size": 32,
        "epsilon_decay": 0.999,
        "epsilon_end": 0.01,
        "target_every": 1,
        "target_unit": "episodes",
        "checkpoint_every": 500,
        "keep_checkpoints": 40,
    },
    "flyer-tutorial": {
        **_TEXTBOOK,
        **_ONLINE,
        "env": "Flyer-v0",
        "total_steps": 2048,
        "hidden": (32, 32),
        "init": "glorot",
        "optimizer": "rmsprop",
        "learning_rate": 1e-3,
        "square_decay": 0.9,
        "optimizer_epsilon": 1e-7,
        "gamma": 0.9,
        "epsilon_decay": 0.99,
        "epsilon_end": 0.1,
    },
    "cartpole-tutorial": {
        **_TEXTBOOK,
        "env": "CartPole-v1",
        "total_steps": 150_000,
        "hidden": (24, 24),
        "init": "glorot",
        "learning_rate": 1e-3,
        "final_learning_rate": 0.05,
        "buffer_size": 50_000,
        "learning_starts": 1000,
        "batch_size": 64,
        "exploration_fraction": 0.2,
        "target_every": 250,
    },
    "pqn-minatar": {
        "env": "minatar.gym:BaseEnv",
        "algorithm": "pqn",
        "total_steps": 10_000_000,
        "num_envs": 128,
        "rollout_steps": 32,
        "epochs": 2,
        "batch_size": 128,
        "q_lambda": 0.65,
        "cut_returns": False,
        "hidden": (128,),
        "dueling": False,
        "scale_observations": False,
        "reward_scale": 1.0,
        "optimizer": "radam",
        "learning_rate": 5e-4,
        "final_learning_rate": 0.0,
        "max_grad_norm": 10.0,
        "epsilon_end": 0.05,
        "exploration_fraction": 0.1,
        "max_hold": 1,
    },
    "q-learning": _TABLE,
    "sarsa": {**_TABLE, "sarsa": True},
}

TABLES_BY_ENV: dict[str, Preset] = {
    # A fine grid needs many steps, so 64 cars share the table. An update is the mean over its
    # batch, which makes each car's own step size 8 / 64.
    "MountainCar-v0": {
        **dict.fromkeys(("num_envs", "batch_size", "buffer_size"), 64),
        "total_steps": 24_000_000,
        "bins": (60,),
        "learning_rate": 8.0,
        "final_learning_rate": 0.01,
        "epsilon_start": 0.3,
        "epsilon_end": 0.02,
    },
    "Flyer-v0": {"total_steps": 1_000_000, "gamma": 0.9, "final_learning_rate": 0.05},
    "CliffWalking-v1": {
        "total_episodes": 500,
        "learning_rate": 0.5,
        "gamma": 1.0,
        "eval_episodes": 1,  # nothing in it is random
        "eval_every": 2000,  # SARSA's greedy policy often loops, so `best` needs several tries
        "eval_share": 0.0,
    },
}
"""Overrides the q-learning and sarsa presets."""

BY_SWITCH: dict[str, Preset] = {
    "munchausen": {"advantage": 0.9},
    "quantiles": {"loss": "huber", "huber_delta": 0.02},
    "huber_delta": {"loss": "huber"},
    "sarsa": {"cut_returns": False, "munchausen": False, "advantage": 0.0},
}
"""The defaults that change when the setting in the key is given or turned on."""

HISTORY_HOLD = 4
"""The largest default `max_hold` with a history, unless the task has its own. The network sees the
past actions, and long holds would teach it that they foretell the next ones."""

FINE_TUNING_EPSILON, FINE_TUNING_RATE = 0.1, 0.2
"""With `start_from`: the first epsilon, and the share of the preset's learning rate."""
