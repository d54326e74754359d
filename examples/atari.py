"""An Atari game with ALE's own preprocessing. It needs `pip install ale-py`.

    python -m fastdqn.train --env examples/atari.py:make --total-steps 4e4

`--env-params game=breakout` picks another game. The observation is four frames of 84x84, so it
gets the Nature network. Rewards are not clipped.
"""

from ale_py.vector_env import AtariVectorEnv


def make(num_envs, game="road_runner"):
    return AtariVectorEnv(game, num_envs, reward_clipping=False, repeat_action_probability=0.25)
