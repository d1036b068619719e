"""Everything that the release 0c8ad1a stored opens whole.

Record.from_dict ignores unknown keys, so a renamed field would lose its data without an error. If a test here fails
after a rename, keep the stored name or migrate it. Never edit the fixtures.
"""

import json
import shutil
from collections import Counter
from dataclasses import fields
from datetime import datetime
from enum import Enum
from pathlib import Path

import pytest
import yaml
from pydantic import SecretStr
from sqlalchemy import MetaData, create_engine

from ansible_collections.gpu.runbooks.plugins.filter.monitoring import wired_alertmanager, wired_prometheus
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import kubernetes
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import Tag
from ansible_collections.gpu.runbooks.plugins.plugin_utils import burn_in
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.settings import load
from gpu_runbooks.store.database import Store
from tests.support.console import console_of, fleet_with_tokens
from tests.support.fleet import REBOOT, RESET
from tests.support.in_process import command
from tests.support.released import CASE, RELEASED, lost, read, restore_sqlite

CONFIG = Path("gpu-runbooks.yml")
ROOMY = {"in_repair": 20, "out_of_service": 20, "breaker": 20}


def rows_of(url):
    """Every table, read without the product's schema."""
    engine, schema = create_engine(url), MetaData()
    with engine.connect() as connection:
        schema.reflect(connection)
        found = {
            name: [dict(row) for row in connection.execute(table.select().order_by(*table.primary_key)).mappings()]
            for name, table in schema.tables.items()
            if name != "alembic_version"
        }
    engine.dispose()
    return found


def unread(rows, records, *except_columns):
    """The values of each row that are in no field of its record, whatever the fields are called."""

    def text(value):
        value = value.value if isinstance(value, Enum) else value
        return repr(value.replace(tzinfo=None) if isinstance(value, datetime) else value)

    return [
        missing
        for row, record in zip(rows, records, strict=True)
        for missing in Counter(text(value) for name, value in row.items() if value and name not in except_columns)
        - Counter(text(getattr(record, field.name)) for field in fields(record))
    ]


@pytest.fixture
def database():
    """Restores the release's database, and names it in the settings file. Gives its URL."""
    CONFIG.write_text("state_dir: state\n")
    return f"sqlite:///{restore_sqlite(Path('state').absolute())}"


@pytest.fixture
def stored(database):
    """The rows before today's code has opened them."""
    return rows_of(database)


@pytest.fixture
def store(stored):
    store = Store.for_repairs(load(None))
    yield store
    store.engine.dispose()


@pytest.fixture
def fleet(make_fleet):
    """Its clock stands ten seconds after the release's last write."""
    return make_fleet(fleet=ROOMY)


