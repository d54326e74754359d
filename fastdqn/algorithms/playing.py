"""The program that plays one episode in each environment, for evaluation."""

import functools
from collections.abc import Sequence

from fastdqn.algorithms import exploration
from fastdqn.algorithms.action_values import Actions
from fastdqn.algorithms.history import Windows
from fastdqn.algorithms.observations import Observations
from fastdqn.algorithms.stepping import Stepper, first_fault, non_finite
from fastdqn.algorithms.tracing import Tracer
from fastdqn.envs.random import Random, Stream, uniform_at
from fastdqn.kernels.buffers import LANE, declare, local, scalars
from fastdqn.kernels.lazy_torch import Tensor, torch
from fastdqn.kernels.network import Network
from fastdqn.kernels.program import Forward, Program, Stage, While
from fastdqn.kernels.tracing.layout import Fields, Layout, changed, select
from fastdqn.kernels.tracing.symbol import Value


def random_action(
    seed: Value, step: Value, lane: Value, actions: int, legal: Tensor | None = None
) -> tuple[Value, Value]:
    """On tensors, what `EvalProgram.play` draws: whether to act at random, and the action if so.

    `legal` is `[actions, lanes]`.
    """
    rng = Random(seed, Stream.EXPLORE, step, lane)
    chance, action = (
        rng.uniform(),
        exploration.random_action(rng, Actions(actions), seed, step, lane),
    )
    if legal is None:
        return chance, action
    numbers = torch.arange(actions, dtype=torch.int32)[:, None]
    keys = uniform_at(Random(seed, Stream.LEGAL, step, lane), numbers)
    return chance, torch.where(legal, keys, -1.0).argmax(0)


class EvalProgram:
    """`network` has one output for each action. The results are left in `env_state`."""

    def __init__(self, network: Network, stepper: Stepper) -> None:
        self._stepper = stepper
        self.layout = Layout(**stepper.fields, playing=None, success=None, faults=None)
        trace = Tracer(stepper.task.observations, network.size)
        env_state = declare("env_state", self.layout, "num_envs", "state")
        weights = declare("parameters", None, "parameters", "state")
        q, step = local("q", network.outputs), scalars("step")
        windows = Windows(trace, Observations(trace, network, stepper), stepper)
        obs = windows.of_episode(env_state, "obs")
        each_step = (
            *obs.passes,
            Forward(weights, obs.inputs, q),
            trace.apply(self.play, [LANE, step, q, obs.mask, env_state], [env_state]),
        )
        start = trace.apply(self.start, [LANE], [env_state])
        to_the_end = While(env_state.field("playing"), step, each_step)
        self.program = Program(network, start=(Stage("play", "num_envs", (start, to_the_end)),))

    def start(self, counters: Fields, settings: Fields, lane: Value) -> Fields:
        """The `env_state` of a new episode."""
        new = self._stepper.begin(counters, settings, lane, counters.iteration, Fields())
        return changed(new, playing=1.0, success=0.0, faults=0.0)

    def play(
        self,
        counters: Fields,
        settings: Fields,
        lane: Value,
        step: Value,
        q: Sequence[Value],
        mask: Sequence[Value],
        before: Fields,
    ) -> Fields:
        """The `env_state` after a step that is greedy, but random at the rate `epsilon_end`."""
        actions, rng = Actions(len(q), mask), Random(counters.seed, Stream.EXPLORE, step, lane)
        at_random = rng.uniform() < settings.epsilon_end
        random = exploration.random_action(rng, actions, counters.seed, step, lane)
        action = torch.where(at_random, random, actions.argmax(q))
        rng = Random(counters.seed, Stream.NOISE, step, lane)
        after, result, failed_check = self._stepper.advance(
            settings, before, action, rng, Fields(), with_statistics=False
        )
        fault = non_finite([*after.state, result.reward])
        fault = fault if failed_check is None else first_fault(failed_check, fault)
        after.faults = first_fault(before.faults, fault)
        after.playing = (~result.ended).float()
        after.success = (result.ended & result.success).float()
        layout = self.layout
        return layout.unpack(select(before.playing > 0, layout.pack(after), layout.pack(before)))


class GreedyProgram:
    """Fills `actions` for a simulator on the host that takes one step before each phase `step`.

    It spends nothing on a tile whose episodes have all ended.
    """

    def __init__(self, network: Network, stepper: Stepper) -> None:
        self._stepper, trace = stepper, Tracer(stepper.task.observations, network.size)
        episode = declare("env_state", Layout(**stepper.fields, playing=None), "num_envs", "state")
        host_step = declare("host_step", stepper.task.host_step, "num_envs", "state")
        actions = declare("actions", None, "num_envs", "state")
        weights = declare("parameters", None, "parameters", "state")
        q, waiting = local("q", network.outputs), local("waiting", None)
        windows = Windows(trace, Observations(trace, network, stepper), stepper)
        obs = windows.of_episode(episode, "obs")
        choose = trace.apply(self.choose, [q, obs.mask], [actions, waiting])
        once = While(
            waiting, scalars("turn"), (*obs.passes, Forward(weights, obs.inputs, q), choose)
        )
        begin = trace.apply(self.begin, [LANE, host_step], [episode, waiting])
        follow = trace.apply(self.follow, [LANE, actions, host_step, episode], [episode, waiting])
        count = Stage("count", None, (trace.apply(self.count, [], [trace.counters]),))
        start, step = (Stage("choose", "num_envs", (first, once)) for first in (begin, follow))
        self.program = Program(network, start=(start,), step=(step, count))

    def begin(
        self, counters: Fields, settings: Fields, lane: Value, host_step: Fields
    ) -> tuple[Fields, Value]:
        """A new episode, and that it waits for an action."""
        new = self._stepper.begin(counters, settings, lane, counters.iteration, host_step)
        return changed(new, playing=1.0), 1.0

    def follow(
        self,
        counters: Fields,
        settings: Fields,
        lane: Value,
        action: Value,
        host_step: Fields,
        before: Fields,
    ) -> tuple[Fields, Value]:
        """The episode after the simulator's step, and whether it waits for an action."""
        rng = Random(counters.seed, Stream.NOISE, counters.iteration, lane)
        after, result, _ = self._stepper.advance(settings, before, action, rng, host_step, False)
        playing = torch.where(result.ended, 0.0, before.playing)
        return changed(after, playing=playing), playing

    def choose(
        self, _counters: Fields, _settings: Fields, q: Sequence[Value], mask: Sequence[Value]
    ) -> tuple[Value, Value]:
        """The greedy action, and that none is awaited any more."""
        return Actions(len(q), mask).argmax(q), 0.0

    def count(self, counters: Fields, _settings: Fields) -> Fields:
        """The counters after a step."""
        return changed(counters, iteration=counters.iteration + 1)


@functools.lru_cache(maxsize=32)
def describe(network: Network, stepper: Stepper) -> EvalProgram | GreedyProgram:
    """The program that evaluates a traced task, or that acts for a compiled one."""
    return (GreedyProgram if stepper.task.hosted else EvalProgram)(network, stepper)
