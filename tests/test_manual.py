"""The manual's commands and programs run, page by page, on small budgets. Its links hold."""

import importlib
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import fastdqn
from fastdqn.cli import command
from fastdqn.config import defaults
from fastdqn.training import evaluator
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

BLOCK = re.compile(r"(?:Save this as `(\w+\.py)`[^`]*)?```(\w+)\n((?:# (\w+\.py)\n)?.*?)```", re.S)

ELSEWHERE = re.compile(
    "torchrun|postgresql|wandb|mlflow|envpool|pool.py|minigrid|minatar|LunarLander"
)
"""What needs a launcher, a server or another package. Of such commands, the flags are checked."""

FEWER = {
    r"(num.seeds[ =]|--trials )\d+": r"\g<1>3",
    r"(episodes[ =])10_?000+": r"\g<1>100",
    r"--video .*": r"\g<0> --frames 4",
    r"record_video\(.*(?=\))": r"\g<0>, frames=4",
    r"--preset \S+ --env CliffWalking-v1": r"\g<0> --total-episodes 30 --max-steps 100",
}


@pytest.fixture(autouse=True)
def _small_budgets(monkeypatch):
    def preset_for(*args):
        preset = usual(*args)
        if "total_episodes" not in preset:
            preset["total_steps"] = 40 * preset["num_envs"]
        return preset | {"eval_episodes": min(preset["eval_episodes"], 4), "threads": 1}

    usual = defaults._preset_for
    monkeypatch.setattr(defaults, "_preset_for", preset_for)
    monkeypatch.setattr(evaluator, "FEWEST_PYTHON_STEPS", 100)
    monkeypatch.setattr(evaluator, "FEWEST_IN_PYTHON", 2)


def run_command(line, monkeypatch):
    def run(name, options, job, args):
        parsed = command.parse(name, options, args)
        if not ELSEWHERE.search(line):
            job(parsed)

    words = shlex.split(line, comments=True)
    if found := next((word for word in words if re.fullmatch(r"fastdqn\.\w+", word)), None):
        monkeypatch.setattr(command, "run", run)
        importlib.import_module(found).main(words[words.index(found) + 1 :])
    elif line.startswith("python examples/"):
        runpy.run_path(words[1], run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_and_programs_run(page, monkeypatch):
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.syspath_prepend(Path.cwd())
    for other in PAGES:
        for before, _, text, within in BLOCK.findall(other.read_text()):
            if before or within:
                Path(before or within).write_text(text)

    names = {"__name__": "page"}
    for _, language, text, _ in BLOCK.findall(page.read_text()):
        for pattern, fewer in FEWER.items():
            text = re.sub(pattern, fewer, text)
        if language == "python" and not ELSEWHERE.search(text):
            exec(compile(text, page.name, "exec"), names)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line, monkeypatch)
    sys.modules.pop("dock", None)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                name,
                anchor,
            )


def test_every_public_name_is_listed():
    listed = re.findall(r"^\| `(\w+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(fastdqn.__all__)
