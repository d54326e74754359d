"""Tasks with few enough states for dynamic programming, which also scores a policy exactly."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

import fastdqn

Outcomes = Iterable[tuple[float, Any, float, bool]]
"""The chance, next state, reward and termination of each outcome; none if the action is illegal."""


@dataclasses.dataclass
class Table:
    """A Markov decision process. The four arrays of outcomes are `[states, actions, outcomes]`."""

    observations: list[Any]
    start: np.ndarray
    horizon: int
    chance: np.ndarray
    next_state: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(
        cls,
        start: Mapping[Any, float],
        actions: int,
        outcomes: Callable[[Any, int], Outcomes],
        horizon: int,
    ) -> "Table":
        """That of the states which can be reached from `start`. Each is its own observation."""
        states, numbers, rows = list(start), {state: n for n, state in enumerate(start)}, []
        for state in states:
            for action in range(actions):
                rows.append([])
                for chance, after, reward, ended in outcomes(state, action):
                    if not ended and after not in numbers:
                        numbers[after] = len(states)
                        states.append(after)
                    rows[-1].append((chance, numbers.get(after, 0), reward, ended))
        width = max(map(len, rows))
        padded = np.array([row + [(0, 0, 0, 0)] * (width - len(row)) for row in rows], float)
        chance, after, reward, ended = padded.reshape(len(states), actions, width, 4).transpose(
            3, 0, 1, 2
        )
        first = np.array([start.get(state, 0) for state in states])
        return cls(states, first / first.sum(), horizon, chance, after.astype(int), reward, ended)

    @property
    def legal(self) -> np.ndarray:
        return self.chance.any(2)

    def _first_q_values(self, allowed: np.ndarray) -> np.ndarray:
        q = np.zeros(allowed.shape)
        for _ in range(self.horizon):
            returns = self.reward + (1 - self.terminated) * q.max(1)[self.next_state]
            q = np.where(allowed, (self.chance * returns).sum(2), -np.inf)
        return q

    def _mean_return(self, allowed: np.ndarray) -> float:
        return float(self.start @ self._first_q_values(allowed).max(1))

    def _score_of(self, actions: Any) -> float:
        return self._mean_return(np.eye(self.chance.shape[1], dtype=bool)[actions])

    def optimum(self) -> float:
        """The highest expected return, of a policy that also knows the time."""
        return self._mean_return(self.legal)

    def stationary_optimum(self) -> float:
        """The expected return of always acting as is best in the first step."""
        return self._score_of(self._first_q_values(self.legal).argmax(1))

    def score(self, policy: fastdqn.Policy) -> float:
        """The expected return of `policy`."""
        masks = self.legal if policy.info.masked else [None] * len(self.start)
        pairs = zip(self.observations, masks, strict=True)
        return self._score_of([policy.act(*seen) for seen in pairs])


def toy_text(name: str) -> Table:
    """From the table that Gymnasium's class holds. With no time limit, it gets 1000 steps."""
    made = gymnasium.make(name)
    env: Any = made.unwrapped

    def outcomes(state: int, action: int) -> Outcomes:
        legal = not hasattr(env, "action_mask") or env.action_mask(state)[action]
        return env.P[state][action] if legal else []

    start = {state: chance for state, chance in enumerate(env.initial_state_distrib) if chance}
    return Table.of(start, env.action_space.n, outcomes, made.spec.max_episode_steps or 1000)


def blackjack() -> Table:
    """Blackjack-v1. A state is the player's sum, the dealer's card, a usable ace, and a natural."""
    cards = [(min(card, 10), 1 / 13) for card in range(1, 14)]

    def add(total: int, ace: int, card: int) -> tuple[int, int]:
        hard, ace = total - 10 * ace + card, ace or card == 1
        return (hard + 10, 1) if ace and hard <= 11 else (hard, 0)

    def dealer(hand: tuple[int, int]) -> np.ndarray:
        """The chance of each final sum, where 0 is bust."""
        if hand[0] >= 17:
            return np.eye(22)[hand[0] * (hand[0] <= 21)]
        if hand not in finals:
            finals[hand] = sum(chance * dealer(add(*hand, card)) for card, chance in cards)
        return finals[hand]

    def outcomes(state: tuple[int, ...], action: int) -> Outcomes:
        total, shown, ace, natural = state
        if action:
            hands = [(chance, *add(total, ace, card)) for card, chance in cards]
            return [(p, (new, shown, soft, 0), -(new > 21), new > 21) for p, new, soft in hands]
        won = dealer(add(0, 0, shown)) @ np.sign(total - np.arange(22))
        return [(1, None, 1 - {1: 4 / 13, 10: 1 / 13}.get(shown, 0) if natural else won, True)]

    finals: dict[tuple[int, int], Any] = {}
    start: dict[tuple[int, ...], int] = {}
    for total, ace in (add(*add(0, 0, one), other) for one, _ in cards for other, _ in cards):
        for state in ((total, shown, ace, total == 21) for shown, _ in cards):
            start[state] = start.get(state, 0) + 1
    table = Table.of(start, 2, outcomes, 21)
    return dataclasses.replace(table, observations=[state[:3] for state in table.observations])
