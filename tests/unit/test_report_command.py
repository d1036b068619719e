"""The report command: its options, its files, and text that must stay text."""

import csv
import errno
import io
import json
import os
import re
from datetime import timedelta
from html.parser import HTMLParser
from pathlib import Path

import pytest

from gpu_runbooks.settings.sections import Report
from tests.support.commands import ROOT
from tests.support.in_process import invoke

HISTORY = [
    {"node": "a", "started_at": "2024-07-01T10:00:00.25Z", "resolved_at": "2024-07-01T12:00:00.25Z", "fault": "Lüfter"},
    {"node": "b", "started_at": "2024-07-02T10:00:00Z", "resolved_at": None, "fault": 'a "b", c', "rack": "r1"},
]
HOSTILE = ["<script>alert(1)</script>", '"><img src=//x onerror=y>', "{{ 7*7 }}", "[bold red]x[/]", "\x1b[2Jx"]
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "a;=1+1", "a\t=1+1", "a\n=1+1", 'a;"=1+1"', "\u200b=1", "\uff1d1"]
JOB = ["--job-gpus=1024", "--nodes=99", "--restart-time=5m", "--checkpoint-interval=1h", "--checkpoint-write-time=0.5"]


def command(*arguments, status=0, **options):
    done = invoke(*arguments, **options)
    assert done.exit_code == status, done.output
    return done


def bring_in(rows):
    command("import", "-", stdin="\n".join(map(json.dumps, rows)))


def named(texts):
    return [{**HISTORY[n % 2], "node": f"n{n}", "fault": it} for n, it in enumerate(texts)]


def figures(*arguments):
    return json.loads(command("report", "--json", *arguments).stdout)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.words = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.words += data


def test_with_no_settings_and_no_database_it_reports_nothing_and_stores_nothing():
    found = figures("--html", "r.html", "--csv", "r.csv", "--summary-csv", "s.csv")
    assert (found["incidents"], found["mttr_hours"]["mean"], found["mttr_hours"]["median"]) == (0, None, None)
    assert "No incidents" in command("report").stdout
    assert "No incidents" in Path("r.html").read_text()
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_an_option_takes_the_place_of_its_setting_only():
    bring_in(HISTORY)
    Path("gpu-runbooks.yml").write_text("report:\n  price: 2\n  currency: EUR\n  office_hours: 08:00-18:00\n")
    lost = figures("--until", "2024-07-02", "--price", "0.5")["lost"]
    assert (lost["gpu_hours"], lost["cost"], lost["currency"]) == (16, 8, "EUR")
    assert figures("--since", "30d")["incidents"] == 0


def test_every_setting_has_an_option_and_a_row_in_the_manual():
    manual = (ROOT / "docs/settings.md").read_text()
    for name in Report.model_fields:
        option = f"--{name.replace('_', '-')}"
        assert f"error: {option}" in command("report", option, "?" * 13, status=2).stderr
        assert f"`{name}`" in manual


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--price=nan", "--price: "),
        ("--price=-1", "--price: "),
        ("--checkpoint-interval=0m", "--checkpoint-interval: "),
        ("--time-zone=../etc", "such as Europe/Berlin"),
        ("--time-zone=Europe", "such as Europe/Berlin"),
        ("--since=03/04/2024", "is ambiguous"),
        ("--since=2024-02-01 --until=2024-01-01", "is not before until"),
        ("--csv=- --json", "--json and --csv cannot both write to standard output"),
        ("--csv=x --html=./x", "cannot both write"),
        ("--html=nowhere/r.html", "--html: nowhere/r.html cannot be written"),
        ("--html=home", "Is a directory"),
    ],
)
def test_bad_input_is_named(arguments, said):
    assert said in command("report", *arguments.split(), status=2).stderr


def test_a_broken_inventory_is_warned_of():
    bring_in(HISTORY)
    Path("hosts.ini").write_text("[others]\na\n")
    Path("gpu-runbooks.yml").write_text("inventory: hosts.ini\n")
    done = command("report", "--json")
    assert "continuing without the inventory" in done.stderr
    assert json.loads(done.stdout)["incidents"] == 2


