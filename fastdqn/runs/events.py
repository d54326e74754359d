"""TensorBoard event files, written as the run goes and with no background thread."""

import textwrap
import time
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.record_writer import RecordWriter

PATTERN = "events.out.tfevents.*"


def logged_settings(run: Path) -> dict[str, Any]:
    """The settings that a run last trained with, from its event files; empty if they are gone."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    for path in sorted(run.glob(PATTERN), reverse=True):
        for event in LegacyEventFileLoader(str(path.absolute())).Load():
            for value in event.summary.value:
                if value.tag == "hyperparameters":
                    return tomllib.loads(textwrap.dedent(value.tensor.string_val[0].decode()))
    return {}


class EventFile:
    """A new event file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / PATTERN.replace("*", f"{time.time():.6f}.fastdqn")).open("xb", 0)
        self._records = RecordWriter(self._file)
        self._write(Event(file_version="brain.Event:2"))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())

    def add(self, step: int, values: Iterable[Summary.Value]) -> None:
        """Write any summary values."""
        self._write(Event(step=step, summary=Summary(value=values)))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Write a point on each tag's curve."""
        self.add(
            step, [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        )

    def code(self, step: int, tag: str, text: str) -> None:
        """Write `text` as a code block, so that none of it is read as Markdown."""
        block = "".join(f"    {line}\n" for line in text.splitlines())
        tensor = TensorProto(dtype="DT_STRING", string_val=[block.encode()])
        metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="text"))
        self.add(step, [Summary.Value(tag=tag, tensor=tensor, metadata=metadata)])

    def close(self) -> None:
        """Close the file."""
        self._file.close()
