"""The training loop: one backend drives some agents in chunks, and each is attended between."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

from . import episodes
from .agent import Agent, Evaluation, Surroundings
from .backends.base import NEVER, Loop
from .backends.choice import Choice
from .backends.hosted import HostedLoop
from .console import Console
from .episodes import Purpose, derive_seed
from .errors import ConfigError, FastDQNError, TrainingError
from .interrupts import Interrupted, Interrupts
from .kernels.state import State, allocate
from .plan import Plan
from .run_folder import RunFolder

LONGEST_CHUNK = 4096

OnEvaluation = Callable[[Evaluation], bool | None]

_COMPILING = threading.Lock()  # so that threads find each other's code, and do not make it twice


class Cohort:
    """Agents that share one compiled loop, and so must all be at the same iteration.

    There may be several only on a backend that launches work on a device, and only if nothing
    depends on single episodes. Making one compiles it, with the first of `choices` that works.
    """

    def __init__(self, plan: Plan, choices: Sequence[Choice], size: int, console: Console) -> None:
        self.plan, self._console = plan, console
        with _COMPILING, torch.accelerator.device_index(choices[0].device.index):
            began = time.perf_counter()
            self.state = allocate(plan.program, plan.sizes, size, choices[0].device)
            self.choice, self.loop = self._first_that_works(choices)
            self.compile_seconds = time.perf_counter() - began

    @classmethod
    def announced(
        cls, plan: Plan, choices: Sequence[Choice], size: int, console: Console
    ) -> "Cohort":
        """A cohort, made while the user is told what they are waiting for."""
        console.say("compiling (slow only the first time)")
        cohort = cls(plan, choices, size, console)
        console.say(f"ready in {cohort.compile_seconds:.1f} s")
        return cohort

    def _first_that_works(self, choices: Sequence[Choice]) -> tuple[Choice, Loop]:
        choice, *others = choices
        for agent in range(len(self.state.clock)):
            self.plan.sketch(self.state[agent], self.plan.config.seed)
        try:
            return choice, self._build(choice, self.state)
        except FastDQNError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            problem = f"the {choice.name} backend cannot run here ({cause})"
            if not others:
                raise ConfigError(problem) from error
        self._console.say(f"{problem}; using {others[0].name} instead, which is slower")
        for tensor in self.state.tensors().values():
            tensor.zero_()
        return self._first_that_works(others)

    def _build(self, choice: Choice, state: State) -> Loop:
        plan, rate = self.plan, self.plan.config.updates_per_step
        loop = choice.module.build(plan.program, plan.sizes, state, choice.threads)
        loop.prepare({0, math.floor(rate), math.ceil(rate)})
        if not plan.task.hosted:
            with contextlib.suppress(TrainingError):  # training will say where
                episodes.play(plan.blank_policy(), plan.task, 1, 0, choice)  # compiles evaluation
        return loop

    def train(
        self,
        folders: Mapping[int, Path],
        interrupts: Interrupts,
        on_evaluation: OnEvaluation | None = None,
        console: Console | None = None,
        new: bool = True,
    ) -> list[Agent]:
        """Train the seed of each folder to its end. One that fails does not stop the rest.

        Folders must be empty if they are `new`; otherwise each goes on from what it holds.
        """
        self._console = console or self._console
        around = Surroundings(self.plan, self.choice, self._console, interrupts, on_evaluation)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.accelerator.device_index(self.choice.device.index))
            stack.callback(lambda: self.loop.close())
            agents = []
            for number, (seed, path) in enumerate(folders.items()):
                folder = RunFolder(path, new)
                stack.callback(folder.close)
                agents.append(Agent(around, seed, folder, self.state[number]))
                stack.callback(agents[-1].metrics.events.close)
                agents[-1].books.compile_seconds += self.compile_seconds
            try:
                self._start(agents[0])
                around.stopwatch.restart()
                self._drive(agents, interrupts)
            except (TrainingError, Interrupted) as error:  # the loop stopped between iterations
                for agent in agents:
                    if not agent.summary:
                        agent.abandon(error if isinstance(error, TrainingError) else None, True)
        return agents

    def _start(self, first: Agent) -> None:
        task, count = self.plan.task, self.plan.sizes.num_envs
        if task.hosted:  # its simulators cannot be saved, so a resumed run starts new episodes
            simulator = task.simulator(
                count, derive_seed(first.seed, Purpose.TRAINING, first.iteration)
            )
            self.loop = HostedLoop(self.loop, task, simulator, first.state, count)
        if task.hosted or not first.iteration:
            self.loop.start()

    def _drive(self, agents: list[Agent], interrupts: Interrupts) -> None:
        while True:
            for agent in agents:
                try:
                    agent.attend()
                    if agent.status:
                        agent.finish()
                except TrainingError as error:
                    agent.abandon(error, state_is_sound=False)
            agents = [agent for agent in agents if not agent.status]
            if not agents:
                return
            interrupts.check()
            first = agents[0]
            self._console.progress(first.progress)
            stop = min(first.next_stop(), first.iteration + LONGEST_CHUNK)
            updates = self.plan.updates_in(first.iteration, stop)
            self.loop.run(updates, first.next_episode_stop() or NEVER)
