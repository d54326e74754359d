"""Shows on a CPU what TF32 products do to learning. Run it with and without --cut.

Tensor cores drop the last 13 bits of each factor. With --cut, the CPU kernels do the same.
"""

import argparse
import functools
import statistics
from typing import Any
from unittest import mock

from llvmlite import ir

import fastdqn
from fastdqn.config import presets
from fastdqn.kernels import VECTOR
from fastdqn.kernels.llvm import builder, jit, network

from . import ours


class CuttingBuilder(builder.Builder):
    """Cuts both factors of each multiply-add to TF32."""

    def intrinsic(self, name: str, *args: Any) -> Any:
        bits = ir.VectorType(builder.I32, VECTOR)
        kept = [self.and_(self.bitcast(x, bits), bits([-(2**13)] * VECTOR)) for x in args[:2]]
        return super().intrinsic(name, *(self.bitcast(x, builder.FLOATS) for x in kept), args[2])


def score(env: str, seed: int) -> float:
    """The return of the preset's policy, played in float32."""
    policy = ours.learn(env=env, seed=seed, backend="numba", precision="float32")[1]
    return fastdqn.evaluate_policy(policy, episodes=512, backend="torch", device="cpu").mean_return


def main() -> None:
    """Print each task's median and worst score."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tf32", description=__doc__)
    parser.add_argument("--cut", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    with (
        mock.patch.object(network, "Builder", CuttingBuilder if options.cut else builder.Builder),
        # The cache of `generate` would take the cutting code for the usual one.
        mock.patch.object(jit, "generate", functools.cache(lambda f, *args: jit.load(f(*args)))),
    ):
        for env in presets.BY_ENV:
            scores = [score(env, 100 + seed) for seed in range(options.seeds)]
            print(f"{env:<16}median {statistics.median(scores):.4g}, worst {min(scores):.4g}")


if __name__ == "__main__":
    main()
