"""The inventory and the battery beat their heuristics, and the battery reads users' files."""

from pathlib import Path

import pytest

import fastdqn
from fastdqn.envs.registry import make_task
from fastdqn.envs.user.user_code import load
from tests.support import ROOT, train

BATTERY = f"{ROOT}/examples/battery.py:Battery"
PRICES = [1234.5, -0.25, 7.0] * 4


@pytest.mark.parametrize("name", ["lost_sales.py:LostSales", "battery.py:Battery"])
def test_it_beats_its_heuristic_on_a_short_budget(name):
    env, file = f"{ROOT}/examples/{name}", f"{ROOT}/examples/{name.partition(':')[0]}"
    rule = fastdqn.evaluate_policy(f"{file}:heuristic", env=env, episodes=2000).mean_return
    learned = train(env=env, device="cpu", total_steps=4096 * 1500, save_state=False).eval_return
    assert learned > rule + 0.02 * abs(rule)


@pytest.mark.parametrize(
    ("head", "rows", "encoding"),
    [
        ("", "1234.5\n-0.25\n7\n", "utf-8"),
        ("Price,Note\r\n", '"$1,234.50",a\r\n($0.25),"b, c"\r\n$7.00,\r\n', "utf-8-sig"),
        ("sep=;\nZeit;Price €;\n", "0:00;1.234,5 €;\n1:00;-0,25 €;\n2:00;7;\n", "cp1252"),
        ("", "1 May,0:00,1234.5\n1 May,1:00,-0.25\n1 May,2:00,7\n", "utf-8"),
        ("hour,EUR/MWh\n", "0,1234.5\n1,-0.25\n2,7\n", "utf-8"),
        ("Preis\r", "1234,5\r-0,25\r7\r", "mac-roman"),
        ('"hour","price"\n', '0,"1234,5"\n1,"-0,25"\n2,7\n', "utf-8"),
        ("hour\tprice, EUR\r\n", "0\t1.2345E+03\r\n1\t-.25\r\n2\t7\r\n", "utf-16"),
    ],
)
def test_the_battery_reads_what_spreadsheets_save(head, rows, encoding):
    Path("mine.csv").write_bytes((head + 4 * rows + "\n").encode(encoding))
    assert load(BATTERY)("mine.csv").prices.tolist() == PRICES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read mine.csv"),
        (b"", "is empty"),
        (b"PK\3\4\0\0", "save it as CSV"),
        (b"price\n1\n2\n", "has 2 prices, but 12"),
        (b"1,5\n" * 12, "exactly one column"),
        (b"hour,price\n" + b"0,1\n" * 12 + b"12,#N/A\n", "mine.csv:14: '#N/A' is not a price"),
        (b"hour,price\n0,\n" + b"0,1\n" * 12, "mine.csv:2: '' is not"),
        (b"price\n1\n\n" + b"1\n" * 12, "mine.csv:3: '' is not"),
        (b"price\n1\n#N/A\n" + b"1\n" * 12, "mine.csv:3: '#N/A' is not"),
        (b"hour,price\n" + b"0,1,5\n" * 12, "mine.csv:2: there are more columns"),
    ],
)
def test_a_bad_file_is_named(content, message):
    if content is not None:
        Path("mine.csv").write_bytes(content)
    with pytest.raises(fastdqn.ConfigError, match=message):
        make_task(BATTERY, ["prices=mine.csv"])
