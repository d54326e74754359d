"""Scores and compares policies, functions and groups of seeds, under one condition or a grid."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastdqn.config.validators import parse_parameters
from fastdqn.errors import ConfigError
from fastdqn.evaluation import conditions, verdict
from fastdqn.evaluation.comparison import Comparison, returns_of
from fastdqn.evaluation.functions import Function
from fastdqn.evaluation.scoring import Score, score
from fastdqn.evaluation.spec import EvalSpec, Player, player_of, say
from fastdqn.experiments.score_table import ALL_SEEDS, Row, ScoreTable
from fastdqn.files import outputs, storage
from fastdqn.policy.policy import Policy
from fastdqn.runs import remembered
from fastdqn.terminal.console import counted


class Side(NamedTuple):
    """One side of a comparison: a single player, or a player for each of a group's `seeds`."""

    name: str
    players: list[Player]
    seeds: Sequence[int] = ()

    @classmethod
    def of(cls, source: Any, checkpoint: str | int) -> "Side":
        """Load the players of a group's folder, or of whatever `player_of` takes."""
        folder = Path(source) if isinstance(source, str | os.PathLike) else None
        paths = folder.glob("seed-*") if folder else ()
        runs = {int(path.name[5:]): path for path in paths if path.name[5:].isdecimal()}
        if seeds := sorted(s for s in runs if any(runs[s].glob(f"checkpoints/*{storage.SUFFIX}"))):
            for seed in sorted(runs.keys() - seeds):
                say(f"{runs[seed]} holds no policy yet, and is left out")
            objects = remembered.objects_of(source)
            players = [
                player_of(remembered.RunPath.of(runs[s], objects), checkpoint) for s in seeds
            ]
            return cls(f"{folder} ({counted(len(seeds), 'seed')})", players, seeds)
        player = player_of(source, checkpoint)
        if isinstance(player, Policy):
            return cls(str(folder or f"the policy of step {player.info.env_steps:,}"), [player])
        return cls(player.name if isinstance(player, Function) else "random actions", [player])


def _row(scores: Sequence[Score]) -> Row:
    """The columns for one score, or for those of a group's seeds together."""
    low, high = verdict.interval_over_seeds(returns := returns_of(scores)) or (None, None)
    rates = [one.success_rate for one in scores if one.success_rate is not None]
    return {
        "episodes": scores[0].episodes,
        "mean_return": float(returns.mean()),
        "low": low,
        "high": high,
        "worst_return": float(returns.min()),
        "mean_length": float(np.mean([one.mean_length for one in scores])),
        "success_rate": sum(rates) / len(scores) if rates else None,
        "cut_off": sum(one.cut_off for one in scores),
    }


def _compared_row(compared: Comparison) -> Row:
    low, high = compared.interval or (None, None)
    first = ("episodes", "mean_return", "baseline_return", "difference")
    row = {name: getattr(compared, name) for name in first} | {"low": low, "high": high}
    return row | {name: getattr(compared, name) for name in ("wins", "losses", "cut_off")}


