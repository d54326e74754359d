"""Deep exploration: a bonus for observations that have rarely been seen.

Visits are counted in a hash table (Tang et al. 2017). The bonus falls with the logarithm of the
count, which rewards spreading visits evenly (Hazan et al. 2019) whatever the number of
environments. It is centered on what is being visited now, so it pays neither to survive nor to
die. It is added when a transition is learned from, so the replay holds no stale bonus.
"""

from collections.abc import Iterator, Sequence

from fastdqn.algorithms import n_step, schedules
from fastdqn.algorithms.observations import Observations
from fastdqn.algorithms.stepping import Stepper
from fastdqn.algorithms.tracing import Tracer
from fastdqn.envs.packing import WORD_BITS
from fastdqn.envs.random import mix32
from fastdqn.kernels.buffers import View, declare, local
from fastdqn.kernels.dtypes import INT32
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.program import Count, Gather, Pass, Reduce, Stage
from fastdqn.kernels.tracing import vectors
from fastdqn.kernels.tracing.layout import Fields, changed
from fastdqn.kernels.tracing.symbol import Symbol, Value
from fastdqn.kernels.tracing.vectors import each
from fastdqn.policy import encoding

BUCKETS = 2**20

CELLS, SPAN, COARSEST, FINEST = 2**14, 4, 2.0, 16.0
"""Real values share about `CELLS` cells where each spans `SPAN` scaled units, but within these
limits on the cells to a unit."""

STANDING_FINE = 1.0
"""In natural logarithms of a count."""

ONE_STEP_PART = 0.25
"""Of the time that the bonus lasts."""

CENTERING_ITERATIONS = 50
"""The center is a moving average over about this many."""


def _cell(raw: Value, scaled: Value, reals: int) -> Value:
    """A float that names the value's cell. A whole number has one to itself."""
    to_a_unit = min(max(CELLS ** (1 / reals) / SPAN, COARSEST), FINEST)
    whole = torch.round(raw)
    return torch.where(abs(raw - whole) < 1e-3, whole + 0.25, torch.floor(scaled * to_a_unit) + 0.5)


def bucket_of(parts: Sequence[tuple[int, Sequence[Value]]]) -> Value:
    """A hash of the floats in some (length, list of `tracing.vectors`).

    A loop can only sum floats, so this takes two sums that are small enough to be exact.
    """
    bits = min(16, WORD_BITS - sum(length for length, _ in parts).bit_length())
    hashes, first = [], 1
    for length, values in parts:
        for position, value in zip(vectors.positions(length), values, strict=True):
            pattern: Value = Symbol("bitcast", (value,), INT32)
            hashes.append(mix32(mix32(pattern) + (first + position)))
        first += length
    low, high = (
        vectors.total([(one >> shift & 2 ** max(bits, 1) - 1).float() for one in hashes]).int()
        for shift in (0, 16)
    )
    return mix32(mix32(low) + high) & BUCKETS - 1


def with_action(_counters: Fields, _settings: Fields, bucket: Value, taken: Fields) -> Value:
    """The bucket that counts an action in an observation."""
    return mix32(mix32(bucket) + taken.action.int() + 1) & BUCKETS - 1


def destination(
    counters: Fields, settings: Fields, transition: Fields, bucket: Value, next_bucket: Value
) -> Value:
    """The bucket of where a transition leads. An ending is known by the action that led to it."""
    ending = with_action(counters, settings, bucket, transition)
    return torch.where(transition.discount > 0, next_bucket, ending)


def log_visits(_counters: Fields, _settings: Fields, visits: Value) -> Value:
    """The logarithm of a count plus one. An int32 that has wrapped counts as unsigned."""
    return torch.log(visits.float() + torch.where(visits < 0, 2.0**32, 1.0))


def recenter(counters: Fields, _settings: Fields, center: Value, total: Value) -> Value:
    """The mean `log_visits` of late, after an iteration in which they came to `total`."""
    share = 1 / counters.iteration.clamp(1, CENTERING_ITERATIONS).float()
    return center + share * (total / counters.num_envs.float() - center)


def faded(counters: Fields, settings: Fields) -> Value:
    """From 0 at first to 1 when the bonus has gone."""
    return (schedules.progress(counters) / settings.novelty_fraction).clamp(max=1)


def first_link(counters: Fields, settings: Fields, link: Value) -> Value:
    """A step's `link`, but with no return running through it early in the run.

    A stored n-step return follows an old policy, which may have turned back at the frontier.
    """
    early = faded(counters, settings) < ONE_STEP_PART
    return torch.where(early, link.clamp(max=n_step.EXPLORED), link)


