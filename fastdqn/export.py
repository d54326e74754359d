"""`python -m fastdqn.export`: write a policy that runs without torch."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import tyro

from fastdqn.cli import command


@dataclasses.dataclass(frozen=True)
class Options:
    """Write a policy as ONNX or as a C header. Both take raw observations."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run folder or a checkpoint file."""
    output: str | None = None
    """A .onnx or .h file (a new policy.onnx here)."""
    checkpoint: str = "best"
    """best, last, or the step of a kept checkpoint."""
    name: str = "policy"
    """The start of every name in a C header, and the name of an ONNX graph."""


def _export(options: Options) -> None:
    from fastdqn.files import outputs
    from fastdqn.policy.exporters import export_policy

    output = options.output or outputs.unused("policy", ".onnx")
    path = export_policy(options.run, output, checkpoint=options.checkpoint, name=options.name)
    print(f"wrote {path} ({path.stat().st_size / 1000:,.1f} kB)")


def main(args: Sequence[str] | None = None) -> None:
    """Run the command."""
    command.run("export", Options, _export, args)


if __name__ == "__main__":
    main()