class TestDatabase:
    """tests/service/test_released_on_postgresql.py runs these too."""

    def test_every_column_of_the_fixture_has_a_value(self, stored):
        assert len(stored) == 13
        assert [
            (name, key) for name, rows in stored.items() for key in rows[0] if not any(it[key] for it in rows)
        ] == []

    def test_the_migrations_keep_every_row_and_column(self, database, stored, store):
        store.prepare()
        assert lost(stored, rows_of(database)) == []

    def test_every_stored_document_survives_a_read_and_a_write(self, database, stored, fleet):
        with fleet.store.writing() as tx:
            for attempt in (it for incident in tx.incidents.latest(None) for it in incident.attempts):
                snapshots = zip(("snapshot", "snapshot_after"), tx.attempts.snapshots(attempt), strict=True)
                tx.attempts.save(attempt, **{column: it.to_dict() for column, it in snapshots if it})
        assert lost(stored, rows_of(database)) == []

    def test_every_column_reaches_its_record(self, stored, fleet):
        """The columns that are left out are only queried, or hold the documents of the test above."""
        with fleet.store.reading() as tx:
            incidents = tx.incidents.latest(None)
            attempts = sorted((it for incident in incidents for it in incident.attempts), key=lambda it: it.id)
            approvals = sorted((it for incident in incidents for it in incident.approvals), key=lambda it: it.id)
            unsent = [row for row in stored["notices"] if row["send_at"]]
            queried = "listens_to", "reviewed_at", "activity", "claimant", "claimed_until"
            documents = "run", "grant", "history", "snapshot", "snapshot_after", "output"
            assert unread(stored["incidents"], incidents, *queried) == []
            assert unread(stored["attempts"], attempts, "incident_id", "owner", *documents) == []
            assert unread(stored["approvals"], approvals, "incident_id") == []
            assert unread(stored["pauses"], tx.pauses.active()) == []
            assert unread(stored["breakers"], tx.breakers.all().values()) == []
            assert unread(stored["audit"], tx.audit.latest(None)) == []
            assert unread(unsent, tx.outbox.due(100), "id", "send_at") == []
            assert unread(stored["imported"], tx.imported.all().values(), "id") == []

    def test_the_queries_find_what_is_stored(self, stored, fleet):
        (repair, *_), (sign_in,) = stored["repairs"], stored["sign_ins"]
        with fleet.store.reading() as tx:
            assert tx.attempts.repairs_of([repair["board"]], 0) == [RESET]
            assert "n11" in [it.node for it in tx.lists.page(9, board="1000000000013")]
            assert tx.sign_ins.find([sign_in["proof"]]) == sign_in["proof"]
            assert tx.counts.inspections_running() == 1
        fleet.now = fleet.now.replace(day=10)
        assert fleet.report("n1", key="alert").duplicates == 1, "the cancelled incident's alert is still muted"

    def test_the_commands_show_it(self, stored):
        for incident in stored["incidents"]:
            (shown,) = command("show", incident["id"], "--output")["incidents"]
            signals, attempts, approvals = (
                [row for row in stored[table] if row["incident_id"] == incident["id"]]
                for table in ("signals", "attempts", "approvals")
            )
            expected = {
                **pick(incident, "id", "node", "state", "reason", "message", "opened_at", "ended_at", "returned_at"),
                "signals": [it["body"] for it in signals if not it["is_related"]],
                "related_signals": [it["body"] for it in signals if it["is_related"]],
                "approvals": [pick(it, *it.keys() - {"incident_id", "signals_seen"}) for it in approvals],
                "attempts": [
                    pick(it, "runbook", "reason", "message", "started_at", "ended_at", "phases", "history", "snapshot")
                    | pick(it["run"], "diagnosis", "steps")
                    | {"output": it["output"] or ""}
                    for it in attempts
                ],
            }
            assert lost(expected, shown) == []
        assert lost([pick(it, *it) for it in stored["audit"]], command("audit", "--limit", 1000)["entries"]) == []

    def test_the_status_shows_the_pauses_the_breaker_and_the_requests(self, stored):
        Path("hosts").write_text("[gpu_nodes]\nn[1:20]\n")
        CONFIG.write_text(f"{CONFIG.read_text()}inventory: hosts\n")
        status = command("status")
        assert lost([pick(it, *it) for it in stored["pauses"]], status["pauses"]) == []
        assert status["scopes"][0]["tripped_by"] == stored["breakers"][0]["nodes"]
        assert [it["node"] for it in status["awaiting_approval"]] == ["n6"]

    def test_the_console_shows_every_incident(self, stored, make_fleet):
        with console_of(fleet_with_tokens(make_fleet)) as visit:
            visit.sign_in()
            for incident in stored["incidents"]:
                assert incident["node"] in visit.page(f"/console/incidents/{incident['id']}").text

    def test_the_unfinished_incidents_go_on(self, fleet):
        """n2 waits for the breaker, n6 for approval and n8 for a job. n7 is approved. n9's and n10's runner died."""
        fleet.fail("n2", "n10")
        fleet.fail("n6", "n7", needs=REBOOT, is_fenced=True)
        fleet.fail("n8", is_fenced=True)
        fleet.fail("n9", needs=None, is_fenced=True, owes_validation=True)
        fleet.work(after=60)
        assert fleet.acts == {}, "the fleet is still paused"
        command("resume")
        fleet.control.reset_breakers(None, trips=[1])
        fleet.work(after=60)
        assert fleet.acts == {"n2": [RESET], "n7": [REBOOT], "n8": [RESET], "n10": [RESET]}
        fleet.control.answer(5, ApprovalStatus.GRANTED)
        fleet.work(after=60)
        assert (fleet.acts["n6"], fleet.fenced) == ([REBOOT], [])
        left = {node: state for node, state, _ in fleet.endings() if state != "recovered"}
        assert (left, len(fleet.endings())) == ({"n1": "cancelled", "n5": "held"}, 11)


