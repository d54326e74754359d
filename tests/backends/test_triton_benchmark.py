"""How the command for a card copes with parts that go wrong."""

import json
from pathlib import Path

import pytest

from benchmarks import gpu


def test_a_part_that_fails_or_hangs_is_reported():
    assert gpu.run_part("no such part", True, None)["status"] == "failed"
    assert gpu.run_part("triton", True, 0)["status"] == "out of time"


def test_the_rest_go_on_and_no_file_is_overwritten(monkeypatch, capsys):
    row = {"num_envs": 4096, "steps_per_second": 2.5e6}
    fine, failed = {"status": "done", "rows": [row]}, {"status": "failed", "rows": []}
    monkeypatch.setattr(
        gpu, "run_part", lambda part, *_: (fine if part == "whole run" else failed) | {"log": []}
    )
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("sys.argv", ["gpu", "--output", "card.json"])
    for status in (1, 2):
        with pytest.raises(SystemExit) as ended:
            gpu.main()
        assert ended.value.code == status
        assert list(json.loads(Path("card.json").read_text())) == list(gpu.DEADLINES)
    assert "whole run - 2.5 - -" in " ".join(capsys.readouterr().out.split())
