"""Which edits of a user's code change its digest."""

import itertools
from pathlib import Path

import pytest

from fastdqn.envs.user.source_digest import source_digest
from fastdqn.envs.user.user_code import load
from tests.support import python

HELPERS = "LIMIT = 4\n\ndef capped(x):\n    return min(x, LIMIT)\n\ndef spare():\n    return 1\n"
SOURCE = '''
import dataclasses
import functools
import numpy as np
import helpers

GRAVITY, CALLS, LOG, VISITS = 9.8, 0, [], np.zeros(3)
TABLE = np.arange(5) * 2
KINDS = {"ice", "mud", "road"}

@dataclasses.dataclass
class Settings:
    drag: float = 0.25

SETTINGS = Settings()

@functools.cache
def pull(x, mass=2):
    return x * GRAVITY / mass

class Base:
    def reset(self):
        return 11

class World(Base):
    """A world."""
    size = 7
    is_open = False

    def step(self, x):
        global CALLS
        CALLS += 1
        World.is_open = World.stepped = True
        LOG.append(x)
        VISITS[0] += 1
        self.render()
        return helpers.capped(pull(x)) + TABLE[1] + self.draw() + len(KINDS) - SETTINGS.drag

    def draw(self):
        return 13

    def render(self):
        return self._paint()

    def _paint(self):
        return "red"

def main():
    return "training"
'''
_folders = itertools.count()


def from_file(old="", new=""):
    (folder := Path(f"code{next(_folders)}")).mkdir()
    (folder / "helpers.py").write_text(HELPERS.replace(old, new))
    (folder / "world.py").write_text(SOURCE.replace(old, new))
    return load(f"{folder}/world.py:World")


def from_cell(old="", new=""):
    from_file(old, new)  # for its helpers
    exec(compile(SOURCE.replace(old, new), "<cell>", "exec"), namespace := {"__name__": "__main__"})
    return namespace["World"]


@pytest.mark.parametrize("make", [from_file, from_cell])
@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("9.8", "9.9", True),
        ("* 2", "* 3", True),
        ("mass=2", "mass=3", True),
        ("/ mass", "* mass", True),
        ("return 11", "return 12", True),
        ("return 13", "return 14", True),
        ("size = 7", "size = 8", True),
        ("0.25", "0.5", True),
        ("LIMIT = 4", "LIMIT = 5", True),
        ("min(", "max(", True),
        ("A world.", "Another.", False),
        (
            "        global CALLS",
            '        """Step."""\n\n        # count\n        global CALLS',
            False,
        ),
        ("(pull(x))", "(\n            pull( x )\n        )", False),
        ("red", "blue", False),
        ("training", "plotting", False),
        ("spare():", "spare(x):", False),
    ],
)
def test_an_edit_counts_if_it_is_reached(make, old, new, counts):
    assert old in SOURCE + HELPERS
    assert (source_digest(make()) != source_digest(make(old, new))) == counts


@pytest.mark.parametrize("make", [from_file, from_cell])
def test_running_the_code_leaves_its_digest(make):
    before = source_digest(world := make())
    world().step(1)
    assert source_digest(world) == before


def test_another_process_agrees():
    digest = source_digest(world := from_file())
    code = (
        "from fastdqn.envs.user import source_digest as s, user_code\n"
        f"print(s.source_digest(user_code.load({world.step.__code__.co_filename + ':World'!r})))"
    )
    assert python("-c", code, PYTHONHASHSEED="7").stdout.strip() == digest
