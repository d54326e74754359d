"""DQN's iteration, described once: its buffers, and the order of its passes."""

from fastdqn.algorithms import n_step, replay, td
from fastdqn.algorithms.acting import Acting
from fastdqn.algorithms.learner import Learner
from fastdqn.algorithms.observations import Loaded
from fastdqn.algorithms.priorities import SumTree
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.user_rules.rules import Rules
from fastdqn.kernels.buffers import LANE, View, declare, local, scalars
from fastdqn.kernels.dtypes import INT32
from fastdqn.kernels.network import Network
from fastdqn.kernels.program import Backward, Forward, Pass, Program, Scatter, Stage
from fastdqn.kernels.tracing.layout import Layout


class DQN(Learner):
    """Learns from n-step transitions in a replay, against a target network."""

    def __init__(self, network: Network, acting: Acting, switches: Switches, rules: Rules) -> None:
        super().__init__(network, acting, switches, rules)
        self._tree = tree = SumTree(self._trace) if switches.prioritized else None
        fields = n_step.transition_fields(self._encoded, switches.sarsa)
        steps = Layout(**fields, link=None, **self._windows.reach)
        self.window = declare("window", steps, "num_envs", "state", copies="window")
        self.replay = declare("replay", Layout(**fields), "replay", "state")

        choose = self._choose(local("q", self._td.actions)).passes
        # The host needs the next actions before the updates, so that it can step during them.
        hosted = acting.stepper.task.hosted
        ahead = (Stage("choose", "num_envs", tuple(choose)),) if hosted else ()
        self.program = Program(
            network,
            start=(self._start(), *ahead),
            step=(*self._step([] if ahead else choose), *ahead),
            update=(*self._learn(), *self._optimize(*([tree.largest_importance] if tree else ()))),
        )

    def _store(self, transition: View, position: View) -> list[Pass]:
        packing, record = self._windows.packed(transition, self.replay)
        return [*packing, Scatter(self.replay, position, LANE, record)]

    def _step(self, choose: list[Pass]) -> tuple[Stage, ...]:
        """Step each environment, fold its last n steps, store the transition, and count."""
        trace, slot, position = self._trace, scalars("slot"), scalars("write_position")
        advancing, counting = self._advance(slot)
        if (
            self._windows.length > 1
        ):  # the history of a `next_obs` has steps that are not yet folded
            advancing.append(trace.apply(replay.step_position, [], [position]))
            advancing += self._store(self.window.at(slot), position)
        folding, folded = n_step.folding(trace, self.window, slot)
        each_env = (
            *choose,
            *advancing,
            *folding,
            trace.apply(replay.folded_position, [], [position]),
            *self._store(folded, position),
            *(self._tree.admitting() if self._tree else ()),
        )
        return (
            Stage("act", "num_envs", each_env),
            *counting,
            *([self._tree.after_step()] if self._tree else ()),
        )

    def _targets(
        self, transition: View, obs: Loaded, next_obs: Loaded, targets: View
    ) -> list[Pass]:
        """Run each network that the TD target reads, then the online one, and fill `targets`."""
        atom, q_values = self._atom(), self._q_values
        outputs, next_outputs = map(self._by_atom, ("outputs", "next_outputs"))
        next_q, next_target_q, target_q = values = [
            local(name, self._td.actions) for name in ("next_q", "next_target_q", "target_q")
        ]
        given = [transition, *values, obs.mask, next_obs.mask]
        given += [next_outputs.at(atom), outputs.at(atom)]
        rule = self._apply("td_target", self._td.targets, given, [targets.at(atom)])
        next_target = q_values("target", next_obs.inputs, next_outputs, next_target_q)
        return [
            *next_obs.passes,
            *(q_values("target", obs.inputs, outputs, target_q) if rule.reads(target_q) else ()),
            *(next_target if rule.reads(next_target_q) else next_target[:1]),
            *(q_values("online", next_obs.inputs, outputs, next_q) if rule.reads(next_q) else ()),
            Forward(self.parameters.field("online"), obs.inputs, outputs.all_copies(), keep=True),
            *self._for_atoms(atom, [rule]),
        ]

    def _learn(self) -> list[Stage]:
        """Sample a batch, and sum the gradient of its TD loss."""
        trace, tree, gradients = self._trace, self._tree, self._by_atom("gradients")
        slots = tree.slots if tree else local("slots", None, INT32)
        targets = local("targets", td.TARGETS, copies=self._switches.atoms)
        online, sums = self.parameters.field("online"), local("sums", td.SUMS)
        reading, transition = self._windows.read(self.replay, slots, replay.newest_folded)
        obs, next_obs = (
            self._windows.of_transition(self.replay, transition, n) for n in ("obs", "next_obs")
        )
        if novelty := self._novelty:
            reading += novelty.arriving(transition.field("next_obs"))
            exploring, transition = novelty.exploring(transition)
            reading += exploring
        each_sample = (
            *(tree.sampling() if tree else [trace.apply(replay.sample_uniformly, [LANE], [slots])]),
            *reading,
            *obs.passes,
            *self._targets(transition, obs, next_obs, targets),
            *self._loss(transition, targets, sums, gradients, *([tree.importance] if tree else ())),
            *([trace.apply(self._td.priority, [sums], [tree.priorities])] if tree else ()),
            Backward(online, obs.inputs, gradients.all_copies()),
        )
        return [
            Stage("learn", "batch_size", each_sample),
            *([tree.after_learning()] if tree else ()),
        ]
