"""Tasks that differ, each trained with default settings, beside its optimum or a reference."""

import dataclasses
import functools
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import fastdqn
from benchmarks import ours, report
from benchmarks.processes import ROOT
from benchmarks.suite import inventory, operations, tables

HERE = ROOT / "benchmarks" / "suite"


@dataclasses.dataclass(frozen=True)
class Task:
    """A run passes if its `score` reaches the `goal`. All three are returns: higher is better."""

    env: str
    goal: float
    optimum: float | None = None
    score: Callable[[fastdqn.Policy], float] | None = None  # or else the run's own final score
    env_params: tuple[str, ...] = ()
    needs: str = "fastdqn"  # a package
    flags: dict[str, bool] = dataclasses.field(default_factory=dict)


def _lost_sales(lead: int, penalty: float, orders: int = inventory.ORDERS) -> Task:
    """The long-run reward of a period, to within 0.5%."""
    optimum = -inventory.least_cost(lead, penalty, min(orders, 16))
    return Task(
        f"{HERE}/inventory.py:LostSales",
        1.005 * optimum,
        optimum,
        lambda policy: -inventory.cost_of(policy, lead, penalty),
        (f"lead={lead}", f"penalty={penalty}", f"orders={orders}"),
    )


def _exact(env: str, table: tables.Table, goal: float | None = None) -> Task:
    """By default, to within 2% of a policy that also knows the time."""
    optimum = table.optimum()
    return Task(env, goal or optimum - 0.02 * abs(optimum), optimum, table.score)


def _toy_text(env: str, goal: float | None = None) -> Task:
    return _exact(env, tables.toy_text(env), goal)


def _operations(name: str) -> Task:
    return _exact(f"{HERE}/operations.py:{name}", getattr(operations, name).table())


def _fishery() -> Task:
    """The time is hidden, so no policy can know when to empty the sea."""
    table = operations.Fishery.table()
    optimum = table.stationary_optimum()
    return Task(f"{HERE}/operations.py:Fishery", 0.98 * optimum, optimum, table.score)


def _example(name: str, goal: float) -> Task:
    """The goal is the example's threshold, or the score of the heuristic in its file."""
    return Task(f"{ROOT}/examples/{name}", goal)


def _door_key(side: int) -> Task:
    return Task(f"minigrid:MiniGrid-DoorKey-{side}x{side}-v0", 0.9, needs="minigrid")


def _deep(task: Task) -> Task:
    return dataclasses.replace(task, flags={"deep_exploration": True})


TUNED_ON: dict[str, Callable[[], Task]] = {
    "lost-sales-4-4": functools.partial(_lost_sales, 4, 4),
    "lost-sales-2-9": functools.partial(_lost_sales, 2, 9),
    "lost-sales-4-39": functools.partial(_lost_sales, 4, 39),
    "lost-sales-3-9-small-orders": functools.partial(_lost_sales, 3, 9, 10),
    "replacement": lambda: _operations("Replacement"),
    "fishery": _fishery,
    "knapsack": lambda: _operations("Knapsack"),
    "put": lambda: _operations("Put"),
    "taxi": lambda: _toy_text("Taxi-v4", 7.8),
    "cliff": lambda: _toy_text("CliffWalking-v1", -13.0),
    "lake-8x8": lambda: _toy_text("FrozenLake8x8-v1", 0.87),
    "blackjack": lambda: _exact("Blackjack-v1", tables.blackjack(), -0.05),
    "mountain-car": lambda: Task("gymnasium:MountainCar-v0", -100.0),
    "cart-pole": lambda: Task("gymnasium:CartPole-v1", 475.0, 500.0),
    "battery": lambda: _example("battery.py:Battery", 1728.0),
    "pendulum": lambda: _example("pendulum.py:Pendulum", -200.0),
    "courier": lambda: _example("courier.py:Courier", 5.0),
    "thermostat": lambda: _example("untuned.py:Thermostat", 0.25),
    "two-rooms": lambda: _example("untuned.py:TwoRooms", 0.95),
    "2048": lambda: _example("game_2048.py:Game2048", 2267.0),
    "lunar-lander": lambda: Task("LunarLander-v3", 260.0, needs="Box2D"),
    "door-key-5x5": lambda: _door_key(5),
    "door-key-6x6": lambda: _door_key(6),
    "door-key-8x8": lambda: _deep(_door_key(8)),
    "deep-sea": lambda: _deep(_example("deep_sea.py:DeepSea", 0.9)),
}

HELD_OUT: dict[str, Callable[[], Task]] = {
    "lost-sales-3-19": functools.partial(_lost_sales, 3, 19),
    "lost-sales-4-9": functools.partial(_lost_sales, 4, 9),
    "lost-sales-1-4": functools.partial(_lost_sales, 1, 4),
    "admission": lambda: _operations("Admission"),
    "gambler": lambda: _operations("Gambler"),
    "seats": lambda: _operations("Seats"),
    "lake-4x4": lambda: _toy_text("FrozenLake-v1"),
    "slippery-cliff": lambda: _toy_text("CliffWalkingSlippery-v1"),
    "acrobot": lambda: Task("gymnasium:Acrobot-v1", -100.0),
    "airliner": lambda: _example("untuned.py:Airliner", 150.0),
    "snake": lambda: _example("snake.py:Snake", 16.5),
}
"""No default in `fastdqn/config/untuned.py` was chosen by a run of these. Keep it so."""


def _row(name: str, task: Task, effort: report.Effort) -> dict[str, Any]:
    if not importlib.util.find_spec(task.needs):
        return {"task": name, "median": f"needs {task.needs}"}
    settings = {"env": task.env, "env_params": task.env_params, "precision": effort.precision}
    runs = [ours.learn(**settings, **task.flags, seed=seed) for seed in effort.seed_range]
    scores = [task.score(policy) if task.score else run["eval_return"] for run, policy in runs]
    figures = {"optimum": task.optimum, "goal": task.goal}
    figures |= {"median": statistics.median(scores), "worst": min(scores)}
    return {
        "task": name,
        **{column: "" if value is None else f"{value:.4g}" for column, value in figures.items()},
        "seeds at the goal": sum(score >= task.goal for score in scores),
        "seconds": statistics.median(run["train_seconds"] + run["eval_seconds"] for run, _ in runs),
    }


def measure(effort: report.Effort) -> Iterator[report.Table]:
    if wrong := set(effort.tasks) - {*TUNED_ON, *HELD_OUT}:
        raise SystemExit(f"no task {min(wrong)}; there are: {' '.join(TUNED_ON | HELD_OUT)}")
    for title, tasks in (
        ("Tasks that the defaults were tuned on", TUNED_ON),
        ("Held out", HELD_OUT),
    ):
        names = [name for name in tasks if name in (effort.tasks or tasks)]
        if rows := [_row(name, tasks[name](), effort) for name in names]:
            yield report.Table(f"{title}, {effort.seeds} seeds", rows)