def test_the_exported_incidents_import_again(monkeypatch, tmp_path):
    bring_in(HISTORY)
    before = figures("--csv", "out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfnode,")
    assert json.loads(command("import", "out.csv", "--json").stdout)["known"] == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    command("import", "out.csv")
    assert {**figures(), "generated_at": None} == {**before, "generated_at": None}


def test_text_that_the_export_escapes_is_the_same_text_when_imported_again(monkeypatch, tmp_path):
    rows = [*named([*FORMULAS, *HOSTILE, "\u200bx", "'=1", "it's"]), {**HISTORY[0], "node": "-n", "rack": "@r"}]
    bring_in(rows)
    command("report", "--csv", "out.csv")
    assert json.loads(command("import", "out.csv", "--json").stdout)["known"] == len(rows)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    command("import", "out.csv")
    found = figures()
    assert {"=1+1", "a;=1+1", "it's", "@r"} <= {it["name"] for it in found["by_fault"] + found["by_rack"]}


def test_the_summary_sheet_has_the_documents_figures_and_says_why_one_is_empty():
    bring_in(HISTORY)
    rows = csv.DictReader(io.StringIO(command("report", "--summary-csv", "-").stdout))
    cells = {(it["figure"], it["of"]): (it["value"], it["note"]) for it in rows}
    assert cells["mttr_hours.mean", ""] == cells["by_fault.mttr_hours.p90", "Lüfter"] == ("2.0", "")
    assert cells["lost.cost", ""] == ("", "set report.price")


@pytest.mark.parametrize("option", ["--csv", "--summary-csv"])
def test_no_cell_becomes_a_formula_whichever_delimiter_is_expected(option):
    bring_in([*named(FORMULAS), {**HISTORY[0], "node": "=cmd|x", "rack": "@r"}])
    sheet = command("report", option, "-", "--currency", "=1+1").stdout
    assert "'=1+1" in sheet
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(sheet), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if re.match(r"\s*[-=+@\uff1d]", cell)] == []


def test_hostile_text_stays_text_and_the_page_needs_nothing_else():
    bring_in([*named(HOSTILE), {**HISTORY[1], "node": HOSTILE[0], "rack": HOSTILE[1]}])
    shown = command("report", "--html", "r.html", "--price=1", "--currency=<b>", *JOB, env={"COLUMNS": "200"}).stdout
    html = Path("r.html").read_text()
    page = Page(html)
    assert all(it in shown and it in page.words for it in (*HOSTILE[:-1], "<b>"))
    assert "\x1b" not in shown + html
    assert not {"script", "img", "link", "b"} & set(page.tags)
    assert not {"src", "href", "style", "onerror"} & page.attributes
    assert not re.search(r"url\(|@import", html)
    assert page.tags.count("figure") == 4


@pytest.mark.parametrize(
    ("start", "end"), [("1970-01-01", "9998-12-31"), ("2024-01-01", "2024-01-01"), ("9998-01-01", None)]
)
def test_odd_histories_still_make_a_page(start, end, monkeypatch):
    monkeypatch.setattr("gpu_runbooks.analytics.importer._FAR_AHEAD", timedelta.max)
    bring_in([{"node": "a", "started_at": start, "resolved_at": end}])
    found = figures("--html", "r.html", "--time-zone=America/Los_Angeles", *JOB)
    assert found["incidents"] == sum(it["incidents"] for it in found["by_period"]) == 1
    assert Path("r.html").stat().st_size < 100_000


def test_a_full_disk_leaves_every_earlier_file_as_it_was(monkeypatch):
    Path("out").mkdir()
    Path("out/r.html").write_text("earlier")
    answers = iter([None, OSError(errno.ENOSPC, "No space left on device")])

    def sync(_):
        if error := next(answers):
            raise error

    monkeypatch.setattr(os, "fsync", sync)
    assert "No space left" in command("report", "--html=out/r.html", "--csv=out/r.csv", status=2).stderr
    assert {it.name: it.read_text() for it in Path("out").iterdir()} == {"r.html": "earlier"}


def test_a_link_a_files_mode_and_a_pipe_are_kept():
    Path("private.html").touch(0o600)
    Path("link.html").symlink_to("private.html")
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        command("report", "--html=link.html", "--csv=pipe")
        assert pipe.read().startswith(b"node,")
    assert Path("private.html").read_text().lstrip().startswith("<!doctype html>")
    assert Path("private.html").stat().st_mode & 0o777 == 0o600
