"""Training speed on equal work for the slower trainers, and with a large replay."""

import dataclasses
from collections.abc import Iterator

from .ours import throughput
from .report import Effort, Table
from .training import MAIN, label, peer_throughput

REJAX_REPLAY = 2**14  # its sampling slows with the size of the replay


def measure(effort: Effort) -> Iterator[Table]:
    rows = [
        label(work)
        | {
            "fastdqn": throughput(work, effort.seconds) / 1e6,
            "torch backend": throughput(work, effort.seconds, backend="torch") / 1e6,
            "Rejax": peer_throughput("rejax", work, effort, buffer_size=REJAX_REPLAY),
            "Stable-Baselines3": peer_throughput("sb3", work, effort),
        }
        for work in MAIN
    ]
    yield Table("The other trainers: million steps a second", rows, list(rows[0])[2:])

    rows = []
    for work in MAIN[:2]:  # long enough to fill the large ring twice over
        sized = (dataclasses.replace(work, buffer_size=2**power) for power in (20, 24))
        small, large = (throughput(w, 0, total_steps=2**25) / 1e6 for w in sized)
        rows.append(label(work) | {"2^20": small, "2^24": large, "ratio": large / small})
    yield Table("Replay size: million steps a second", rows)