def pick(row, *names):
    """With times as the commands print them."""
    return {name: f"{row[name]:%FT%TZ}" if isinstance(row[name], datetime) else row[name] for name in names}


def test_the_ledger_survives_a_read_and_a_write(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(tmp_path))
    folder = tmp_path / "var/lib/gpu-runbooks"
    folder.mkdir(parents=True)
    file = Path(shutil.copy(RELEASED / "ledger.json", folder))
    with update_ledger() as opened:
        opened.epoch += 1
    stored = read(RELEASED / "ledger.json")
    assert lost(stored | {"epoch": stored["epoch"] + 1}, read(file)) == []


def test_the_rma_case_is_listed_and_survives_a_change():
    CONFIG.write_text("state_dir: state")
    shutil.copytree(RELEASED / "rma", "state/rma")
    stored = read(CASE)
    assert lost([stored], command("rma", "list")["cases"]) == []
    command("rma", "number", stored["id"], "RMA-2")
    (file,) = Path("state/rma").glob("*/case.json")
    assert lost(stored | {"vendor_number": "RMA-2"}, read(file)) == []


def test_the_acceptance_report_opens_and_serves_for_comparison():
    (stored,) = map(read, RELEASED.glob("acceptance/*/*.json"))
    assert lost(stored, burn_in.Report.from_dict(stored).to_dict()) == []
    soaks, unreadable = burn_in.latest_accepted(RELEASED / "acceptance")
    assert (lost(stored["soak"], soaks["gpu01"].to_dict()), unreadable) == ([], [])


def test_a_fence_of_every_stage_is_still_ours():
    for reason, parts in read(RELEASED / "scheduler.json")["fences"].items():
        marker = Marker.parse(reason)
        assert (str(marker), unread([parts], [marker])) == (reason, [])


def test_the_spare_tag_in_a_slurm_comment_is_kept():
    comment = read(RELEASED / "scheduler.json")["slurm_comment"]
    assert Tag.find(comment).put_in("row 4") == comment


def test_a_kubernetes_nodes_cordon_and_annotations_are_still_ours():
    node = read(RELEASED / "scheduler.json")["kubernetes_node"]
    state = kubernetes.parse(node)
    assert [str(Marker.parse(state.reason)), str(state.tag)] == list(node["metadata"]["annotations"].values())


def test_every_setting_keeps_its_value():
    def as_written(value):
        return value.get_secret_value() if isinstance(value, SecretStr) else getattr(value, "name", str(value))

    shutil.copy(RELEASED / "settings.yml", CONFIG)
    for name in ("hosts", "site.cfg", "vault-password"):
        Path(name).touch()
    loaded = json.loads(json.dumps(load(None).model_dump(by_alias=True), default=as_written))
    assert lost(yaml.safe_load(CONFIG.read_text()), loaded) == []


def test_our_blocks_in_the_monitoring_files_are_replaced_and_the_sites_items_stay():
    wired = wired_prometheus((RELEASED / "prometheus.yml").read_text(), [], "new.yml", ["new:9093"])
    assert yaml.safe_load(wired["text"]) == {
        "scrape_configs": [{"job_name": "site"}],
        "rule_files": ["site.yml", "new.yml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": ["new:9093"]}]}]},
    }
    routing = {"first_routes": [], "last_routes": [], "receivers": [{"name": "new"}]}
    wired = wired_alertmanager((RELEASED / "alertmanager.yml").read_text(), routing)
    assert yaml.safe_load(wired["text"]) == {
        "route": {"receiver": "pager", "routes": [{"receiver": "pager"}]},
        "receivers": [{"name": "pager"}, {"name": "new"}],
    }


def test_every_value_that_an_enum_could_store_is_still_known():
    """With auto(), renaming a member changes its stored value. The enum itself may be renamed or moved."""

    def below(kind):
        return [it for child in kind.__subclasses__() for it in (child, *below(child))]

    ours = [it for it in below(Enum) if it.__module__.startswith(("gpu_runbooks.", "ansible_collections.gpu."))]
    today = [{member.value for member in it} for it in ours]
    released = read(RELEASED / "enums.json")
    assert [name for name, values in released.items() if not any(it >= set(values) for it in today)] == []
