"""What a transition holds, and how the last n steps are folded into one before it is stored.

So a sample is one read, and a return can never run past an episode's end or the replay's write
position. The price is that a transition can be sampled n - 1 steps late.
"""

from fastdqn.algorithms.action_values import NO_ACTION
from fastdqn.algorithms.tracing import Tracer
from fastdqn.envs.task import StepResult
from fastdqn.kernels.buffers import View, local, scalars
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.program import Pass, Repeat
from fastdqn.kernels.tracing.layout import Fields, changed, select
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tracing.vectors import each

NEW_EPISODE, EXPLORED, GREEDY = 0.0, 1.0, 2.0
"""A step's `link` to the one before. An n-step return runs on only through GREEDY steps."""


def transition_fields(encoded: int, sarsa: bool) -> dict[str, int | None]:
    """What the replay keeps, as float32: each field's length, or None for a single number.

    The discount is 0 after termination, and gamma^n otherwise.
    """
    singles = ("action", "reward", "discount", *(["next_action"] * sarsa))
    return {"obs": encoded, "next_obs": encoded, **dict.fromkeys(singles)}


def one_step(
    settings: Fields,
    before: Fields,
    chosen: Fields,
    reward: Value,
    after: Fields,
    result: StepResult,
) -> Fields:
    """The transition between two states of an episode, which have the fields of `Stepper`."""
    action = chosen.action
    followed = torch.where(chosen.explored * settings.cut_returns > 0, EXPLORED, GREEDY)
    return Fields(
        obs=before.encoded,
        next_obs=after.encoded,
        action=action if result.idle is None else torch.where(result.idle, NO_ACTION, action),
        reward=reward * settings.reward_scale,
        discount=torch.where(result.terminated, 0.0, settings.gamma),
        next_action=NO_ACTION,
        link=torch.where(before.elapsed_steps > 0, followed, NEW_EPISODE),
        elapsed_steps=before.elapsed_steps,
        steps=1.0,
    )


def extend(
    counters: Fields, _settings: Fields, position: Value, folded: Fields, step: Fields
) -> Fields:
    """`folded` with the step at `position` added, if that still belongs to its return."""
    is_open = (position == 1) | (folded.link > 0)
    joins = is_open & (step.link == GREEDY) & (position < counters.n_step)
    extended = changed(
        folded,
        obs=each(folded.obs),
        next_obs=select(joins, step.next_obs, folded.next_obs),
        reward=torch.where(joins, folded.reward + folded.discount * step.reward, folded.reward),
        discount=torch.where(joins, folded.discount * step.discount, folded.discount),
        link=joins,
    )
    if hasattr(folded, "steps"):
        extended.steps = folded.steps + joins
    if hasattr(folded, "next_action"):
        follows = is_open & ~joins & (step.link != NEW_EPISODE)
        extended.next_action = torch.where(follows, step.action, folded.next_action)
    return extended


def newest_slot(counters: Fields, _settings: Fields) -> Value:
    """Where in the window this iteration's step goes."""
    return counters.iteration % counters.window


def next_slot(counters: Fields, _settings: Fields, slot: Value) -> Value:
    """The slot after `slot`. The one after the newest is the oldest."""
    return torch.where(slot + 1 < counters.window, slot + 1, 0)


def folding(trace: Tracer, window: View, slot: View) -> tuple[list[Pass], View]:
    """The passes that fold `window`, whose newest step is at `slot`, and the view of the result."""
    folded, position = local("folded", window.layout), scalars("position")
    move_on = trace.apply(next_slot, [slot], [slot])
    add_step = trace.apply(extend, [position, folded, window.at(slot)], [folded])
    later_steps = Repeat("window", position, (move_on, add_step), start=1)
    return [move_on, trace.copy(window.at(slot), folded), later_steps], folded
