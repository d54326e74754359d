"""Finds how a vector environment begins new episodes: by its word where that can be trusted."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from fastdqn.envs.python import generators
from fastdqn.envs.vector import stack
from fastdqn.envs.vector.port import Port, final_observations
from fastdqn.errors import ConfigError
from fastdqn.policy.actions import legal_or_redrawn

NEXT_STEP, SAME_STEP, DISABLED = (
    AutoresetMode.NEXT_STEP,
    AutoresetMode.SAME_STEP,
    AutoresetMode.DISABLED,
)

PROBE_STEPS = 300

ADVICE = (
    'Set metadata["autoreset_mode"] to what it does: NextStep (the step after an end only resets, '
    'with reward 0), SameStep (the last observation is in info["final_obs"]) or Disabled (reset '
    'takes options={"reset_mask": ...})'
)


def declared(name: str, env: Any) -> AutoresetMode | None:
    """The mode that the outermost layer with a word of its own on it names."""
    for layer in reversed(stack.layers(env)):
        if stack.is_stock(layer) and hasattr(layer, "env"):
            continue
        # Gymnasium's classes may share their metadata, so their attribute comes first.
        own = vars(layer).get("autoreset_mode") if stack.is_stock(layer) else None
        inner = getattr(getattr(layer, "env", None), "metadata", None)
        mode = own or (None if layer.metadata is inner else layer.metadata.get("autoreset_mode"))
        if mode := mode or vars(layer).get("autoreset_mode"):
            spelt = str(getattr(mode, "value", mode)).replace("_", "").lower()
            for known in AutoresetMode:
                if known.value.lower() == spelt:
                    return known
            raise ConfigError(f"{name} has the unknown autoreset mode {mode!r}. {ADVICE}")
    return None


class _FirstEnd(NamedTuple):
    """What random actions showed of the environments whose episodes ended first."""

    steps: int
    observation: np.ndarray
    final: np.ndarray | None  # from the info
    following: np.ndarray | None  # after one more step; None if that failed
    rewarded: bool  # by that step
    ended_again: bool


def _first_end(port: Port, actions: int, shift: int) -> _FirstEnd | None:
    """Play the same random actions each time, but add `shift` to those after the end."""
    rng = np.random.default_rng(0)

    def step(masks: np.ndarray | None, shift: int = 0) -> tuple[Any, ...]:
        numbers = (rng.integers(actions, size=port.size) + shift) % actions
        port.send(numbers if masks is None else legal_or_redrawn(numbers, masks, rng))
        raw, reward, terminated, truncated, info = port.receive()
        ended = terminated | truncated
        return *port.observe(raw, info, port.size, ended), reward, ended, info

    generators.seed_all(generators.GLOBAL_RNGS, 0)
    masks = port.reset(0)[1]
    for steps in range(1, PROBE_STEPS + 1):
        flat, masks, _, ended, info = step(masks)
        if len(lanes := np.flatnonzero(ended)):
            final = None if final_observations(info) is None else port.final(info, lanes)[0]
            try:
                after, _, reward, again, _ = step(masks, shift)
            except Exception:  # it wants a reset first
                return _FirstEnd(steps, flat[lanes], final, None, False, True)
            outcome = after[lanes], bool(reward[lanes].any()), bool(again[lanes].any())
            return _FirstEnd(steps, flat[lanes], final, *outcome)
    return None


def probed(name: str, port: Port, actions: int, mode: AutoresetMode | None) -> AutoresetMode | None:
    """The mode that the end of an episode shows, given the declared one; None if none ended."""
    if not (end := _first_end(port, actions, 0)):
        return None
    if end.final is not None and not np.array_equal(end.final, end.observation):
        return SAME_STEP
    # A wrapper may change any reward, also that of a step that only resets.
    steps_on = end.ended_again or (end.rewarded and len(stack.layers(port.env)) == 1)
    if not steps_on and (again := _first_end(port, actions, 0)) and _same(again, end):
        other = _first_end(port, actions, 1)
        steps_on = bool(other and not _same(other, end))  # the action was used
    if end.final is not None and (steps_on or mode is not NEXT_STEP):
        return SAME_STEP
    if mode is DISABLED or (end.ended_again and (end.steps > 1 or end.following is None)):
        if _restarts_all(port, actions, mode is DISABLED):
            raise ConfigError(f"{name} does not autoreset, and ignores reset_mask. {ADVICE}")
        return DISABLED
    if steps_on == (mode is SAME_STEP):
        return mode or NEXT_STEP
    if mode is SAME_STEP:
        raise ConfigError(f'{name} declares SameStep, but gives no info["final_obs"]. {ADVICE}')
    raise ConfigError(
        f'{name} takes a real step after an episode\'s end, with no info["final_obs"]. {ADVICE}'
    )


def _restarts_all(port: Port, actions: int, declares: bool) -> bool:
    """Whether a reset of the first environment restarts the others too.

    Where that cannot be told, it is taken to, unless the environment `declares` otherwise.
    """
    if port.size == 1 or stack.resets_some(port.env):
        return False
    masks = port.reset(0)[1]
    port.send(np.full(port.size, actions - 1) if masks is None else masks.argmax(1))
    raw, *_, info = port.receive()
    before = port.observe(raw, info, port.size)[0][1:]
    raw, _ = port.env.reset(options={"reset_mask": np.arange(port.size) == 0})
    after = port.flatten(raw, port.size)[1:]
    if np.array_equal(after, before):
        return False
    # Noise changes them too. But it leaves alone what a step changes and all starts have alike.
    starts = np.concatenate([port.reset(seed)[0] for seed in range(4)])
    telling = (starts == starts[0]).all(0) & (before != starts[0])
    return bool((after == starts[0])[telling].all()) if telling.any() else not declares


def _same(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return all(np.array_equal(a, b) for a, b in zip(one, other, strict=True))
