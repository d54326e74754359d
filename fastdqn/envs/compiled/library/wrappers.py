"""Those of Gymnasium's wrappers whose own code cannot be compiled."""

from typing import Any

from gymnasium.wrappers import PassiveEnvChecker, RecordEpisodeStatistics

from fastdqn.envs.compiled.compiler.registry import OVERLOADS, overload
from fastdqn.envs.compiled.compiler.world import Opaque

_CLOCK = Opaque(type("time from the clock", (), {"__module__": "builtins"}))

# It only looks at the first steps, and the original class takes those in Python too.
OVERLOADS[PassiveEnvChecker.step] = lambda self, action: self.env.step(action)
OVERLOADS[PassiveEnvChecker.reset] = lambda self, **keywords: self.env.reset(**keywords)


@overload(RecordEpisodeStatistics.step)
def recorded_step(self: Any, action: Any) -> Any:
    """It reads no clock. Code that uses an episode's time is refused."""
    observation, reward, terminated, truncated, info = self.env.step(action)
    self.episode_returns += reward
    self.episode_lengths += 1
    if terminated or truncated:
        assert self._stats_key not in info
        info[self._stats_key] = {"r": self.episode_returns, "l": self.episode_lengths, "t": _CLOCK}
        self.return_queue.append(self.episode_returns)
        self.length_queue.append(self.episode_lengths)
        self.episode_count += 1
    return observation, reward, terminated, truncated, info


@overload(RecordEpisodeStatistics.reset)
def recorded_reset(self: Any, *, seed: Any = None, options: Any = None) -> Any:
    observation, info = self.env.reset(seed=seed, options=options)
    self.episode_returns, self.episode_lengths = 0.0, 0
    return observation, info