def for_exploring(
    counters: Fields,
    settings: Fields,
    transition: Fields,
    bucket: Value,
    next_bucket: Value,
    next_visits: Value,
    center: Value,
) -> Fields:
    """`transition` as it is learned from. Once the bonus has faded, that is as it was stored.

    Standing still is fined, or the learner would camp on what is rare until its count caught up.
    Costs fade in, since avoiding them is often how a reward is missed. The horizon is short at
    first, which widens the gaps between actions. The bonus fades as a cube, so that the run
    passes through weights of many sizes.
    """
    done = faded(counters, settings)
    left, reward, discount = 1 - done, transition.reward, transition.discount
    novelty = center - log_visits(counters, settings, next_visits)
    novelty = torch.where(bucket == next_bucket, novelty.clamp(max=0) - STANDING_FINE, novelty)
    bonus = settings.novelty_bonus * left * left * left * novelty
    shortened = discount + left * (discount * discount * discount * discount - discount)
    wide = {name: each(rows) for name, rows in vars(transition).items() if name.endswith("obs")}
    reward = torch.where(reward < 0, reward * done * done, reward) + bonus
    return changed(transition, **wide, reward=reward, discount=shortened)


class Novelty:
    """The counts of visits, and the passes that keep and read them."""

    def __init__(self, trace: Tracer, observations: Observations, stepper: Stepper) -> None:
        self._trace, self._observations, self._stepper = trace, observations, stepper
        self._visits = declare("visits", BUCKETS, None, "state", INT32)
        self._center = declare("mean_log_visits", None, None, "state")
        self._visited = declare("visited", None, "num_envs", "phase", INT32)
        self._bucket, self._next = (local(n, None, INT32) for n in ("bucket", "next_bucket"))

    def _parts(self, settings: Fields, words: Sequence[Value]) -> Iterator[tuple[int, list[Value]]]:
        """What tells observations apart, from a frame or from a traced task's `encoded`."""
        task = self._stepper.task
        if frame := task.frame_format:
            reals = sum(r.values.stop - r.values.start for r in frame.runs if not r.packing)
            yield frame.picks, each(words[: frame.picks])
            for run in frame.runs:
                values = each(own := words[run.words])
                if not run.packing:
                    scales = each(settings.center[run.values]), each(settings.scale[run.values])
                    scaled = map(encoding.scaled, values, *scales)
                    values = [_cell(*pair, reals) for pair in zip(values, scaled, strict=True)]
                yield len(own), values
        elif self._stepper.grid:
            yield 1, [words[0]]
        else:
            count = task.observations
            rows = zip(*map(each, (words[:count], settings.center, settings.scale)), strict=True)
            yield count, [_cell(x / scale + center, x, count) for x, center, scale in rows]

    def _hashing(self, encoded: View, result: View) -> list[Pass]:
        def bucket(_counters: Fields, settings: Fields, words: Sequence[Value]) -> Value:
            return bucket_of(list(self._parts(settings, words)))

        seen = self._observations
        fetching, words = seen.fetch(encoded, "hashed_frame") if seen.frames else ([], encoded)
        return [*fetching, self._trace.apply(bucket, [words], [result])]

    def _reading(self, bucket: View) -> tuple[Gather, View]:
        visits = local("bucket_visits", None, INT32)
        return Gather(self._visits, None, bucket, visits), visits

    def counting(self, encoded: View, chosen: View) -> list[Pass]:
        """Count each environment's visit to the observation `encoded`, and its `chosen` action."""
        return [
            *self._hashing(encoded, self._visited),
            self._trace.apply(with_action, [self._visited, chosen], [self._bucket]),
            *(Count(self._visits, bucket) for bucket in (self._visited, self._bucket)),
        ]

    def after_counting(self) -> tuple[Stage, Stage]:
        """Move the center toward the counts of what has just been visited."""
        trace, (reading, visits) = self._trace, self._reading(self._visited)
        own, total = local("log_visits", None), declare("total_log_visits", None, None, "phase")
        each_env = (reading, trace.apply(log_visits, [visits], [own]), Reduce("sum", own, total))
        moving = trace.apply(recenter, [self._center, total], [self._center])
        return Stage("read_visits", "num_envs", each_env), Stage("recenter", None, (moving,))

    def exploring(self, transition: View) -> tuple[list[Pass], View]:
        """After `arriving`: the passes that apply `for_exploring`, and the view of the result."""
        result, (reading, visits) = local("explored", transition.layout), self._reading(self._next)
        given = [transition, self._bucket, self._next, visits, self._center]
        return [
            *self._hashing(transition.field("obs"), self._bucket),
            self._trace.apply(destination, given[:3], [self._next]),
            reading,
            self._trace.apply(for_exploring, given, [result]),
        ], result

    def arriving(self, encoded: View) -> list[Pass]:
        """Say which observation the next transition for `exploring` leads to."""
        return self._hashing(encoded, self._next)

    def going_back(self) -> Pass:
        """Say that it leads to where the last one began."""
        return self._trace.copy(self._bucket, self._next)
