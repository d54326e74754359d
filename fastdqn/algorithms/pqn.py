"""PQN's iteration (Gallici et al. 2025): a rollout, its Q(lambda) returns, and epochs over it.

The values that returns are made of are those that acting has computed anyway. So a step takes one
forward pass, and another only where a time limit cuts an episode off.
"""

from fastdqn.algorithms import rollout, td
from fastdqn.algorithms.acting import Acting
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.user_rules.rules import Rules
from fastdqn.kernels.buffers import LANE, declare, local, scalars
from fastdqn.kernels.dtypes import INT32
from fastdqn.kernels.network import Network
from fastdqn.kernels.program import Backward, Forward, Pass, Program, Repeat, Scatter, Stage, When
from fastdqn.kernels.tracing.layout import Layout


class PQN(Learner):
    """`window` gathers a rollout's steps. `replay` holds the last whole one, with its targets."""

    def __init__(self, network: Network, acting: Acting, switches: Switches, rules: Rules) -> None:
        super().__init__(network, acting, switches, rules)
        singles = dict.fromkeys(("action", "reward", "discount", "link"))
        steps = Layout(obs=self._encoded, **singles, **self._windows.reach)
        self.window = declare("window", steps, "num_envs", "state", copies="window")
        self.next_values = declare("next_values", None, "num_envs", "state", copies="window")
        record = Layout(obs=self._encoded, action=None, td_target=None)
        self.replay = declare("replay", record, "replay", "state")
        self._slot, self._q = scalars("slot"), local("q", self._td.actions)

        choose = self._choose_ahead()
        self.program = Program(
            network,
            start=(self._start(), choose),
            step=(*self._step(), choose),
            before_updates=(self._returns(),),
            update=(self._learn(), *self._optimize()),
        )

    def _step(self) -> tuple[Stage, ...]:
        """Step each environment, and count."""
        fields = self._acting.stepper.fields
        seen = {name: fields[name] for name in ("encoded", "earlier") if name in fields}
        after, value = local("after", Layout("cut_off", **seen)), self.next_values.at(self._slot)
        advancing, counting = self._advance(self._slot, after)
        last = self._evaluate(after, "last_obs", self._q)
        keep = self._trace.apply(rollout.value_at_time_limit, [self._q, last.mask, after], [value])
        bootstrap = When(after.field("cut_off"), (*last.passes, keep))
        return Stage("act", "num_envs", (*advancing, self._trace.zero(value), bootstrap)), *counting

    def _choose_ahead(self) -> Stage:
        """Choose the next actions, which also gives the value of where the last step led."""
        trace, obs, value = self._trace, self._choose(self._q), self.next_values.at(self._slot)
        each_env = (
            *obs.passes,
            trace.apply(rollout.places, [], [self._slot, scalars("write_position")]),
            trace.apply(
                rollout.value_after_step, [self._q, obs.mask, self.env_state, value], [value]
            ),
        )
        return Stage("choose", "num_envs", each_env)

    def _returns(self) -> Stage:
        """Store the rollout with its targets, from its last step to its first."""
        trace, slot = self._trace, self._slot
        back, position = scalars("back"), scalars("write_position")
        fields = {"obs": self._encoded, "action": None, "td_target": None} | self._windows.reach
        done, later = local("done", Layout(**fields)), local("later", rollout.LATER)
        packing, record = self._windows.packed(done, self.replay)
        step, first, exploring = self.window.at(slot), list[Pass](), list[Pass]()
        if novelty := self._novelty:
            first = novelty.arriving(self.env_state.field("encoded"))
            exploring, step = novelty.exploring(step)
            exploring.append(novelty.going_back())
        given = [step, self.next_values.at(slot), later]
        each_step = (
            trace.apply(rollout.places, [back], [slot, position]),
            *exploring,
            trace.apply(rollout.lambda_return, given, [done, later]),
            *packing,
            Scatter(self.replay, position, LANE, record),
        )
        return Stage(
            "returns", "num_envs", (*first, trace.zero(later), Repeat("window", back, each_step))
        )

    def _learn(self) -> Stage:
        """Take the epoch's next minibatch, and sum the gradient of its loss."""
        trace, online = self._trace, self.parameters.field("online")
        slots, used = local("slots", None, INT32), local("used", None)
        outputs, gradients = self._by_atom("outputs"), self._by_atom("gradients")
        targets, sums = local("targets", td.TARGETS), local("sums", td.SUMS)
        reading, transition = self._windows.read(self.replay, slots, rollout.newest_step)
        obs = self._windows.of_transition(self.replay, transition, "obs")
        each_sample = (
            trace.apply(rollout.sample_in_epoch, [LANE], [slots, used]),
            *reading,
            *obs.passes,
            Forward(online, obs.inputs, outputs.all_copies(), keep=True),
            trace.apply(self._td.stored_targets, [transition, used, outputs], [targets]),
            *self._loss(transition, targets, sums, gradients),
            Backward(online, obs.inputs, gradients.all_copies()),
        )
        return Stage("learn", "batch_size", each_sample)
