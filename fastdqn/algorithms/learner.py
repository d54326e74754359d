"""What DQN and PQN share: the buffers of a run, acting, the loss and the optimizer's step."""

from collections.abc import Callable
from typing import Any

from fastdqn.algorithms import counters, n_step, optimizers, td
from fastdqn.algorithms.acting import Acting, totals_layout
from fastdqn.algorithms.exploration import ACTION, Exploration
from fastdqn.algorithms.history import Windows
from fastdqn.algorithms.novelty import Novelty, first_link
from fastdqn.algorithms.observations import Loaded, Observations
from fastdqn.algorithms.stepping import first_fault
from fastdqn.algorithms.switches import Switches
from fastdqn.algorithms.tracing import Tracer
from fastdqn.algorithms.user_rules.rules import Rules
from fastdqn.kernels.buffers import LANE, View, declare, local, scalars
from fastdqn.kernels.dtypes import INT64
from fastdqn.kernels.network import Network
from fastdqn.kernels.program import Apply, Forward, Map, Pass, Program, Reduce, Stage, TakeGradient


class Learner:
    """The buffers that make up a run's state. A subclass adds the `program` that works on them."""

    program: Program
    window: View  # each environment's last steps
    replay: View  # what batches are drawn from

    def __init__(self, network: Network, acting: Acting, switches: Switches, rules: Rules) -> None:
        task, self._encoded = acting.stepper.task, acting.stepper.encoded
        self._network, self._acting, self._switches = network, acting, switches
        self._td = td.TD(task.actions, switches, rules)
        self._exploration = Exploration(self._td, bool(acting.stepper.grid), rules.explore)
        self._trace = trace = Tracer(task.observations, network.size, rules.numbers)
        self._observations = Observations(trace, network, acting.stepper)
        self._windows = Windows(trace, self._observations, acting.stepper)
        self._novelty = (
            Novelty(trace, self._observations, acting.stepper)
            if switches.deep_exploration
            else None
        )

        self.frames, self.shaped = self._observations.frames, bool(acting.shaping)
        self.parameters = declare("parameters", optimizers.layout(switches), "parameters", "state")
        self.env_state = declare("env_state", acting.env_state, "num_envs", "state")
        self.actions = declare("actions", ACTION, "num_envs", "state")
        self.host_step = declare("host_step", task.host_step, "num_envs", "state")
        totals = totals_layout(len(task.statistics))
        self.episode_totals = declare("episode_totals", totals, "num_envs", "state")
        self.loss_totals = declare("loss_totals", td.LOSS_TOTALS, "batch_size", "state")
        self.rule_faults = {
            r: declare(f"{r}_faults", None, "num_envs" if r == "explore" else "batch_size", "state")
            for r in rules.given()
        }

    def _apply(
        self, name: str, rule: Callable[..., Any], inputs: list[View], outputs: list[View]
    ) -> Apply:
        """The pass of a `rule` that returns a fault last, which is kept if `name` is a user's."""
        faults = [self.rule_faults[name]] if name in self.rule_faults else []

        def keeping_faults(*arguments: Any) -> Any:
            *results, fault = rule(*arguments[: len(arguments) - len(faults)])
            results += [first_fault(arguments[-1], fault) for _ in faults]
            return results if len(results) > 1 else results[0]

        keeping_faults.__name__ = rule.__name__
        return self._trace.apply(keeping_faults, inputs + faults, outputs + faults)

    def _start(self) -> Stage:
        start = self._trace.apply(self._acting.start, [LANE, self.host_step], [self.env_state])
        return Stage("start", "num_envs", (start,))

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

    def _evaluate(self, episode: View, name: str, q: View) -> Loaded:
        """The passes that fill `q` for the observation that `episode` is at."""
        obs = self._windows.of_episode(episode, name)
        forward = self._q_values("online", obs.inputs, self._by_atom("outputs"), q)
        return obs._replace(passes=[*obs.passes, *forward])

    def _choose(self, q: View) -> Loaded:
        """The passes that fill `q` and `actions`."""
        obs, last = self._evaluate(self.env_state, "obs", q), self.actions
        given = [LANE, q, obs.mask, self.env_state, last]
        choose = self._apply("explore", self._exploration.choose, given, [last])
        return obs._replace(passes=[*obs.passes, choose])

    def _for_shaping(self) -> list[tuple[list[Pass], View]]:
        """The observations before and after a step on the host, if a shaping needs them."""
        if not (self.frames and self.shaped):
            return []
        before, after = self.env_state.field("encoded"), self.host_step.field("next_frame")
        raw = self._observations.raw
        return [raw(before, "obs"), raw(after.rows(0, 1), "next_obs")]

    def _advance(self, slot: View, *after: View) -> tuple[list[Pass], list[Stage]]:
        """The passes that step each environment, and the stages that then count the iteration.

        They set `slot` to the step's place in `window`, and fill the episode `after` it, if given.
        """
        trace, env, raw = self._trace, (self.env_state, self.episode_totals), self._for_shaping()
        events = [local(name, None) for name in ("ended", "succeeded")]
        counts = [declare(f"{e.buffer.name}_count", None, None, "phase", INT64) for e in events]
        outputs, novelty = [*env, self.window.at(slot), *events, *after], self._novelty

        def advance(*arguments: Any) -> tuple[Any, ...]:
            results = self._acting.advance(*arguments)
            if novelty and self._switches.algorithm == "dqn":
                results[2].link = first_link(arguments[0], arguments[1], results[2].link)
            return results[: len(outputs)]

        given = [LANE, self.actions, self.host_step, *env, *(rows for _, rows in raw)]
        self.advance = trace.apply(advance, given, outputs)
        each_env = [
            *(novelty.counting(self.env_state.field("encoded"), self.actions) if novelty else ()),
            *(each for passes, _ in raw for each in passes),
            trace.apply(n_step.newest_slot, [], [slot]),
            self.advance,
            *(Reduce("sum", event, count) for event, count in zip(events, counts, strict=True)),
        ]
        count_step = trace.apply(counters.count_step, counts, [trace.counters])
        measuring = novelty.after_counting() if novelty else ()
        return each_env, [Stage("count_step", None, (count_step,)), *measuring]

    def _loss(
        self, transition: View, targets: View, sums: View, gradients: View, *importance: View
    ) -> list[Pass]:
        """Compare each atom's prediction with every atom's target, and log the loss."""
        trace, atom, other = self._trace, self._atom(), self._atom("other_atom")
        gradient = local("q_gradient", None)
        pair = [targets.at(atom), targets.at(other), gradient, sums, *([atom] if atom else ())]
        weighted = [transition, gradient, *importance]
        loss = self._apply("loss", self._td.loss, pair, [gradient, sums])
        one_atom = [
            trace.zero(gradient),
            *self._for_atoms(other, [loss], gradient, sums),
            trace.apply(self._td.loss_gradient, weighted, [gradients.at(atom)]),
        ]
        log = trace.apply(self._td.log_loss, [sums, self.loss_totals], [self.loss_totals])
        return [trace.zero(sums), *self._for_atoms(atom, one_atom, sums), log]

    def _optimize(self, *of_batch: View) -> list[Stage]:
        """Step the parameters. Clipping needs the whole gradient's norm first."""
        trace, stages = self._trace, []
        gradient = declare("gradient", None, "parameters", "phase")
        first: tuple[Pass, ...] = (TakeGradient(gradient),)
        if self._switches.max_grad_norm:
            squares = declare("squares", None, "parameters", "phase")
            of_batch += (norm := declare("squared_norm", None, None, "phase"),)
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
