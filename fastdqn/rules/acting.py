"""One step of one environment: its episode's books, and the transition that it leaves."""

import dataclasses
import math
from collections.abc import Sequence

import torch

from .. import encoding
from ..envs.shaping import Shaping
from ..envs.task import Task
from ..kernels.tracing.symbol import Value
from . import choosing, compensated
from .choosing import best
from .layout import Fields, Layout, changed
from .random import Random, Stream

NEW_EPISODE, EXPLORED, GREEDY = 0.0, 1.0, 2.0
"""A step's `link` to the one before. An n-step return runs on only through GREEDY steps."""

EVENTS = Layout("ended", "succeeded")
NO_ACTION = -1.0

_ERRORS = {"score_error": None, "shaped_score_error": None}
"""The second halves of the `compensated` sums of rewards."""


def _select(condition: Value, chosen: Sequence[Value], other: Sequence[Value]) -> list[Value]:
    return [torch.where(condition, a, b) for a, b in zip(chosen, other, strict=True)]


def _faulty(values: Sequence[Value]) -> Value:
    return ~(sum(value * 0.0 for value in values) == 0)  # NaN if any is infinite or NaN


def _added(fields: Fields, name: str, term: Value) -> dict[str, Value]:
    """The two fields of the compensated sum `name`, with `term` added."""
    names = name, f"{name}_error"
    sums = compensated.add(*(getattr(fields, each) for each in names), term)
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
            age=None,
            score=None,
            shaped_score=None,
            **_ERRORS,
        )

    @property
    def totals(self) -> Layout:
        """Sums over an environment's finished episodes, and the count of non-finite steps."""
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
        results = dict.fromkeys(("score", "score_error", "age", "success", "faults"))
        return Layout(features=self.features, playing=None, **results, state=self.task.state_size)

    def _record_fields(self) -> dict[str, int | None]:
        singles = ("action", "reward", "discount", *(["next_action"] * self.sarsa))
        return {"features": self.features, "next_features": self.features, **dict.fromkeys(singles)}

    def _encode(self, settings: Fields, observation: Sequence[Value]) -> list[Value]:
        values = list(map(encoding.scaled, observation, settings.center, settings.scale))
        return [encoding.cell(values, self.grid)] if self.grid else values

    def _begin(
        self, clock: Fields, settings: Fields, index: Value, inbox: Fields, step: Value
    ) -> Fields:
        state = self.task.reset(Random(clock.seed, Stream.RESET, step, index), inbox)
        return Fields(
            features=self._encode(settings, self.task.observe(state)),
            state=state,
            peaks=self.task.measure(state),
            age=0.0,
            score=0.0,
            shaped_score=0.0,
            **dict.fromkeys(_ERRORS, 0.0),
        )

    def start(self, clock: Fields, settings: Fields, index: Value, inbox: Fields) -> Fields:
        """The first episode, or the first after a simulator on the host was restarted."""
        return self._begin(clock, settings, index, inbox, clock.iteration)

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
        q = choosing.shuffle_ties(clock, index, q) if self.grid else q
        return choosing.epsilon_greedy(clock, settings, index, q, actor, last)

    def advance(
        self,
        clock: Fields,
        settings: Fields,
        index: Value,
        choice: Fields,
        inbox: Fields,
        actor: Fields,
        totals: Fields,
    ) -> tuple[Fields, Fields, Fields, Fields]:
        """Take the chosen action, and start a new episode if this one ends."""
        task, rng = self.task, Random(clock.seed, Stream.NOISE, clock.iteration, index)
        outcome = task.step(actor, choice.action, rng, inbox)
        observation, shaped = task.observe(outcome.state), outcome.reward
        if self.shaping:
            before = task.observe(actor.state)
            shaped = self.shaping.reward(before, choice.action, observation, outcome, actor.age)
        followed = torch.where(choice.explored * settings.cut_returns > 0, EXPLORED, GREEDY)
        step = Fields(
            features=actor.features,
            next_features=self._encode(settings, observation),
            action=choice.action,
            reward=shaped * settings.reward_scale,
            discount=torch.where(outcome.terminated, 0.0, settings.gamma),
            next_action=NO_ACTION,
            link=torch.where(actor.age > 0, followed, NEW_EPISODE),
        )
        going = Fields(
            features=step.next_features,
            state=outcome.state,
            peaks=_peaks(actor.peaks, task.measure(outcome.state)),
            age=actor.age + 1,
            **_added(actor, "score", outcome.reward),
            **_added(actor, "shaped_score", shaped),
        )
        ended = outcome.terminated | outcome.truncated
        events = Fields(ended=ended, succeeded=ended & outcome.success)
        faulty = _faulty([*outcome.state, *observation, step.reward])
        fresh = self._begin(clock, settings, index, inbox, clock.iteration + 1)
        rows = _select(ended, self.actor.pack(fresh), self.actor.pack(going))
        return self.actor.unpack(rows), _count(totals, going, events, faulty), step, events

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
        outcome = self.task.step(player, action, rng, Fields())
        ended = outcome.terminated | outcome.truncated
        after = Fields(
            features=self._encode(settings, self.task.observe(outcome.state)),
            playing=(~ended).float(),
            **_added(player, "score", outcome.reward),
            age=player.age + 1,
            success=(ended & outcome.success).float(),
            faults=player.faults + _faulty([*outcome.state, outcome.reward]),
            state=outcome.state,
        )
        layout = self.player
        return layout.unpack(_select(player.playing > 0, layout.pack(after), layout.pack(player)))


def _count(totals: Fields, episode: Fields, events: Fields, faulty: Value) -> Fields:
    def add(total: Value, value: Value) -> Value:
        return torch.where(events.ended, total + value, total)

    earlier = [torch.where(totals.episodes > 0, peak, -math.inf) for peak in totals.peaks]
    return Fields(
        episodes=add(totals.episodes, 1.0),
        **_added(totals, "score", torch.where(events.ended, episode.score, 0.0)),
        **_added(totals, "shaped_score", torch.where(events.ended, episode.shaped_score, 0.0)),
        length=add(totals.length, episode.age),
        successes=totals.successes + events.succeeded,
        faults=totals.faults + faulty,
        peaks=_select(events.ended, _peaks(earlier, episode.peaks), totals.peaks),
    )
