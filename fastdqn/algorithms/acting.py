"""One step of one environment: its episode's books, and the transition that it leaves."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from fastdqn.algorithms import exploration
from fastdqn.algorithms.exploration import best
from fastdqn.envs import compensated
from fastdqn.envs.faults import NON_FINITE
from fastdqn.envs.random import Random, Stream
from fastdqn.envs.shaping import Shaping
from fastdqn.envs.task import Task
from fastdqn.kernels.tracing import checks
from fastdqn.kernels.tracing.layout import Fields, Layout, changed
from fastdqn.kernels.tracing.symbol import Value, within
from fastdqn.policy import encoding

NEW_EPISODE, EXPLORED, GREEDY = 0.0, 1.0, 2.0
"""A step's `link` to the one before. An n-step return runs on only through GREEDY steps."""

EVENTS = Layout("ended", "succeeded")
NO_ACTION = -1.0

_ERRORS = {"score_error": None, "shaped_score_error": None}
"""The second halves of the `compensated` sums of rewards."""


def _select(condition: Value, chosen: Sequence[Value], other: Sequence[Value]) -> list[Value]:
    return [torch.where(condition, a, b) for a, b in zip(chosen, other, strict=True)]


def _non_finite(values: Sequence[Value]) -> Value:
    finite: Value = sum(value * 0.0 for value in values) == 0  # NaN if any is infinite or NaN
    return torch.where(finite, 0.0, float(NON_FINITE))


def _earlier(fault: Value, later: Value) -> Value:
    return torch.where(fault == 0, later, fault)


def _added(fields: Fields, name: str, term: Value) -> dict[str, Value]:
    """The two fields of the compensated sum `name`, with `term` added."""
    names = name, f"{name}_error"
    sums = compensated.add(getattr(fields, names[0]), getattr(fields, names[1]), term)
    return dict(zip(names, sums, strict=True))


def _peaks(peaks: Sequence[Value], values: Sequence[Value]) -> list[Value]:
    return [torch.maximum(a, b) for a, b in zip(peaks, values, strict=True)]


