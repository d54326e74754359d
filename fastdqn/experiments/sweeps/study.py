"""An Optuna study that threads and processes share, and that survives the death of any of them.

A process holds a lock in the sweep's folder while it lives, and marks its trials with that lock's
name. So a running trial whose lock is free is an orphan, and is queued again.
"""

import contextlib
import itertools
import json
import math
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from fastdqn.config.renamed import RENAMED, migrated, renamed
from fastdqn.config.settings import TYPES
from fastdqn.config.validators import flag
from fastdqn.envs.random import derive_seed
from fastdqn.errors import ConfigError
from fastdqn.experiments.seeds.folder import has_begun, locked
from fastdqn.experiments.sweeps.database import Storage
from fastdqn.experiments.sweeps.objective import Direction
from fastdqn.experiments.sweeps.space import Choices, Space, migrated_text
from fastdqn.experiments.sweeps.trials import TrialResult
from fastdqn.files import storage

DEFINITION, WORKERS = "sweep.json", ".workers"
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)


SPACE_KEY, FORMAT_KEY, FORMAT = "search space", "format", 2
"""Keys of sweep.json. Release 0.1.0 wrote no format."""


def params_of(trial: Trial | FrozenTrial) -> dict[str, Any]:
    """A trial's point in the search space, with each choice under today's name."""
    return renamed(trial.params)


def _migrated_definition(stored: Any) -> dict[str, Any]:
    definition = migrated(stored) if isinstance(stored, dict) else {}
    if isinstance(text := definition.get(SPACE_KEY), str):
        definition[SPACE_KEY] = migrated_text(text)
        for item in text.split():  # a searched setting has no one value, however new it is
            definition.pop(item.partition("=")[0], None)
    return definition


def stored_definition(path: Path) -> dict[str, Any] | None:
    """The sweep.json in the folder `path`, in today's names, or None if there is none."""
    if not (path / DEFINITION).is_file():
        return None
    try:
        return _migrated_definition(json.loads((path / DEFINITION).read_text("utf-8")))
    except ValueError as error:
        raise ConfigError(f"{path / DEFINITION} is damaged: {error}") from error


def _old_labels(stored_space: str) -> dict[tuple[str, Any], str]:
    """Each (setting, today's label) that a study with this stored space knows by an old label."""
    items = (item.partition("=") for item in stored_space.split())
    return {
        (name, RENAMED[name][label]): label
        for name, _, labels in items
        for label in labels.split(",")
        if label in RENAMED.get(name, ())
    }


def _check_same(
    where: str, theirs: Mapping[str, Any], ours: Mapping[str, Any], advice: str
) -> None:
    """Raise `ConfigError` if two definitions differ. `advice` is the flag to change."""
    for name in [*ours, *theirs]:
        if name != FORMAT_KEY and theirs.get(name) != ours.get(name):
            what = flag(name) if name in TYPES else name
            raise ConfigError(
                f"{where} has another {what} ({theirs.get(name)}, not {ours.get(name)}); "
                f"choose another {advice}"
            )


