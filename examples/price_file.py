"""Reads a column of prices from a CSV file, in the dialects that spreadsheets save."""

import codecs
import csv
import io
import itertools
import re
from pathlib import Path

import numpy as np

from fastdqn import ConfigError

PREAMBLE = re.compile(r'"?# |sep=|[\s,;]*$')  # a remark, Excel's hint, or a blank line
DECORATION = re.compile(r"[\s'’€$£¥]")  # noqa: RUF001 - the Swiss group digits so
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS = r"[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?"


def _text(path):
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return data.decode("utf-16", "replace")
    if b"\0" in data:
        raise ConfigError(f"{path} is not text; save it as CSV")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _rows(path):
    """The delimiter, and each row with the number of its line, from the first to the last used."""
    lines = io.StringIO(_text(path), newline=None).readlines()
    preamble = len([*itertools.takewhile(PREAMBLE.match, lines)])
    first = re.sub('"[^"]*"', "", "".join(lines[preamble : preamble + 1]))
    delimiter = next((mark for mark in "\t;," if mark in first), "\t")
    reader = csv.reader(lines[preamble:], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(preamble + reader.line_num, row) for row in reader]
    except csv.Error as error:
        raise ConfigError(f"{path}:{preamble + reader.line_num}: {error}") from None
    while rows and not "".join(rows[-1][1]).strip():
        rows.pop()
    return delimiter, rows


def _plain(cell):
    """Without spaces or a currency sign, and with a minus for an accountant's parentheses."""
    return re.sub(r"^\((.*)\)$", r"-\1", DECORATION.sub("", cell)).replace("\N{MINUS SIGN}", "-")


def _number(cell, point):
    """The value of a cell whose decimal mark is `point`, or None."""
    cell, grouping = _plain(cell), ".,".replace(point, "")
    if re.fullmatch(THOUSANDS % (re.escape(grouping), re.escape(point)), cell):
        cell = cell.replace(grouping, "")
    if grouping not in cell and NUMBER.fullmatch(cell := cell.replace(point, ".")):
        return float(cell) if abs(float(cell)) < 1e30 else None
    return None


def _column(path, first, last):
    """The column that is headed "price"; or the last of one or two; or the only one of numbers."""
    named = [place for place, name in enumerate(first) if "price" in name.lower()]
    numeric = [
        place for place, cell in enumerate(last) if {_number(cell, p) for p in ".,"} != {None}
    ]
    may_be_one_number = re.fullmatch(r"-?\d+,\d+", ",".join(first))
    plain = [len(first) - 1] if len(first) <= 2 and not may_be_one_number else []
    if len(found := named or plain or numeric) == 1 and found[0] < len(first):
        return found[0]
    raise ConfigError(
        f'{path} needs exactly one column with "price" in its heading; its first row is {first}'
    )


def read_prices(path, fewest=1):
    """The prices as a float32 array. Raises a `ConfigError` that names any bad line."""
    delimiter, rows = _rows(path := str(path))
    if not rows:
        raise ConfigError(f"{path} is empty")
    first, column = rows[0][1], _column(path, rows[0][1], rows[-1][1])
    width, has_heading = len(first), bool(re.search(r"[^\W\d]{2}", first[column]))
    cells = {}
    for line, row in rows[has_heading:]:
        if "".join(row[width:]).strip():
            raise ConfigError(f"{path}:{line}: there are more columns than in the first row")
        cells[line] = row[column] if column < len(row) else ""
    if len(cells) < fewest:
        raise ConfigError(f"{path} has {len(cells)} prices, but {fewest} are needed")
    # The decimal mark is the one that fits most cells. Semicolons usually go with commas.
    marks = ",." if delimiter == ";" else ".,"
    readings = ([_number(cell, point) for cell in cells.values()] for point in marks)
    prices = min(readings, key=lambda values: values.count(None))
    if None in prices:
        line, cell = list(cells.items())[prices.index(None)]
        raise ConfigError(f"{path}:{line}: {cell!r} is not a price")
    return np.array(prices, np.float32)
