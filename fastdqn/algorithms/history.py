"""The network's inputs with `--history`: a window, laid out as `policy/history.py` says.

An episode under way carries its `earlier` observations and actions (`Stepper`). A transition does
not: they are those of the rows before its own in the replay. So that it can tell which rows are
its episode's, its *reach* is kept in the bits of its float32 that its action leaves unused.
"""

from collections.abc import Callable, Sequence

from fastdqn.algorithms import replay
from fastdqn.algorithms.action_values import NO_ACTION, Actions
from fastdqn.algorithms.observations import Loaded, Observations
from fastdqn.algorithms.stepping import Stepper
from fastdqn.algorithms.tracing import Tracer
from fastdqn.envs.packing import WORD_BITS
from fastdqn.kernels.buffers import View, local
from fastdqn.kernels.dtypes import INT32
from fastdqn.kernels.lazy_torch import torch
from fastdqn.kernels.program import Gather, Pass
from fastdqn.kernels.tracing.layout import Fields, Layout
from fastdqn.kernels.tracing.symbol import Value
from fastdqn.kernels.tracing.vectors import each
from fastdqn.policy.history import window_size


def most_steps(length: int, actions: int) -> int:
    """The longest n-step return whose reach still fits beside its action."""
    return 2**WORD_BITS >> actions.bit_length() + (length - 1).bit_length()


def _copied(transition: Fields) -> Fields:
    """The same fields, with wide observations as loops."""
    wide = {name: each(rows) for name, rows in vars(transition).items() if name.endswith("obs")}
    return Fields(**(vars(transition) | wide))


class Windows:
    """Makes the passes that load windows. With a `length` of 1 they are those of `Observations`."""

    def __init__(self, trace: Tracer, observations: Observations, stepper: Stepper) -> None:
        self._trace, self._observations, self._encoded = trace, observations, stepper.encoded
        self.length, self._actions = stepper.history, stepper.task.actions
        self.reach = dict.fromkeys(("elapsed_steps", "steps") if self.length > 1 else ())
        """The fields of a transition that say how far its episode goes back, and it goes on."""
        self._action_bits = self._actions.bit_length()
        self._elapsed_bits = (self.length - 1).bit_length()
        self._position = local("transition_position", None, INT32)

    def _join(self, encoded: Sequence[View], actions: View, name: str) -> Loaded:
        def window(
            _counters: Fields, _settings: Fields, taken: Sequence[Value], *seen: Sequence[Value]
        ) -> list[Value]:
            one_hots = [Actions(self._actions).one_hot(action, 1.0) for action in taken]
            return [value for part in (*map(each, seen), *one_hots) for value in part]

        parts = [self._observations.load(e, f"{name}_{i}") for i, e in enumerate(encoded)]
        size = window_size(self.length, parts[0].inputs.size, self._actions)
        inputs = local(f"{name}_window", size)
        joining = self._trace.apply(window, [actions, *(part.inputs for part in parts)], [inputs])
        return Loaded(
            [*(p for part in parts for p in part.passes), joining], inputs, parts[-1].mask
        )

    def of_episode(self, episode: View, name: str) -> Loaded:
        """The inputs and the mask for a view with the fields `encoded` and `earlier`."""
        if self.length == 1:
            return self._observations.load(episode.field("encoded"), name)
        earlier, size, count = episode.field("earlier"), self._encoded, self.length - 1
        encoded = [*(earlier.rows(i * size, size) for i in range(count)), episode.field("encoded")]
        return self._join(encoded, earlier.rows(count * size, count), name)

    def packed(self, transition: View, ring: View) -> tuple[list[Pass], View]:
        """The passes that make a record of `ring` from a transition, and its view."""
        if self.length == 1:
            return [], transition.rows(0, ring.size)

        def pack(_counters: Fields, _settings: Fields, given: Fields) -> Fields:
            record, elapsed = _copied(given), given.elapsed_steps.clamp(0, self.length - 1)
            reach = elapsed + (given.steps - 1).clamp(min=0) * 2**self._elapsed_bits
            record.action = given.action - NO_ACTION + reach * 2**self._action_bits
            return record

        record = local("record", ring.layout)
        return [self._trace.apply(pack, [transition], [record])], record

    def _action(self, packed: Value) -> Value:
        return (packed.int() & 2**self._action_bits - 1) + NO_ACTION

    def read(
        self, ring: View, slots: View, newest: Callable[[Fields], Value]
    ) -> tuple[list[Pass], View]:
        """The passes that fetch the transitions in `slots`, and their view.

        `newest(counters)` is the iteration in which the newest of all slots began.
        """
        record = local("record" if self.length > 1 else "transition", ring.layout)
        if self.length == 1:
            return [Gather(ring, None, slots, record)], record

        def locate(counters: Fields, _settings: Fields, slot: Value) -> Value:
            return replay.position_of_slot(counters, slot, newest(counters))

        def unpack(_counters: Fields, _settings: Fields, stored: Fields) -> Fields:
            found, reach = _copied(stored), stored.action.int() >> self._action_bits
            found.elapsed_steps = reach & 2**self._elapsed_bits - 1
            found.action, found.steps = (
                self._action(stored.action),
                (reach >> self._elapsed_bits) + 1,
            )
            return found

        assert ring.layout
        places = ring.layout.places.items()
        fields = {name: None if isinstance(at, int) else self._encoded for name, at in places}
        transition = local("transition", Layout(**fields, **self.reach))
        return [
            self._trace.apply(locate, [slots], [self._position]),
            Gather(ring, None, self._position, record),
            self._trace.apply(unpack, [record], [transition]),
        ], transition

    def of_transition(self, ring: View, transition: View, name: str) -> Loaded:
        """The inputs and the mask for the "obs" or the "next_obs" of what `read` has fetched."""
        if self.length == 1:
            return self._observations.load(transition.field(name), name)
        ages = range(self.length - 1, 0, -1)

        def steps_on(given: Fields) -> Value:
            return given.steps if name == "next_obs" else 0 * given.steps

        def earlier_positions(
            counters: Fields, _settings: Fields, given: Fields, position: Value
        ) -> list[Value]:
            rows = [torch.maximum(steps_on(given) - age, -given.elapsed_steps) for age in ages]
            return [replay.moved(counters, position, row.int()) for row in rows]

        def earlier_actions(
            _counters: Fields, _settings: Fields, given: Fields, *packed: Value
        ) -> list[Value]:
            oldest, pairs = steps_on(given) + given.elapsed_steps, zip(ages, packed, strict=True)
            return [torch.where(oldest >= age, self._action(a), NO_ACTION) for age, a in pairs]

        positions = local("earlier_positions", len(ages), INT32)
        records = [local(f"{name}_record_{age}", ring.layout) for age in ages]
        actions, taken = local("earlier_actions", len(ages)), [r.field("action") for r in records]
        fetching: list[Pass] = [
            self._trace.apply(earlier_positions, [transition, self._position], [positions]),
            *(Gather(ring, None, positions.rows(i, 1).first(), r) for i, r in enumerate(records)),
            self._trace.apply(earlier_actions, [transition, *taken], [actions]),
        ]
        encoded = [*(record.field("obs") for record in records), transition.field(name)]
        joined = self._join(encoded, actions, name)
        return joined._replace(passes=[*fetching, *joined.passes])