@dataclasses.dataclass(frozen=True)
class Acting:
    """The rules for a task. `grid` is a Q-table's, or empty for a network."""

    task: Task
    grid: tuple[int, ...] = ()
    sarsa: bool = False
    shaping: Shaping | None = None

    @property
    def features(self) -> int:
        """How many values the model takes."""
        return 1 if self.grid else self.task.observations

    @property
    def actor(self) -> Layout:
        """An environment and its episode so far."""
        return Layout(
            features=self.features,
            state=self.task.state_size,
            peaks=len(self.task.statistics),
            elapsed_steps=None,
            score=None,
            shaped_score=None,
            **_ERRORS,
        )

    @property
    def totals(self) -> Layout:
        """Sums over an environment's finished episodes, and the number of its first fault."""
        names = ("episodes", "score", "shaped_score", "length", "successes", "faults")
        return Layout(*names, peaks=len(self.task.statistics), **_ERRORS)

    @property
    def record(self) -> Layout:
        """What the replay keeps. The discount is 0 after termination, and gamma^n otherwise."""
        return Layout(**self._record_fields())

    @property
    def step(self) -> Layout:
        """A record while it is still being extended."""
        return Layout(**self._record_fields(), link=None)

    @property
    def player(self) -> Layout:
        """An environment that plays one episode for evaluation."""
        results = dict.fromkeys(("score", "score_error", "elapsed_steps", "success", "faults"))
        return Layout(features=self.features, playing=None, **results, state=self.task.state_size)

    def _record_fields(self) -> dict[str, int | None]:
        singles = ("action", "reward", "discount", *(["next_action"] * self.sarsa))
        return {"features": self.features, "next_features": self.features, **dict.fromkeys(singles)}

    def _encode(self, settings: Fields, observation: Sequence[Value]) -> list[Value]:
        values = list(map(encoding.scaled, observation, settings.center, settings.scale))
        return [encoding.cell(values, self.grid)] if self.grid else values

    def _begin(
        self, clock: Fields, settings: Fields, index: Value, host_step: Fields, step: Value
    ) -> Fields:
        """A new episode. If a check fails, its age is minus the number of that fault."""
        with checks.recording() as made:
            state = self.task.reset(Random(clock.seed, Stream.RESET, step, index), host_step)
            observation, peaks = self.task.observe(state), self.task.measure(state)
        return Fields(
            features=self._encode(settings, observation),
            state=state,
            peaks=peaks,
            elapsed_steps=0.0 - self.task.faults.first(made),
            score=0.0,
            shaped_score=0.0,
            **dict.fromkeys(_ERRORS, 0.0),
        )

    def _fault(self, episode: Fields, made: list[checks.Check], otherwise: Value) -> Value:
        """The fault with which `episode` began, or else the first in this step."""
        if not self.task.faults:
            return otherwise
        return torch.where(
            episode.elapsed_steps < 0,
            -episode.elapsed_steps,
            self.task.faults.first(made, otherwise),
        )

    def describe(self, fault: float, when: str) -> str:
        """The message for a number from a `faults` row."""
        if fault == NON_FINITE:
            return f"{self.task.name} reached a non-finite state or reward {when}"
        if fault < 0 and self.shaping:
            return f"shaping {self.shaping.name}, {when}: {self.shaping.faults.message(fault)}"
        return f"{self.task.name}, {when}: {self.task.faults.message(fault)}"

    def start(self, clock: Fields, settings: Fields, index: Value, host_step: Fields) -> Fields:
        """The first episode, or the first after a simulator on the host was restarted."""
        return self._begin(clock, settings, index, host_step, clock.iteration)

    def choose(
        self,
        clock: Fields,
        settings: Fields,
        index: Value,
        q: Sequence[Value],
        actor: Fields,
        last: Fields,
    ) -> Fields:
        """The next action. A table starts with all values equal, so its ties go at random."""
        q = exploration.shuffle_ties(clock, index, q) if self.grid else q
        return exploration.epsilon_greedy(clock, settings, index, q, actor, last)

    def advance(
        self,
        clock: Fields,
        settings: Fields,
        index: Value,
        choice: Fields,
        host_step: Fields,
        actor: Fields,
        totals: Fields,
    ) -> tuple[Fields, Fields, Fields, Fields]:
        """Take the chosen action, and start a new episode if this one ends."""
        task, rng = self.task, Random(clock.seed, Stream.NOISE, clock.iteration, index)
        with checks.recording() as made:
            outcome = task.step(actor, choice.action, rng, host_step)
            observation, peaks = task.observe(outcome.state), task.measure(outcome.state)
        shaped, shaping_checks = outcome.reward, list[checks.Check]()
        if self.shaping:
            before, action = task.observe(actor.state), within(choice.action, 0, task.actions - 1)
            with checks.recording() as shaping_checks:
                shaped = self.shaping.reward(
                    before, action, observation, outcome, actor.elapsed_steps
                )
        followed = torch.where(choice.explored * settings.cut_returns > 0, EXPLORED, GREEDY)
        step = Fields(
            features=actor.features,
            next_features=self._encode(settings, observation),
            action=choice.action,
            reward=shaped * settings.reward_scale,
            discount=torch.where(outcome.terminated, 0.0, settings.gamma),
            next_action=NO_ACTION,
            link=torch.where(actor.elapsed_steps > 0, followed, NEW_EPISODE),
        )
        going = Fields(
            features=step.next_features,
            state=outcome.state,
            peaks=_peaks(actor.peaks, peaks),
            elapsed_steps=actor.elapsed_steps + 1,
            **_added(actor, "score", outcome.reward),
            **_added(actor, "shaped_score", shaped),
        )
        ended = outcome.terminated | outcome.truncated
        events = Fields(ended=ended, succeeded=ended & outcome.success)
        fault = _non_finite([*outcome.state, *observation, step.reward])
        if self.shaping:
            fault = self.shaping.faults.first(shaping_checks, fault)
        fault = self._fault(actor, made, fault)
        fresh = self._begin(clock, settings, index, host_step, clock.iteration + 1)
        rows = _select(ended, self.actor.pack(fresh), self.actor.pack(going))
        return self.actor.unpack(rows), _count(totals, going, events, fault), step, events

    def extend(
        self, clock: Fields, _settings: Fields, position: Value, window: Fields, step: Fields
    ) -> Fields:
        """Add the step at `position` to an n-step return, if it still belongs to it."""
        is_open = (position == 1) | (window.link > 0)
        joins = is_open & (step.link == GREEDY) & (position < clock.n_step)
        extended = changed(
            window,
            next_features=_select(joins, step.next_features, window.next_features),
            reward=torch.where(joins, window.reward + window.discount * step.reward, window.reward),
            discount=torch.where(joins, window.discount * step.discount, window.discount),
            link=joins,
        )
        if self.sarsa:
            follows = is_open & ~joins & (step.link != NEW_EPISODE)
            extended.next_action = torch.where(follows, step.action, window.next_action)
        return extended

    def start_playing(self, clock: Fields, settings: Fields, index: Value) -> Fields:
        """The start of an evaluation episode."""
        actor = self.start(clock, settings, index, Fields())
        return changed(actor, playing=1.0, success=0.0, faults=0.0)

    def play(
        self,
        clock: Fields,
        settings: Fields,
        index: Value,
        steps: Value,
        q: Sequence[Value],
        player: Fields,
    ) -> Fields:
        """One step of an evaluation episode: greedy, but random at the rate `epsilon_end`."""
        rng = Random(clock.seed, Stream.EXPLORE, steps, index)
        random = rng.uniform() < settings.epsilon_end
        action = torch.where(random, torch.floor(rng.uniform() * len(q)), best(q)[1])
        rng = Random(clock.seed, Stream.NOISE, steps, index)
        with checks.recording() as made:
            outcome = self.task.step(player, action, rng, Fields())
            observation = self.task.observe(outcome.state)
        fault = self._fault(player, made, _non_finite([*outcome.state, outcome.reward]))
        ended = outcome.terminated | outcome.truncated
        after = Fields(
            features=self._encode(settings, observation),
            playing=(~ended).float(),
            **_added(player, "score", outcome.reward),
            elapsed_steps=player.elapsed_steps + 1,
            success=(ended & outcome.success).float(),
            faults=_earlier(player.faults, fault),
            state=outcome.state,
        )
        layout = self.player
        return layout.unpack(_select(player.playing > 0, layout.pack(after), layout.pack(player)))


def _count(totals: Fields, episode: Fields, events: Fields, fault: Value) -> Fields:
    def add(total: Value, value: Value) -> Value:
        return torch.where(events.ended, total + value, total)

    earlier = [torch.where(totals.episodes > 0, peak, -math.inf) for peak in totals.peaks]
    return Fields(
        episodes=add(totals.episodes, 1.0),
        **_added(totals, "score", torch.where(events.ended, episode.score, 0.0)),
        **_added(totals, "shaped_score", torch.where(events.ended, episode.shaped_score, 0.0)),
        length=add(totals.length, episode.elapsed_steps),
        successes=totals.successes + events.succeeded,
        faults=_earlier(totals.faults, fault),
        peaks=_select(events.ended, _peaks(earlier, episode.peaks), totals.peaks),
    )
