"""The stand-ins for numpy, against numpy: values, classes, dtypes, shared memory and exceptions."""

import enum

import numpy as np
import pytest
from scipy import ndimage, signal

from fastdqn.envs.compiled.compiler.link import NotCompilable
from tests.envs.compiled.harness import check, compiled


def _inputs(n):
    """A grid, a board of bytes, a row of floats, some indices, and `n`."""
    rng = np.random.default_rng(n)
    grid, board = rng.integers(-3, 6, (3, 4)), rng.integers(0, 4, (4, 4)).astype(np.int8)
    return grid, board, rng.normal(size=9 + 150 * n), rng.integers(0, 3, 3 * n), n


class Tile(enum.IntEnum):
    FLOOR, WALL = 0, 1


def reading(grid, board, row, picks, n):
    cube = row[:8].reshape(2, 2, 2)
    return (
        (grid[-1, n], grid[n:, ::-2], grid[None, ..., 1], grid[9:], grid[tuple(board[0, :2] % 3)]),
        (grid[grid > n], grid[:, board[0] > 1], grid[picks, picks], grid[[[0], [1]], [1, n]]),
        (cube[[0, 1], :, [1, 0]], grid[[]], grid.T.flat[n], np.take(grid, picks, 1)),
        (np.argwhere(board == Tile.WALL), np.unravel_index(grid.argmax(), grid.shape)),
    )


def writing(grid, board, row, picks, n):
    grid[:, 1:] = grid[:, :-1]
    board += board.T * 50
    row[1:] += row[:-1]
    row[picks] += 1
    np.add.at(row, picks, 1)
    grid[grid > n] = 2.7
    grid[0], grid[1] = grid[1], grid[0]
    grid[:, ::2].reshape(-1)[1] = 77  # a view
    grid[:, :2].reshape(-1)[1] = 88  # a copy
    np.rot90(board, n)[0] = n
    np.tile(board, 1)[0] = 99
    folded = np.abs([1, -2])
    folded[0] += n
    return grid, board, row, folded


def promotion(grid, board, row, _picks, n):
    single, small = row[:4].astype(np.float32), board[0].astype(np.uint8)
    return (
        (single * 0.1, single * row[0], board + n, board + grid[0, 0], board // n, small - n),
        (np.array([n, single[0]]), np.array([True, n > 1]), np.where(grid > 0, small, -1)),
        (np.clip(small, -1, 300), grid.clip(min=n), np.clip(n, 0, 1.5), np.round(single, 1)),
        (np.divide(grid, board[0], out=np.zeros(grid.shape), where=board[0] > 0), np.array(n) * 2),
    )


def reducing(grid, board, row, picks, n):
    return (
        (row.sum(), row.astype(np.float32).mean(), row.std(), picks.sum(), board.sum(n % 2)),
        (grid.max(0, keepdims=True), grid.argmin(1), picks.max(initial=0), board.all(1)),
        (np.maximum.accumulate(row), grid.cumsum(), board.prod(), np.percentile(row, 30)),
    )


def joining(grid, board, row, picks, n):
    return (
        (np.roll(grid, (1, -n), (0, 1)), np.vstack([grid, board]), np.hstack([picks, n, row])),
        (np.pad(grid, ((1, n), (0, 2)), constant_values=7), np.pad(row[:3], 5, "reflect")),
        (np.repeat(grid, [1, n, 2], 0), np.delete(row, n), np.insert(grid, n, 5, 1)),
        (np.eye(3, 4, n - 1), np.linspace(-1, n, 7), np.arange(1, n, 0.3), grid @ board),
    )


def sorting(grid, _board, row, picks, n):
    row[n] = np.nan
    return (
        (np.sort(row), np.argsort(grid, kind="stable"), np.unique(picks, return_counts=True)),
        (np.bincount(picks), np.digitize(row, [-1, 0, 1]), np.isin(grid, picks), np.median(grid)),
        (np.interp(row, [-1, 0, 1], [3, n, 5]), row.max(), np.nan_to_num(row), np.diff(grid)),
    )


def neighbours(grid, board, _row, _picks, n):
    lines = signal.convolve2d(board == n, np.eye(2, 3, dtype=np.uint8), mode="same")
    return lines, ndimage.convolve(grid, board[:2, :3], mode="wrap")


def strings_and_objects(_grid, _board, _row, _picks, n):
    cells, things = np.full((2, 2), " ", dtype=str), np.empty(2, object)
    cells[0, n % 2], things[n % 2] = "wall", (n, 1)
    return cells, np.argwhere(cells == "w"), things[0], things[1]


@pytest.mark.parametrize(
    "function",
    [reading, writing, promotion, reducing, joining, sorting, neighbours, strings_and_objects],
)
def test_results_are_numpys_to_the_bit(function):
    check(function, *map(_inputs, range(4)))


def _algebra(grid, board, row, _picks, n):
    solved = np.linalg.solve(board + 9 * np.eye(4), row[:4])
    return solved, np.linalg.norm(grid, axis=1), np.convolve(row, [1, 2, n, 4], "same")


def test_algebra_is_numpys_but_for_rounding():
    check(_algebra, _inputs(0), _inputs(1), rtol=1e-9)


def _mistake(grid, board, row, picks, n):
    match n:
        case 0:
            return grid[n - 4]
        case 1:
            return grid[picks + 3]
        case 2:
            return grid[board > 0]
        case 3:
            return grid + board
        case 4:
            board[0, 0] = grid[0, 0] + 200
        case 5:
            grid += row[0]
        case 6:
            return grid.reshape(n - 1, -1)
        case 7:
            return row[:0].argmax()
        case 8:
            return np.array([row[:2], row[:n]])
        case 9:
            return np.zeros((1 - n, 1 - n))
        case 10:
            return np.stack([grid, board])
    return bool(picks)


def test_mistakes_raise_as_in_numpy():
    check(_mistake, *map(_inputs, range(12)))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda a: a.reshape(-1, order="F"), "the argument order"),
        (lambda a: np.log2(a.astype(np.int8)), "float16"),
        (lambda a: np.sqrt(a, where=a > 0), "`out`"),
        (lambda a: np.fft.fft(a), "numpy.fft"),
    ],
)
def test_what_is_not_implemented_is_refused(function, reason):
    with pytest.raises(NotCompilable, match=reason):
        compiled(function, (np.ones((2, 2)),))
