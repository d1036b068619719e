"""Reads the table that `dcgmi diag` prints, from DCGM 2 on."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterator

from ...model.snapshot import DcgmResult, DcgmStatus
from .dcgm import blank_result

HEADING = re.compile(r"\| *Diagnostic +\| *Result +\|")
_ROW = re.compile(r"^[ >]*\| ([^|\n]*)\| (.*?) ?\|? *$|^[ >]*[+|]-+ +(\w+) +-", re.MULTILINE)
_END = re.compile(r"\+-+\+-+\+\s*(?:\n|$)")
# Such as "Pass", "Fail - GPUs: 1, 3" and, from DCGM 4 on, "GPU3: Fail".
_STATUS = re.compile(
    r"(?:(?P<entity>[A-Za-z]+) ?(?P<id>\d+): )?(?P<status>Pass|Fail|Warn|Skip|Not Run)(?: - (?P<ids>.*))?"
)
_REMARK = re.compile(r"(Warning|Error|Info)(?:: GPU ?(\d+)|:.*)?")
_NAMED_GPU = re.compile(r"\bGPU (\d+)\b")
# dcgmi cuts a message after this many characters, even inside a word.
_WIDTH, _MAX_ROWS = 45, 10_000
# The table has no error codes, so these messages stand for theirs.
_CODES = {
    r"volatile double-bit ECC": 4,
    r"pending retired page": 6,
    r"retired pages have been detected": 7,
    r"corrupt InfoROM": 9,
    r"graphics contexts open": 25,
    r"performance-limiting environment variable": 28,
    r"[Pp]ersistence mode for GPU \d+ is (currently )?disabled": 29,
    r"Thermal violations totaling": 41,
    r"internal error during the test": 44,
    r"Couldn't allocate at least": 56,
    r"Enforced power limit on GPU": 72,
    r"faulty memory elements": 52,
    r"row remapping failed": 80,
    r"uncontained error": 81,
    r"Pending page retirements together with a DBE": 83,
    r"rows were remapped": 84,
    r"row remappings are pending": 85,
}


def parse(text: str) -> list[DcgmResult]:
    """Raises ValueError unless the text has one whole table. A GPU is named by DCGM's number."""
    _, table, *more = HEADING.split(text.replace("\xa0", " "))
    if more:
        raise ValueError("it holds several reports; give one at a time")
    if table.count("\n") > _MAX_ROWS:
        raise ValueError(f"it has more than {_MAX_ROWS:,} rows")
    end = _END.search(table)
    if not end:
        raise ValueError("it is cut off before the end of the table")
    results = [it for test in _tests(table[: end.start()]) for it in _results(*test)]
    if not results:
        raise ValueError("it reports no test")
    return results


def _tests(table: str) -> list[tuple[DcgmResult, list[list[str]]]]:
    """Each test with no result yet, and its rows. The rows of one message are joined."""
    tests: list[tuple[DcgmResult, list[list[str]]]] = []
    category = ""
    for label, cell, section in ((it.strip(), cell, section) for it, cell, section in _ROW.findall(table)):
        rows = tests[-1][1] if tests else []
        if section or category == "Metadata":
            category = section or category
        elif _REMARK.fullmatch(label) or (not label and _STATUS.fullmatch(cell.strip())):
            rows.append([label, cell[:_WIDTH].ljust(_WIDTH) if label else cell])
        elif label:
            tests.append((blank_result(category, label), [["", cell]]))
        elif rows and rows[-1][0]:
            rows[-1][1] += cell[:_WIDTH].ljust(_WIDTH)
    return tests


def _results(test: DcgmResult, rows: list[list[str]]) -> Iterator[DcgmResult]:
    statuses: dict[str | None, DcgmStatus] = {}
    for cell in (cell.strip() for label, cell in rows if not label):
        row = _STATUS.fullmatch(cell)
        if not row:
            raise ValueError(f"it has the unknown status {cell[:40]!r}")
        status = row["status"].lower().replace("not run", "skip")
        gpus = [row["id"]] if row["entity"] == "GPU" else re.findall(r"\d+", row["ids"] or "")
        statuses.update(dict.fromkeys(gpus or [None] * (None not in statuses), DcgmStatus(status)))
    # DCGM 4's first row sums up those of the GPUs.
    if statuses.get(None) in [status for gpu, status in statuses.items() if gpu]:
        del statuses[None]
    remarks = [(_REMARK.fullmatch(label), " ".join(cell.split())) for label, cell in rows if label]
    said = [(it[2] or "".join(_NAMED_GPU.findall(text)[:1]), text) for it, text in remarks if it and it[1] != "Info"]
    for gpu, status in statuses.items():
        own = [(named, text) for named, text in said if status is not DcgmStatus.PASS and gpu in (None, named or gpu)]
        for named, text in own or [("", "")]:
            code = next((code for pattern, code in _CODES.items() if re.search(pattern, text)), None)
            yield replace(test, status=status, gpu=gpu or named or None, code=code, message=text)