class Study:
    """The study `name`, in the storage `location`, for the sweep in the folder `path`.

    `definition` is what trials must share to be comparable; the folder's must be the same.
    """

    def __init__(
        self,
        path: Path,
        location: str | None,
        name: str,
        definition: Mapping[str, Any],
        space: Space,
    ) -> None:
        self.path, self._name, self._space = path, name, space
        journal = (path.absolute() if ":" in str(path) else path) / "study.log"  # or it is a URL
        self.storage = Storage(location or str(journal))
        self._definition = json.loads(json.dumps(definition))
        self._folder_definition = self._definition | {
            "--study": name,
            "--storage": location and str(self.storage),
        }
        self.scratch = path / WORKERS / uuid.uuid4().hex
        """This process's own folder, removed when it ends or is found dead."""
        self._check_folder()
        self.storage.check_reachable()

    def _check_folder(self) -> None:
        if has_begun(self.path, DEFINITION):
            theirs = stored_definition(self.path) or {}
            _check_same(f"the sweep in {self.path}", theirs, self._folder_definition, "--run-dir")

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
                    self._requeue_orphans()

    def _open(self, direction: Direction, prune: bool, first: dict[str, Any] | None) -> None:
        marker = self.path / DEFINITION
        is_new = not marker.exists()
        if is_new:
            storage.write_json(marker, self._folder_definition | {FORMAT_KEY: FORMAT})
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
            stored: Any = study.user_attrs.get("fastdqn")
            _check_same(where, _migrated_definition(stored), self._definition, "--study")
            self._old_labels = _old_labels(stored[SPACE_KEY])
            if study.direction.name.lower() != direction:
                raise ConfigError(f"{where} does not {direction}; choose another --study")
        except BaseException:
            if is_new:
                marker.unlink()
            raise
        if unused and first:
            study.enqueue_trial({name: self._stored_label(name, first[name]) for name in first})

    def _stored_label(self, name: str, label: Any) -> Any:
        """A choice as this study has always spelt it, since Optuna lets no choices change."""
        return self._old_labels.get((name, label), label)

    def _suggest(self, trial: Trial) -> None:
        for name, within in self._space.items():
            if isinstance(within, Choices):
                trial.suggest_categorical(name, [self._stored_label(name, each) for each in within])
            elif isinstance(within.low, int):
                trial.suggest_int(name, within.low, int(within.high), log=within.log)
            else:
                trial.suggest_float(name, within.low, within.high, log=within.log)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """The trials in these states, or in any."""
        return self._study.get_trials(deepcopy=False, states=states or None)

    def best(self) -> FrozenTrial | None:
        """The best of the trials that ran all their seeds."""
        return self._study.best_trial if self.trials(TrialState.COMPLETE) else None

    def running(self) -> list[FrozenTrial]:
        """The trials that some process is working on."""
        return [trial for trial in self.trials(TrialState.RUNNING) if "worker" in trial.user_attrs]

    def is_local(self, trial: FrozenTrial) -> bool:
        """Whether the process that runs `trial` uses the same sweep folder as this one."""
        return trial.user_attrs["worker"] in {path.name for path in self.scratch.parent.iterdir()}

    def _requeue_orphans(self) -> None:
        """Queue the trials of processes that have died again, and remove their folders."""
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

    def _enqueue_untried(self, budget: int) -> None:
        """Queue a new point, if the space has at most `budget`. The sampler might miss some."""
        labels = [
            [self._stored_label(name, label) for label in within]
            for name, within in self._space.items()
            if isinstance(within, Choices)
        ]
        is_small = len(labels) == len(self._space) and math.prod(map(len, labels)) <= budget
        if not is_small or self.trials(TrialState.WAITING):
            return
        tried = {tuple(map(trial.params.get, self._space)) for trial in self.trials()}
        if point := next((p for p in itertools.product(*labels) if p not in tried), None):
            self._study.enqueue_trial(dict(zip(self._space, point, strict=True)))

    def ask(self, budget: int, seed: int) -> Trial | None:
        """The next trial, or None once `budget` have ended or are running."""
        with locked(self.path):
            self._requeue_orphans()
            if len(self.trials(*ENDED)) + len(self.running()) >= budget:
                return None
            self._enqueue_untried(budget)
            trial = self._study.ask()
            trial.set_user_attr("worker", self.scratch.name)
            # One stream for the whole study would repeat its points in each process and launch.
            self._study.sampler = optuna.samplers.TPESampler(
                seed=derive_seed(seed, trial.number) % 2**32, multivariate=True, constant_liar=True
            )
            self._suggest(trial)
            return trial

    def tell(self, trial: Trial, outcome: TrialResult) -> FrozenTrial:
        """End a trial. One that was refused or diverged counts as pruned, so that it is avoided."""
        trial.set_user_attr("result", outcome._asdict())
        if outcome.name == "complete":
            return self._study.tell(trial, outcome.score)
        return self._study.tell(trial, state=TrialState.PRUNED)
