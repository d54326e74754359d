"""DQN's iteration, described once: its buffers, and the order of its passes."""

import functools

import torch

from fastdqn.algorithms import counters, n_step, optimizers, replay, td
from fastdqn.algorithms.acting import Acting, totals_layout
from fastdqn.algorithms.exploration import ACTION
from fastdqn.algorithms.observations import Loaded, Observations
from fastdqn.algorithms.priorities import SumTree
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.tracing import Tracer
from fastdqn.kernels.buffers import LANE, View, declare, local, scalars
from fastdqn.kernels.layers import Network
from fastdqn.kernels.program import (
    Backward,
    Forward,
    Gather,
    Map,
    Pass,
    Program,
    Reduce,
    Scatter,
    Stage,
    TakeGradient,
)
from fastdqn.kernels.tracing.layout import Layout


class DQN:
    """The buffers that make up a run's state, and the `program` that works on them."""

    def __init__(self, network: Network, acting: Acting, switches: Switches) -> None:
        task, encoded = acting.stepper.task, acting.stepper.fields["encoded"] or 0
        self._network, self._acting, self._switches = network, acting, switches
        self._td = td.TD(task.actions, switches)
        self._trace = trace = Tracer(task.observations, network.size)
        self._tree = SumTree(trace) if switches.prioritized else None
        self._observations = Observations(trace, network, acting.stepper)

        self.frames, self.shaped = self._observations.frames, bool(acting.shaping)
        self.parameters = declare("parameters", optimizers.PARAMETERS, "parameters", "state")
        self.env_state = declare("env_state", acting.env_state, "num_envs", "state")
        self.actions = declare("actions", ACTION, "num_envs", "state")
        self.host_step = declare("host_step", task.host_step, "num_envs", "state")
        totals = totals_layout(len(task.statistics))
        self.episode_totals = declare("episode_totals", totals, "num_envs", "state")
        steps = n_step.window_layout(encoded, switches.sarsa)
        self.window = declare("window", steps, "num_envs", "state", copies="window")
        transition = Layout(**n_step.transition_fields(encoded, switches.sarsa))
        self.replay = declare("replay", transition, "replay", "state")
        self.loss_totals = declare("loss_totals", td.LOSS_TOTALS, "batch_size", "state")

        start = trace.apply(acting.start, [LANE, self.host_step], [self.env_state])
        choose = self._choose()
        # The host needs the next actions before the updates, so that it can step during them.
        ahead = (Stage("choose", "num_envs", tuple(choose)),) if task.hosted else ()
        self.program = Program(
            network,
            start=(Stage("start", "num_envs", (start,)), *ahead),
            step=(*self._step([] if ahead else choose), *ahead),
            update=(*self._learn(), *self._optimize()),
        )

    def _by_atom(self, name: str) -> View:
        """Scratch rows for the network's outputs, as a copy for each atom."""
        atoms = self._switches.atoms
        return local(name, self._network.outputs // atoms, copies=atoms)

    def _for_atoms(self, counter: View | None, body: list[Pass], *sums: View) -> list[Pass]:
        return [Map(self._switches.atoms, counter, tuple(body), sums)] if counter else body

    def _atom(self, name: str = "atom") -> View | None:
        """The counter of a loop over atoms, unless there is only one."""
        return scalars(name) if self._switches.atoms > 1 else None

    def _q_values(self, weights: str, inputs: View, outputs: View, q: View) -> list[Pass]:
        """Run the "online" or the "target" network, and average its outputs over atoms."""
        trace, atom = self._trace, self._atom()
        forward = Forward(self.parameters.field(weights), inputs, outputs.all_copies())
        if not atom:
            return [forward, trace.apply(self._td.q_values, [outputs], [q])]
        share = trace.apply(self._td.q_values, [outputs.at(atom), q], [q])
        return [forward, trace.zero(q), *self._for_atoms(atom, [share], q)]

    def _choose(self) -> list[Pass]:
        q, last = local("q", self._td.actions), self.actions
        obs = self._observations.load(self.env_state.field("encoded"), "obs")
        return [
            *obs.passes,
            *self._q_values("online", obs.inputs, self._by_atom("outputs"), q),
            self._trace.apply(
                self._acting.choose, [LANE, q, obs.mask, self.env_state, last], [last]
            ),
        ]

    def _for_shaping(self) -> list[tuple[list[Pass], View]]:
        """The observations before and after a step on the host, if a shaping needs them."""
        if not (self.frames and self.shaped):
            return []
        before, after = self.env_state.field("encoded"), self.host_step.field("next_frame")
        raw = self._observations.raw
        return [raw(before, "obs"), raw(after.rows(0, 1), "next_obs")]

    def _step(self, choose: list[Pass]) -> tuple[Stage, ...]:
        """Step each environment, fold its last n steps, store the transition, and count."""
        trace, slot, position = self._trace, scalars("slot"), scalars("write_position")
        events = [local(name, None) for name in ("ended", "succeeded")]
        counts = [
            declare(f"{e.buffer.name}_count", None, None, "phase", torch.int64) for e in events
        ]
        env, raw = (self.env_state, self.episode_totals), self._for_shaping()
        self.advance = trace.apply(
            self._acting.advance,
            [LANE, self.actions, self.host_step, *env, *(rows for _, rows in raw)],
            [*env, self.window.at(slot), *events],
        )
        folding, folded = n_step.folding(trace, self.window, slot)
        each_env = (
            *choose,
            *(each for passes, _ in raw for each in passes),
            trace.apply(n_step.newest_slot, [], [slot]),
            self.advance,
            *(Reduce("sum", event, count) for event, count in zip(events, counts, strict=True)),
            *folding,
            trace.apply(replay.write_position, [], [position]),
            Scatter(self.replay, position, LANE, folded.rows(0, self.replay.size)),
            *(self._tree.admitting() if self._tree else ()),
        )
        return (
            Stage("act", "num_envs", each_env),
            Stage(
                "count_step", None, (trace.apply(counters.count_step, counts, [trace.counters]),)
            ),
            *([self._tree.after_step()] if self._tree else ()),
        )

    def _td_target(
        self, transition: View, obs: Loaded, outputs: View, next_outputs: View, backup: View
    ) -> list[Pass]:
        """Fill `backup`, and `next_outputs` with the target network's. `outputs` is scratch."""
        names = ("next_q", "next_target_q", "target_q")
        next_q, next_target_q, target_q = values = [local(n, self._td.actions) for n in names]
        loading, next_inputs, next_mask = self._observations.load(
            transition.field("next_obs"), "next_obs"
        )
        given = [transition, *values, obs.mask, next_mask]
        rule, q_values = self._trace.apply(self._td.backup, given, [backup]), self._q_values
        return [
            *loading,
            *(q_values("target", obs.inputs, outputs, target_q) if rule.reads(target_q) else ()),
            *q_values("target", next_inputs, next_outputs, next_target_q),
            *(q_values("online", next_inputs, outputs, next_q) if rule.reads(next_q) else ()),
            rule,
        ]

    def _loss(self, transition: View, targets: View, sums: View, gradients: View) -> list[Pass]:
        """Compare each atom's prediction with every atom's target."""
        trace, atom, other = self._trace, self._atom(), self._atom("other_atom")
        gradient = local("q_gradient", None)
        pair = [targets.at(atom), targets.at(other), gradient, sums, *([atom] if atom else ())]
        weighted = [transition, gradient, *([self._tree.importance] if self._tree else ())]
        one_atom = [
            trace.zero(gradient),
            *self._for_atoms(
                other, [trace.apply(self._td.loss, pair, [gradient, sums])], gradient, sums
            ),
            trace.apply(self._td.loss_gradient, weighted, [gradients.at(atom)]),
        ]
        return [trace.zero(sums), *self._for_atoms(atom, one_atom, sums)]

    def _learn(self) -> list[Stage]:
        """Sample a batch, and sum the gradient of its TD loss."""
        trace, tree, atom = self._trace, self._tree, self._atom()
        slots = tree.slots if tree else local("slots", None, torch.int32)
        transition, sums = local("transition", self.replay.layout), local("sums", td.SUMS)
        backup = local("backup", Layout("offset", weights=self._td.actions))
        targets = local("targets", td.TARGETS, copies=self._switches.atoms)
        outputs, next_outputs, gradients = map(
            self._by_atom, ("outputs", "next_outputs", "gradients")
        )
        online = self.parameters.field("online")
        obs = self._observations.load(transition.field("obs"), "obs")
        atom_inputs = [transition, backup, next_outputs.at(atom), outputs.at(atom)]
        each_sample = (
            *(tree.sampling() if tree else [trace.apply(replay.sample_uniformly, [LANE], [slots])]),
            Gather(self.replay, None, slots, transition),
            *obs.passes,
            *self._td_target(transition, obs, outputs, next_outputs, backup),
            Forward(online, obs.inputs, outputs.all_copies(), keep=True),
            *self._for_atoms(
                atom, [trace.apply(self._td.targets, atom_inputs, [targets.at(atom)])]
            ),
            *self._loss(transition, targets, sums, gradients),
            trace.apply(self._td.log_loss, [sums, self.loss_totals], [self.loss_totals]),
            *([trace.apply(self._td.priority, [sums], [tree.priorities])] if tree else ()),
            Backward(online, obs.inputs, gradients.all_copies()),
        )
        return [
            Stage("learn", "batch_size", each_sample),
            *([tree.after_learning()] if tree else ()),
        ]

    def _optimize(self) -> list[Stage]:
        """Step both networks. Clipping needs the whole gradient's norm first."""
        trace, stages = self._trace, []
        gradient = declare("gradient", None, "parameters", "phase")
        first: tuple[Pass, ...] = (TakeGradient(gradient),)
        of_batch = [self._tree.largest_importance] if self._tree else []
        if self._switches.max_grad_norm:
            squares = declare("squares", None, "parameters", "phase")
            of_batch.append(norm := declare("squared_norm", None, None, "phase"))
            measuring = (
                trace.apply(optimizers.square, [gradient], [squares]),
                Reduce("sum", squares, norm),
            )
            stages, first = [Stage("measure", "parameters", (*first, *measuring))], ()
        rule = optimizers.Optimizer(self._switches).optimize
        step = trace.apply(rule, [gradient, self.parameters, *of_batch], [self.parameters])
        count = trace.apply(counters.count_update, [], [trace.counters])
        return [
            *stages,
            Stage("optimize", "parameters", (*first, step)),
            Stage("count_update", None, (count,)),
        ]


describe = functools.lru_cache(maxsize=32)(DQN)
"""The same `DQN` for the same arguments, so that seeds and trials trace nothing again."""
