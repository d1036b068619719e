"""What `import` stores. test_import_formats.py has the reading of files."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpu_runbooks.cli.app import app
from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store

HEADER = "node,started_at,resolved_at,fault\n"
CLOSED, OPEN = "n1,2026-03-01 10:00:00.25,2026-03-01 12:00,Xid 79\n", "n2,2026-03-02 10:00,,\n"


def take(text, encoding="utf-8"):
    Path("past.csv").write_text(text, encoding)
    done = CliRunner().invoke(app, ["import", "past.csv", "--json"])
    said = json.loads(done.stdout)
    return (said["added"], said["updated"], said["known"]) if done.exit_code == 0 else (done.exit_code, said["error"])


def stored():
    with Store.for_reading(load(None)).reading() as tx:
        return [(it.node, it.resolved_at and it.resolved_at.hour) for it in tx.imported.all().values()]


@pytest.mark.parametrize(
    ("again", "encoding"),
    [
        (HEADER + CLOSED + OPEN, "utf-8"),
        (HEADER + OPEN + CLOSED.replace(".25", "").upper(), "utf-8-sig"),
        ((HEADER + CLOSED + OPEN).replace(",", ";").replace("\n", "\r\n"), "utf-16"),
    ],
)
def test_importing_again_adds_nothing(again, encoding):
    assert take(HEADER + CLOSED + OPEN + CLOSED) == (2, 0, 1)
    assert take(again, encoding) == (0, 0, 2)
    assert stored() == [("n1", 12), ("n2", None)]


def test_a_corrected_sheet_replaces_the_import_and_each_import_can_be_undone():
    def run(*arguments):
        done = CliRunner().invoke(app, ["import", *arguments])
        return done.exit_code, " ".join(done.output.split())

    assert run("--undo")[0] == run()[0] == 2
    take(HEADER + CLOSED + OPEN)
    first = stored()
    corrected = CLOSED.replace("n1", "n3").replace("10:00", "09:00") + OPEN.replace(",,", ",2026-03-02 13:00,")
    Path("past.csv").write_text(HEADER.replace("\n", ",Cause\n") + corrected)
    said = run("past.csv")[1]
    assert ("Ignored columns: Cause." in said, "1 stored incidents of the same period" in said) == (True, True)
    merged = stored()
    for _ in range(2):
        run("past.csv", "--replace")
    assert (len(merged), stored()) == (3, [("n3", 12), ("n2", 13)])
    assert [run("--undo") and stored() for _ in range(3)] == [merged, first, []]


def test_a_later_export_resolves_and_corrects_and_an_earlier_one_reopens_nothing():
    take(HEADER + CLOSED + OPEN)
    assert take(HEADER + CLOSED.replace("12:00", "13:00") + OPEN.replace(",,", ",2026-03-02 11:00,")) == (0, 2, 0)
    assert take(HEADER + OPEN) == (0, 0, 1)
    assert stored() == [("n1", 13), ("n2", 11)]


def test_incidents_that_differ_only_in_their_fault_or_their_end_are_kept_apart():
    rows = HEADER + CLOSED + CLOSED.replace("79", "48") + CLOSED.replace("12:00", "13:00")
    assert [take(rows), take(rows)] == [(3, 0, 0), (0, 0, 3)]


@pytest.mark.parametrize(
    "row",
    [
        "n3,yesterday,,\n",
        "n3,03/04/2026 10:00,,\n",
        ",2026-03-02 10:00,,\n",
        "n3,2206-03-02 10:00,,\n",
        "n3,2026-03-02 10:00,2206-03-02 11:00,\n",
    ],
)
def test_a_bad_row_is_named_and_nothing_is_half_imported(row):
    code, error = take(HEADER + CLOSED + row + OPEN)
    assert (code, stored()) == (2, [])
    assert "line 3" in error


def test_the_runners_own_incidents_are_known_already(make_fleet, monkeypatch):
    fleet = make_fleet()
    monkeypatch.setattr(Store, "of", lambda settings: fleet.store)
    monkeypatch.setattr(Store, "for_reading", lambda settings: fleet.store)
    fleet.break_and_work("n1")
    fleet.fail("n2", needs="quarantine")
    fleet.report("n2", started_at=fleet.now - timedelta(days=2))
    fleet.work()
    exported = CliRunner().invoke(app, ["report", "--csv", "-"]).stdout
    assert take(exported + OPEN.replace("n2", "n1")) == (1, 0, 2)
    assert stored() == [("n1", None)]
