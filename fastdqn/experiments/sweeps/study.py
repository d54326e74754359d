"""An Optuna study that threads and processes share, and that survives the death of any of them.

A process holds a lock in the sweep's folder while it lives, and marks its trials with that lock's
name. So a running trial whose lock is free is an orphan, and is queued again.
"""

import contextlib
import json
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from fastdqn.config.settings import TYPES
from fastdqn.config.validators import flag
from fastdqn.errors import ConfigError
from fastdqn.evaluation.episodes import derive_seed
from fastdqn.experiments.seeds.folder import has_begun, locked
from fastdqn.experiments.sweeps.aim import Direction
from fastdqn.experiments.sweeps.database import Storage
from fastdqn.experiments.sweeps.space import Choices, Space
from fastdqn.experiments.sweeps.trials import TrialResult
from fastdqn.files import storage

DEFINITION, WORKERS = "sweep.json", ".workers"
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)


def _refuse_another(where: str, theirs: Any, ours: Mapping[str, Any], advice: str) -> None:
    theirs = theirs if isinstance(theirs, dict) else {}
    for name in [*ours, *theirs]:
        if theirs.get(name) != ours.get(name):
            what = flag(name) if name in TYPES else name
            raise ConfigError(
                f"{where} has another {what} ({theirs.get(name)}, not {ours.get(name)}); "
                f"choose another {advice}"
            )


def _suggest(trial: Trial, space: Space) -> None:
    for name, within in space.items():
        if isinstance(within, Choices):
            trial.suggest_categorical(name, list(within))
        elif isinstance(within.low, int):
            trial.suggest_int(name, within.low, int(within.high), log=within.log)
        else:
            trial.suggest_float(name, within.low, within.high, log=within.log)


class Study:
    """Checks its folder at once. `definition` is what trials must share to be comparable."""

    def __init__(
        self, path: Path, place: str | None, name: str, definition: Mapping[str, Any], space: Space
    ) -> None:
        self.path, self._name, self._space = path, name, space
        self.storage = Storage(place or str(path / "study.log"))
        self._definition = json.loads(json.dumps(definition))
        self._label = self._definition | {"--study": name, "--storage": place and str(self.storage)}
        self.scratch = path / WORKERS / uuid.uuid4().hex
        """This process's own folder, removed when it ends or is found dead."""
        self._check_folder()
        self.storage.check_reachable()

    def _check_folder(self) -> None:
        if has_begun(self.path, DEFINITION):
            try:
                theirs = json.loads((self.path / DEFINITION).read_text("utf-8"))
            except ValueError as error:
                raise ConfigError(f"{self.path / DEFINITION} is damaged: {error}") from error
            _refuse_another(f"the sweep in {self.path}", theirs, self._label, "--run-dir")

    @contextlib.contextmanager
    def joined(
        self, direction: Direction, prune: bool, first: dict[str, Any] | None
    ) -> Iterator[None]:
        """Work on the study during the block. A new one begins with the point `first`."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        alive = filelock.FileLock(self.scratch / "lock")
        with self.storage.reported(), warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            with locked(self.path):
                self._check_folder()
                self._open(direction, prune, first)
                self.scratch.mkdir(parents=True)
                alive.acquire()
            try:
                yield
            finally:
                with locked(self.path):
                    alive.release()
                    self._bury_the_dead()

    def _open(self, direction: Direction, prune: bool, first: dict[str, Any] | None) -> None:
        marker = self.path / DEFINITION
        is_new = not marker.exists()
        storage.write_json(marker, self._label)
        halving = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        try:
            self._study = study = optuna.create_study(
                storage=self.storage.open(),
                study_name=self._name,
                direction=direction,
                pruner=halving if prune else optuna.pruners.NopPruner(),
                load_if_exists=True,
            )
            unused = not self.trials()
            if unused and "fastdqn" not in study.user_attrs:
                study.set_user_attr("fastdqn", self._definition)
            where = f"the study {self._name!r} in {self.storage}"
            _refuse_another(where, study.user_attrs.get("fastdqn"), self._definition, "--study")
            if study.direction.name.lower() != direction:
                raise ConfigError(f"{where} does not {direction}; choose another --study")
        except BaseException:
            if is_new:
                marker.unlink()
            raise
        if unused and first:
            study.enqueue_trial(first)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """The trials in these states, or in any."""
        return self._study.get_trials(deepcopy=False, states=states or None)

    def best(self) -> FrozenTrial | None:
        """The best of the trials that ran all their seeds."""
        return self._study.best_trial if self.trials(TrialState.COMPLETE) else None

    def running(self) -> list[FrozenTrial]:
        """The trials that some process is working on."""
        return [trial for trial in self.trials(TrialState.RUNNING) if "worker" in trial.user_attrs]

    def is_near(self, trial: FrozenTrial) -> bool:
        """Whether a trial's process works in this very folder."""
        return trial.user_attrs["worker"] in {path.name for path in self.scratch.parent.iterdir()}

    def _bury_the_dead(self) -> None:
        for folder in list(self.scratch.parent.iterdir()):
            try:
                with filelock.FileLock(folder / "lock", blocking=False):
                    pass
            except filelock.Timeout:
                continue
            for trial in self.running():
                if trial.user_attrs["worker"] == folder.name:
                    self._study.enqueue_trial(trial.params)
                    self._study.tell(trial.number, state=TrialState.FAIL)
            shutil.rmtree(folder)

    def ask(self, budget: int, seed: int) -> Trial | None:
        """The next trial, or None once `budget` have ended or are running."""
        with locked(self.path):
            self._bury_the_dead()
            if len(self.trials(*ENDED)) + len(self.running()) >= budget:
                return None
            trial = self._study.ask()
            trial.set_user_attr("worker", self.scratch.name)
            # One stream for the whole study would repeat its points in each process and launch.
            self._study.sampler = optuna.samplers.TPESampler(
                seed=derive_seed(seed, trial.number) % 2**32, multivariate=True, constant_liar=True
            )
            _suggest(trial, self._space)
            return trial

    def tell(self, trial: Trial, outcome: TrialResult) -> FrozenTrial:
        """End a trial. One that was refused or diverged counts as pruned, so that it is avoided."""
        trial.set_user_attr("result", outcome._asdict())
        if outcome.name == "complete":
            return self._study.tell(trial, outcome.score)
        return self._study.tell(trial, state=TrialState.PRUNED)
