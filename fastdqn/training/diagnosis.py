"""Whether a finished run has visibly not worked, and what to try then."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastdqn.config.settings import ResolvedConfig
from fastdqn.evaluation.episodes import Episodes

FINDINGS = {
    "no_reward": "never saw a reward",
    "no_better_than_random": "did no better than random actions",
    "still_improving": "ended while still improving",
}

FIRST_EPISODES, GROWTH, MOST_EPISODES = 8, 4, 2**13
"""Random actions play that many, and then ever more while the comparison is open."""

CLEAR, LIKELY = 4.0, 2.0
"""Differences in standard errors: one that ends the comparison early, and one that counts."""

FEWEST_TO_TIE = 30
"""With fewer episodes than this, a lead that is not `LIKELY` says nothing either way."""

LAST_PART, LEAST_GAIN, FEWEST_EVALUATIONS = 0.2, 0.05, 4
"""A run is still improving if that part of it brought this share of its whole gain."""

Play = Callable[[int], Episodes]


class Diagnosis(NamedTuple):
    """Its fields are keys of summary.json. All are None if there is nothing to say."""

    diagnosis: str | None = None  # a key of `FINDINGS`
    advice: str | None = None
    random_return: float | None = None


def lead(ours: np.ndarray, theirs: np.ndarray) -> float:
    """By how many standard errors (Welch's) the first mean exceeds the second."""
    error = math.sqrt(sum(returns.var(ddof=1) / len(returns) for returns in (ours, theirs)))
    rounding = 1e-6 * max(abs(ours.mean()), abs(theirs.mean()), 1e-30)
    return float((ours.mean() - theirs.mean()) / max(error, rounding))


def against_random(
    played: Episodes, more: Play, random: Play, steps: float, length: float
) -> tuple[bool, float | None]:
    """Whether the policy that `played` is no better than random actions, and their mean return.

    It plays about `steps` steps at most, and takes an episode to be `length` long until it knows.
    """
    ours, theirs, wanted = played.returns, np.zeros(0), FIRST_EPISODES
    while len(theirs) < MOST_EPISODES and len(ours) > 1:
        catching_up = played.lengths.mean() * (wanted > len(ours))
        count = min(wanted - len(theirs), int(steps / (length + catching_up)))
        if count < max(len(theirs) // 2, FIRST_EPISODES // 2):
            break
        new = random(count)
        theirs, length = np.append(theirs, new.returns), new.lengths.mean()
        steps, wanted = steps - new.lengths.sum(), GROWTH * len(theirs)
        if len(theirs) > len(ours):
            new = more(len(theirs) - len(ours))
            ours, steps = np.append(ours, new.returns), steps - new.lengths.sum()
        if lead(ours, theirs) > CLEAR:
            break
    if not len(theirs):
        return False, None
    ahead, enough = lead(ours, theirs), len(theirs) >= FEWEST_TO_TIE
    all_alike = not np.ptp(np.append(ours, theirs))
    return bool(ahead < (LIKELY if enough or all_alike else -LIKELY)), float(theirs.mean())


def is_improving(evaluations: Sequence[Mapping[str, float]], spread: float, episodes: int) -> bool:
    """Whether the last evaluation is the best, and well above all before the run's `LAST_PART`.

    `spread` is the deviation of one episode's return; an evaluation has `episodes` unless it says.
    """
    if len(evaluations) < FEWEST_EVALUATIONS:
        return False
    *others, last = evaluations
    scores, end = [each["eval_return"] for each in others], (1 - LAST_PART) * last["env_steps"]
    earlier = [each for each in others if each["env_steps"] <= end]
    if not earlier or last["eval_return"] <= max(scores):
        return False
    best = max(earlier, key=lambda each: each["eval_return"])
    error = spread * math.sqrt(sum(1 / each.get("episodes", episodes) for each in (best, last)))
    gain, whole = (last["eval_return"] - score for score in (best["eval_return"], min(scores)))
    return gain > max(LIKELY * error, LEAST_GAIN * whole)


def diagnosed(
    finding: str | None, config: ResolvedConfig, steps: int, random_return: float | None
) -> Diagnosis:
    """A key of `FINDINGS` or None, with what to try after a run of that many `steps`."""
    longer = f"--total-steps {round(3 * steps, 1 - len(str(steps)))}"
    seeking = longer if config.deep_exploration else "--deep-exploration"
    advice = {
        "no_reward": f"try {seeking} or --shaping, and check that a reward can be reached",
        "no_better_than_random": (
            f"try {longer}{'' if config.deep_exploration else ', --deep-exploration'} or another "
            "--learning-rate, and check that the observation shows what the reward depends on"
        ),
        "still_improving": f"try {longer}",
    }
    return Diagnosis(finding, advice.get(finding or ""), random_return)