class Study:
    """Who plays, against whom, under which conditions. Making one checks all of those.

    The settings are those of `python -m fastdqn.evaluate`. All play in the environment of the
    first trained policy among `run`, `policy` and `against`.
    """

    def __init__(
        self,
        run: Any = None,
        *,
        policy: Any = None,
        random: bool = False,
        against: Any = None,
        checkpoint: str | int = "best",
        env_params: Any = (),
        grid: Any = (),
        **settings: Any,
    ) -> None:
        if run is None and policy is None and not random:
            raise ConfigError("name a run or a checkpoint, or pass --policy or --random")
        if random and policy is not None:
            raise ConfigError("--policy and --random each say who plays; give one")
        own, other, baseline = (Side.of(source, checkpoint) for source in (run, policy, against))
        self._sides = [own if policy is None and not random else other]
        self._sides += [] if against is None else [baseline]
        firsts = (side.players[0] for side in (own, other, baseline))
        host = next((player for player in firsts if isinstance(player, Policy)), None)

        def spec_for(texts: Sequence[str]) -> EvalSpec:
            return EvalSpec(host, self._sides[0].players[0], env_params=texts, **settings)

        fixed, self._axes = conditions.axes_of(env_params, grid, lambda t: spec_for(t).task, say)
        self._specs = {one: spec_for([*fixed, *one]) for one in conditions.conditions(self._axes)}
        self._scores: dict[tuple[str, ...], list[list[Score]]] = {}

    def only_spec(self, needed_for: str) -> EvalSpec:
        """The one evaluation that this study is. Raises a `ConfigError` if it is several."""
        if self._axes or self._sides[1:] or self._sides[0].seeds:
            raise ConfigError(
                f"{needed_for} takes one policy under one condition: no --against, no list of "
                "values, and of a group one seed, such as RUN/seed-0"
            )
        return self._specs[()]

    def _scored(self, condition: tuple[str, ...]) -> list[list[Score]]:
        """Each side's score for each of its seeds."""
        if condition not in self._scores:
            spec = self._specs[condition]
            specs = [[*map(spec.with_player, side.players)] for side in self._sides]
            self._scores[condition] = [[*map(score, side)] for side in specs]
        return self._scores[condition]

    def _compared(self, condition: tuple[str, ...]) -> Comparison:
        return Comparison.of([side.name for side in self._sides], *self._scored(condition))

    def _rows(self, condition: tuple[str, ...]) -> list[Row]:
        if self._sides[1:]:
            return [_compared_row(self._compared(condition))]
        (scores,), seeds = self._scored(condition), self._sides[0].seeds
        rows = [{"seed": seed, **_row([one])} for seed, one in zip(seeds, scores, strict=False)]
        return [*rows, {"seed": ALL_SEEDS, **_row(scores)}] if seeds else [_row(scores)]

    def table(self) -> ScoreTable:
        """A row for each condition, and in a group for each seed too."""
        found = [(condition, row) for condition in self._specs for row in self._rows(condition)]
        taken = {"seed", *found[0][1]}
        columns = [f"env_params.{name}" if name in taken else name for name in self._axes]
        rows = []
        for condition, row in found:
            values = [
                text.partition("=")[2] if isinstance(value, tuple | None) else value
                for text, value in zip(condition, parse_parameters(condition).values(), strict=True)
            ]
            rows.append(dict(zip(columns, values, strict=True)) | row)
        first = self._scored(found[0][0])[0][0]
        who = " against ".join(side.name for side in self._sides)
        each = f"{counted(first.episodes, 'episode')} each, with 95% intervals"
        return ScoreTable(f"{first.place(self._axes)}, {who}; {each}", columns, rows)

    def result(self, trajectories: outputs.PathLike | None = None) -> Any:
        """A `Comparison` of two, or the `Score` of one; a `ScoreTable` if there is more."""
        if trajectories is not None:
            self._scores[()] = [[score(self.only_spec("--trajectories"), trajectories)]]
        if self._sides[1:] and not self._axes:
            return self._compared(())
        return self.table() if self._axes or self._sides[0].seeds else self._scored(())[0][0]


def evaluate_policy(
    run: Any = None, *, trajectories: outputs.PathLike | None = None, **settings: Any
) -> Any:
    """Score a run, a checkpoint, a `Policy`, or a function from observations to actions.

    The settings are those of `python -m fastdqn.evaluate`. Returns a `Score`; or, for a group of
    seeds or lists of parameter values, a `ScoreTable`.
    """
    return Study(run, **settings).result(trajectories)


def compare_policies(policy: Any, baseline: Any, **settings: Any) -> Any:
    """Play two of what `evaluate_policy` takes on the same episodes, with the same settings.

    Returns a `Comparison`; or, for lists of parameter values, a `ScoreTable`.
    """
    return Study(policy, against="random" if baseline is None else baseline, **settings).result()
