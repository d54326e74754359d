"""The trials as a CSV file, and as events for TensorBoard's HParams tab."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from fastdqn.experiments.sweeps.objective import Objective
from fastdqn.experiments.sweeps.space import Space
from fastdqn.experiments.sweeps.study import params_of
from fastdqn.files import storage
from fastdqn.runs import events


def _row(trial: FrozenTrial, objective: Objective) -> dict[str, Any]:
    result = trial.user_attrs["result"]
    row = {"trial": trial.number, "outcome": result["name"], **result, **params_of(trial)}
    return row | {objective.metric: objective.reportable(result["score"])}


def write_table(
    path: Path, trials: Iterable[FrozenTrial], objective: Objective, space: Space
) -> None:
    """Write trials.csv."""
    columns = ("trial", "outcome", "seeds", objective.metric, *space)
    storage.write_csv(path / "trials.csv", columns, (_row(trial, objective) for trial in trials))


def write_hparams(path: Path, trial: FrozenTrial, objective: Objective) -> None:
    """Give an ended trial its TensorBoard run, unless it has one."""
    folder, row = path / "trials" / str(trial.number), _row(trial, objective)
    if any(folder.glob(events.PATTERN)):
        return
    folder.mkdir(parents=True, exist_ok=True)
    start = summary_v2.hparams_pb(params_of(trial) | {"outcome": row["outcome"]}, str(trial.number))
    status = api_pb2.STATUS_FAILURE if row["score"] is None else api_pb2.STATUS_SUCCESS
    ending = plugin_data_pb2.HParamsPluginData(
        session_end_info=plugin_data_pb2.SessionEndInfo(status=status)
    )
    end = Summary.Value(
        tag=metadata.SESSION_END_INFO_TAG,
        metadata=metadata.create_summary_metadata(ending),
        tensor=metadata.NULL_TENSOR,
    )
    scores = {
        f"sweep/{name}": row[name] for name in (objective.metric, "seeds") if row[name] is not None
    }
    with contextlib.closing(events.EventFile(folder)) as file:
        file.add(0, start.value)
        file.scalars(0, scores)
        file.add(0, [end])
