"""pandas's tables are read in compiled code as pandas reads them."""

import gymnasium
import numpy as np
import pytest

from fastdqn.envs.compiled.task import CompiledTask
from fastdqn.envs.registry import make_task
from tests.envs.compiled.harness import check

pandas = pytest.importorskip("pandas")


def _prices(mixed, numbers, columns, n):
    window = numbers.iloc[n:]
    return (
        (len(mixed), mixed.iloc[n]["Volume"], mixed.Close[n], mixed.loc[n : n + 1, "Close"].values),
        (numbers.iloc[n]["Volume"], numbers["Volume"].iloc[-n], window[columns].to_numpy()),
        (window["Close"].mean(), window.iloc[0].values, numbers.loc[n, "Volume"]),
    )


def test_tables_are_read_as_pandas_reads_them():
    mixed = pandas.DataFrame({"Day": [*"abcd"], "Close": [1.5, np.nan, 2, 4], "Volume": range(4)})
    numbers = mixed[["Close", "Volume"]].iloc[1:]
    check(_prices, *((mixed, numbers, ["Volume", "Close"], n) for n in range(4)))


class OwnPrices(gymnasium.Env):
    """Each copy has its own last price."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.prices = pandas.DataFrame({"Close": [0.5, 0.5, np.random.random()]})

    def reset(self, *, seed=None, options=None):
        self.day = 0
        return self.prices.iloc[0].to_numpy(np.float32), {}

    def step(self, action):
        self.day += 1
        row = self.prices.iloc[self.day]
        return row.to_numpy(np.float32), action * row["Close"], self.day == 2, False, {}


def test_copies_keep_their_own_tables():
    task = CompiledTask(make_task(f"{__name__}:OwnPrices"))
    assert len(task.build.executable.images) > 1
